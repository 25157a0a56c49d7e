"""Read a stored volume, during its scan or after it."""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS, REQUIRED, Slice
from octstream.model.scan import Acquisition
from octstream.store import layout
from octstream.store.chunks import Chunks, read_node
from octstream.store.layout import ENHANCED

if TYPE_CHECKING:
    import zarr


def read_attributes(path: Path) -> dict[str, Any]:
    """The `octstream` attribute of a store."""
    attributes = read_node(path).get("attributes", {}).get("octstream")
    if not isinstance(attributes, dict):
        raise InputError(f"{path} is a Zarr store, but octstream did not write it")
    if attributes.get("format") != layout.FORMAT:
        raise InputError(f"{path} has store format {attributes.get('format')}: upgrade octstream to read it")
    uid = hashlib.sha256(json.dumps([attributes["volume"], attributes["created"]]).encode()).hexdigest()[:16]
    return {"uid": uid, "scan_id": None} | attributes


class Indices(Collection[int]):
    """A set that only grows, and that one thread may iterate while another adds to it."""

    def __init__(self) -> None:
        self._order: list[int] = []
        self._members: set[int] = set()

    def add(self, index: int) -> None:
        if index not in self._members:
            self._members.add(index)
            self._order.append(index)

    def __contains__(self, index: object) -> bool:
        return index in self._members

    def __iter__(self) -> Iterator[int]:
        return iter(self._order[:])

    def __len__(self) -> int:
        return len(self._order)


class StoredVolume:
    """A store as it was when opened. Its arrays are lazy, and it serves as the `Frames` of a job."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist")
        self.attributes = read_attributes(self.path)
        self.volume: str = self.attributes["volume"]
        self.uid: str = self.attributes["uid"]
        self.acquisition = Acquisition(**self.attributes["acquisition"])
        # The outputs that this store has: one from an earlier release lacks the later ones.
        self.outputs = {name: each for name, each in OUTPUTS.items() if (self.path / each.node).is_dir()}
        nodes = *layout.PER_SLICE, *(OUTPUTS[name].node for name in (*REQUIRED, *self.outputs))
        self._chunks = {node: Chunks(self.path / node) for node in dict.fromkeys(nodes)}
        self.frame_shape, self.dtype = self._chunks["raw/0"].shape[1:], self._chunks["raw/0"].dtype

        self._state = self._chunks["state"].read_or_fill((0,))
        self._held, self._repeated = Indices(), Indices()
        self._repeats: dict[int, tuple[int, ...]] = {}  # for each index with frames under repeats/, their numbers
        for index in np.flatnonzero(self._state).tolist():
            self._held.add(index)
        self._open_repeats()

    def _open_repeats(self) -> None:
        if not (self.path / "repeats/received/zarr.json").exists():
            return
        self._chunks |= {node: Chunks(self.path / node) for node in layout.PER_REPEAT}
        received = self._chunks["repeats/received"]
        for key in received.written():
            for index, row in enumerate(received.read(key), key[0] * layout.REPEATS_BLOCK):
                if row.any():
                    self._hold(index, tuple(np.flatnonzero(row).tolist()))

    def _hold(self, index: int, repeats: tuple[int, ...]) -> None:
        if repeats:
            self._repeats[index] = repeats
        self._held.add(index)
        if len(repeats) > 1:
            self._repeated.add(index)

    def __len__(self) -> int:
        return self._chunks["state"].shape[0]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.volume!r}: {len(self)} slices, {self.attributes['state']}>"

    def array(self, node: str) -> "zarr.Array":
        """Any array of the store, by its path there."""
        import zarr

        return zarr.open_array(self.path / node, mode="r")

    def __getattr__(self, name: str) -> Any:
        """Each of a slice's outputs, such as `enhanced`, as a lazy array. None if this store is older than it."""
        if name not in OUTPUTS:
            raise AttributeError(f"a stored volume has no attribute {name!r}")
        return self.array(OUTPUTS[name].node) if name in self.outputs else None

    @property
    def raw(self) -> "zarr.Array":
        return self.array("raw/0")

    @property
    def time_ns(self) -> "zarr.Array":
        return self.array("time_ns")

    @property
    def state(self) -> np.ndarray:
        """For each slice: 0 not received, 1 raw only, 2 enhanced."""
        return self._state[: len(self)].copy()

    @property
    def meta(self) -> dict[str, Any]:
        return self.attributes["meta"]

    @property
    def spacing_um(self) -> tuple[float | None, float | None, float | None]:
        """Slice, depth and A-scan spacing of the enhanced volume."""
        return self.acquisition.output_spacing_um

    def plane(self, node: str, index: int) -> np.ndarray:
        """One slice of `raw/0` or of an output's node, several times faster than through zarr."""
        return self._chunks[node].read((index,))[0]

    def slice(self, index: int) -> Slice:
        """A slice that has been enhanced."""
        arrays = {name: self.plane(output.node, index) for name, output in self.outputs.items()}
        return Slice(**arrays, notes=self.notes(index))

    def notes(self, index: int) -> dict[str, Any]:
        """What the reconstruction said of a slice: the repeats left out, the source of MSBTD's dictionary."""
        block, row = divmod(index, layout.NOTES_BLOCK)
        return json.loads(self._chunks["notes"].read_or_fill((block,))[row] or "{}")

    def all_notes(self) -> dict[int, dict[str, Any]]:
        """The notes of every slice that has been enhanced."""
        block = cache(lambda number: self._chunks["notes"].read_or_fill((number,)))
        places = {index: divmod(index, layout.NOTES_BLOCK) for index in np.flatnonzero(self.state == ENHANCED).tolist()}
        return {index: json.loads(block(number)[row] or "{}") for index, (number, row) in places.items()}

    def record(self) -> layout.Record:
        """What `Recipe.restore` needs."""
        arrays = {}
        for name in read_node(self.path / "recipe")["attributes"]["arrays"]:
            chunks = Chunks(self.path / "recipe" / name.replace("/", "."))
            arrays[name] = chunks.read(()) if all(chunks.shape) else np.empty(chunks.shape, chunks.dtype)
        return {key: value for key, value in self.attributes.items() if key not in layout.OWN_ATTRIBUTES}, arrays

    def held(self) -> Collection[int]:
        return self._held

    def repeated(self) -> Collection[int]:
        return self._repeated

    def count(self, index: int) -> int:
        return len(self.repeat_numbers(index))

    def run_length(self, index: int) -> int:
        return self._chunks["repeats/received"].shape[1] if index in self._repeats else 1

    def repeat_numbers(self, index: int) -> tuple[int, ...]:
        return self._repeats.get(index, (0,)) if index in self._held else ()

    def frame(self, index: int, repeat: int) -> np.ndarray:
        if index in self._repeats:
            return self._chunks["repeats/frames"].read((index, repeat))[0, 0]
        return self.plane("raw/0", index)

    def read(self, index: int) -> Mapping[int, np.ndarray]:
        return {repeat: self.frame(index, repeat) for repeat in self.repeat_numbers(index)}


def open(path: str | os.PathLike[str]) -> StoredVolume:
    """Open a `.ome.zarr` store that octstream wrote. No pixels are read until they are asked for.

    Parameters
    ----------
    path : str or path
        The store's folder. Its scan may still be going on.

    Returns
    -------
    StoredVolume
        The store as it is now. Open it again to see what has come since.

    Raises
    ------
    InputError
        If it is not there, is not a store, or is of a later format.

    Examples
    --------
    >>> volume = octstream.open("scans/eye-17.ome.zarr")  # doctest: +SKIP
    >>> volume.enhanced[0], volume.boundaries[0]  # doctest: +SKIP
    """
    return StoredVolume(path)
