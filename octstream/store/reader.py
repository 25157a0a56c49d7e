"""Read a stored volume, during its scan or after it."""

import json
import operator
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS, Slice
from octstream.model.scan import Acquisition
from octstream.store import guest_labels, layout
from octstream.store.attributes import Attributes, OwnAttributes, read_attributes
from octstream.store.chunks import AbsentError, Chunks, DamagedError, GoneError, Key, read_node
from octstream.store.layout import ANNOUNCED, ENHANCED, NO_TIME
from octstream.store.shards import open_chunks

if TYPE_CHECKING:
    import zarr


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
    """A store as it was when opened. Its arrays are lazy, and it serves as the `Frames` of a job.

    Every read raises DamagedError on a chunk that is damaged or gone, and once the store has left its path.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise InputError(f"{self.path} does not exist")
        self.attributes: Attributes = read_attributes(self.path)
        self.volume, self.uid = self.attributes["volume"], self.attributes["uid"]
        self.acquisition = Acquisition(**self.attributes["acquisition"])
        self.outputs = {name: output for name, output in OUTPUTS.items() if name in self.attributes["outputs"]}
        self._root, self._root_seen = str(self.path / "zarr.json"), (0, 0, 0)
        self._chunks: dict[str, Chunks] = {}
        self._open_nodes([*layout.PER_SLICE, *(output.node for output in self.outputs.values())])
        self.frame_shape, self.dtype = self._chunks["raw/0"].shape[1:], self._chunks["raw/0"].dtype

        state, is_finished = self._chunks["state"], self.attributes["state"] != "open"
        self._state = state.read((0,)) if is_finished or self.attributes["format"] > 1 else state.read_or_blank((0,))
        self._held, self._repeated = Indices(), Indices()
        self._repeats: dict[int, tuple[int, ...]] = {}  # for each index with frames under repeats/, their numbers
        self._announced: dict[int, int] = {}  # and how many it was to have
        for index in np.flatnonzero(self._state).tolist():
            self._held.add(index)
        self._open_repeats()
        if is_finished:
            if any(chunks.shape[0] != self.attributes["count"] for chunks in self._chunks.values()):
                raise DamagedError(f"{self.path} is damaged: its arrays differ in length")
            if self.frame_count() < self.attributes["frames"]:
                raise DamagedError(f"{self.path} is damaged: the list of its repeats is gone")
        self.check_place()

    def _open_nodes(self, nodes: Iterable[str]) -> None:
        spared: tuple[str, ...] = layout.NEW_IN_FORMAT_2 if self.attributes["format"] == 1 else ()
        if not self.meta:  # whoever took it out has rightly taken out that of the frames too
            spared += ("frame_meta", "repeats/frame_meta")
        present = (node for node in nodes if node not in spared or (self.path / node / "zarr.json").exists())
        self._chunks = self._chunks | {node: open_chunks(self.path / node) for node in present}

    def _open_repeats(self) -> None:
        if not (self.path / "repeats/received/zarr.json").exists():
            return
        self._open_nodes([*layout.PER_REPEAT, ANNOUNCED])
        received = self._chunks["repeats/received"]
        for key in received.written():
            for index, row in enumerate(received.read(key), key[0] * layout.REPEATS_BLOCK):
                if row.any():
                    self._hold(index, tuple(np.flatnonzero(row).tolist()))
        if ANNOUNCED in self._chunks:
            counts = self._values(ANNOUNCED, [(index,) for index in self._repeats])
            self._announced = dict(zip(self._repeats, map(int, counts), strict=True))

    def _hold(self, index: int, repeats: tuple[int, ...]) -> None:
        if repeats:
            self._repeats[index] = repeats
        self._held.add(index)
        if len(repeats) > 1:
            self._repeated.add(index)

    def __len__(self) -> int:
        return self._chunks["state"].shape[0]

    def __repr__(self) -> str:
        lacks = f", without {' and '.join(self.lacks)}" if self.lacks else ""
        return f"<{type(self).__name__} {self.volume!r}: {len(self)} slices, {self.attributes['state']}{lacks}>"

    @property
    def lacks(self) -> list[str]:
        """The outputs that came after the release that wrote this store. `octstream enhance` makes one with them."""
        return [name for name in OUTPUTS if name not in self.outputs]

    def check_place(self) -> None:
        """Raise GoneError unless this store is still at its path."""
        try:
            facts = os.stat(self._root)  # noqa: PTH116 (this is on a frame's path)
            seen = facts.st_ino, facts.st_mtime_ns, facts.st_size
            if seen == self._root_seen or read_attributes(self.path)["uid"] == self.uid:
                self._root_seen = seen
                return
        except (FileNotFoundError, NotADirectoryError, InputError):
            pass
        raise GoneError(f"{self.path} has been moved, deleted, replaced or damaged since it was opened")

    def _chunk(self, node: str, chunks: Chunks, key: Key, *, needed: bool = False) -> np.ndarray:
        """Every read comes through here. A chunk that was never written is blank, unless it is `needed`."""
        try:
            return chunks.read(key)
        except AbsentError:
            if self._was_written(node, chunks, key):
                return chunks.read(key)  # it may have come just now
            if needed:
                raise AbsentError(f"{self.path / node} has no slice {key[0]}") from None
            return chunks.blank()
        finally:
            self.check_place()

    def _was_written(self, node: str, chunks: Chunks, key: Key) -> bool:
        group, _, name = node.partition("/")
        if group in ("recipe", "state") or name.endswith("/written"):
            return True
        if node not in self._chunks:
            return guest_labels.is_written(self.path, name.partition("/")[0], key[0])
        if node.endswith("frame_meta") and not self.meta:
            return False
        if self.attributes["format"] == 1 and node.endswith(("time_ns", "frame_meta", "notes", ANNOUNCED)):
            return False  # it wrote these only where there was something to say
        rows = range(key[0] * chunks.chunk_shape[0], (key[0] + 1) * chunks.chunk_shape[0])
        if group == "repeats":
            numbers = (repeat for index in rows for repeat in self._repeats.get(index, ()))
            return any(node == ANNOUNCED or repeat // chunks.chunk_shape[1] == key[1] for repeat in numbers)
        least = layout.RAW if node in ("raw/0", "time_ns", "frame_meta") else ENHANCED
        return bool((self._state[rows.start : rows.stop] >= least).any())

    def _values(self, node: str, positions: Iterable[Key]) -> list[Any]:
        """Elements of an array that has many in a chunk."""
        chunks = self._chunks[node]
        block = cache(partial(self._chunk, node, chunks))
        places = (zip(*map(divmod, position, chunks.chunk_shape), strict=True) for position in positions)
        return [block(key)[within] for key, within in places]

    def array(self, node: str) -> "zarr.Array":
        """Any array of the store, by its path there."""
        from octstream.store.checked import checked_array

        self.check_place()
        chunks = open_chunks(self.path / node)
        return checked_array(chunks, partial(self._chunk, node, chunks))

    def verify(self) -> None:
        """Read everything, and raise DamagedError on the first chunk that is damaged or gone."""
        guests = {f"labels/{name}/0": open_chunks(self.path / "labels" / name / "0") for name in self.label_names()}
        for node, chunks in (self._chunks | guests).items():
            for key in np.ndindex(
                *(-(-size // step) for size, step in zip(chunks.shape, chunks.chunk_shape, strict=True))
            ):
                if self._was_written(node, chunks, key):
                    self._chunk(node, chunks, key)
        self.record()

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
        return self._chunk(node, self._chunks[node], (index,), needed=True)[0]

    def slice(self, index: int) -> Slice:
        """A slice that has been enhanced."""
        arrays = {name: self.plane(output.node, index) for name, output in self.outputs.items()}
        return Slice(**arrays, notes=self.notes(index))

    def notes(self, index: int) -> dict[str, Any]:
        """What the reconstruction said of a slice: its signal and flags, the repeats left out, and more."""
        return json.loads(self._values("notes", [(index,)])[0] or "{}")

    def all_notes(self) -> dict[int, dict[str, Any]]:
        """The notes of every slice that has been enhanced."""
        indices = np.flatnonzero(self.state == ENHANCED).tolist()
        texts = self._values("notes", zip(indices))
        return {index: json.loads(text or "{}") for index, text in zip(indices, texts, strict=True)}

    def _of_frames(self, table: str, indices: Iterable[int], repeat: int | None) -> list[Any]:
        """From `time_ns` or `frame_meta`. Without a `repeat`, of each index's lowest-numbered frame."""
        indices = list(indices)
        positions: list[Key]
        if repeat is not None and all(index in self._repeats for index in indices):
            node, positions = f"repeats/{table}", [(index, repeat) for index in indices]
        else:
            node, positions = table, [(index,) for index in indices]
        return self._values(node, positions) if node in self._chunks else [""] * len(indices)

    def frame_time_ns(self, index: int, repeat: int | None = None) -> int | None:
        time_ns = int(self._of_frames("time_ns", [index], repeat)[0])
        return None if time_ns == NO_TIME else time_ns

    def frame_meta(self, index: int, repeat: int | None = None) -> dict[str, Any]:
        """The `meta` that came with one frame, such as a galvo's position.

        Parameters
        ----------
        index : int
        repeat : int, optional
            By default, the lowest that came.

        Examples
        --------
        >>> [volume.frame_meta(index)["galvo_mv"] for index in range(len(volume))]  # doctest: +SKIP
        """
        if not self.count(index) or repeat not in (None, *self.repeat_numbers(index)):
            raise InputError(f"{self.path} has no such frame at index {index}")
        return self._whole_meta(self._of_frames("frame_meta", [index], repeat)[0])

    def all_frame_meta(self) -> dict[int, dict[str, Any]]:
        """That of the lowest-numbered frame at each index."""
        indices = sorted(self._held)
        return dict(
            zip(indices, map(cache(self._whole_meta), self._of_frames("frame_meta", indices, None)), strict=True)
        )

    def _first_meta(self) -> dict[str, Any]:
        late = self.attributes["late_meta"]
        return {key: value for key, value in self.meta.items() if key not in late} if late else self.meta

    def _whole_meta(self, differences: str) -> dict[str, Any]:
        whole = self._first_meta() | json.loads(differences or "{}")
        return {key: value for key, value in whole.items() if value is not None}

    def label_names(self) -> list[str]:
        """The label images that `write_labels` has added, as of now."""
        return guest_labels.names(self.path)

    def read_labels(self, name: str, index: int) -> np.ndarray | None:
        """A slice of one of `label_names`, or None if it has not been written."""
        if name not in self.label_names():
            raise InputError(f"{self.path} has no labels named {name!r}")
        if not (0 <= index < len(self._state) and guest_labels.is_written(self.path, name, index)):
            return None
        return self._chunk(node := f"labels/{name}/0", open_chunks(self.path / node), (index,))[0]

    def write_labels(self, name: str, index: int, labels: ArrayLike) -> None:
        """Store a slice of a label image of your own, as `labels/NAME/0`. The scan may still be going on.

        Parameters
        ----------
        name : str
            Letters, digits, `-` and `_`.
        index : int
            The slice. Writing it again replaces it.
        labels : (depth, A-scan) array_like
            Booleans, or whole numbers from 0 to 255, with 0 for the background. Of the size of the enhanced slice, or
            of the raw frame, whose columns are then repeated.

        Raises
        ------
        InputError
            On a name, an index or labels that cannot be used, and if the store has left its path.

        Examples
        --------
        >>> volume.write_labels("bright", 7, volume.enhanced[7] > 200)  # doctest: +SKIP
        """
        labels, size = np.asarray(labels), self._chunks["0"].shape[1:]
        if labels.shape not in (size, self.frame_shape):
            raise InputError(f"labels must have the slice's shape {size}, not {labels.shape}")
        if labels.dtype.kind not in "bui" or not 0 <= int(labels.min()) <= int(labels.max()) <= 255:
            raise InputError("labels must be booleans, or of an integer type and from 0 to 255")
        self.check_place()
        widened = labels.astype(np.uint8).repeat(size[1] // labels.shape[1], axis=1)
        guest_labels.write(self.path, self.acquisition, name, operator.index(index), widened)

    def record(self) -> layout.Record:
        """What `Recipe.restore` needs."""
        arrays = {}
        for name in read_node(self.path / "recipe")["attributes"]["arrays"]:
            chunks = open_chunks(self.path / (node := f"recipe/{name.replace('/', '.')}"))
            arrays[name] = self._chunk(node, chunks, ()) if all(chunks.shape) else np.empty(chunks.shape, chunks.dtype)
        own = OwnAttributes.__annotations__
        return {key: value for key, value in self.attributes.items() if key not in own}, arrays

    def frame_count(self) -> int:
        """Of all indices, repeats included."""
        return len(self._held) + sum(len(repeats) - 1 for repeats in list(self._repeats.values()))

    def held(self) -> Collection[int]:
        return self._held

    def repeated(self) -> Collection[int]:
        return self._repeated

    def count(self, index: int) -> int:
        return len(self.repeat_numbers(index))

    def run_length(self, index: int) -> int:
        if index not in self._repeats:
            return 1
        return self._announced.get(index) or self._chunks["repeats/received"].shape[1]  # format 1 kept only the longest

    def repeat_numbers(self, index: int) -> tuple[int, ...]:
        return self._repeats.get(index, (0,)) if index in self._held else ()

    def frame(self, index: int, repeat: int) -> np.ndarray:
        if index in self._repeats:
            return self._chunk("repeats/frames", self._chunks["repeats/frames"], (index, repeat), needed=True)[0, 0]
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
        If it is not there, is not a store, is damaged, or is of a later format.

    Examples
    --------
    >>> volume = octstream.open("scans/eye-17.ome.zarr")  # doctest: +SKIP
    >>> volume.enhanced[0], volume.boundaries[0]  # doctest: +SKIP
    """
    return StoredVolume(path)
