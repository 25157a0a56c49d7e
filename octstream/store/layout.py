"""The nodes of a store, and their OME-Zarr 0.5 metadata."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from octstream.model.outputs import OUTPUTS
from octstream.model.scan import MAX_REPEATS, MAX_SLICES, Acquisition
from octstream.store.chunks import CRC32C, ZSTD, Chunks, write_group

Record = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]  # a recipe's attributes and named arrays

FORMAT = 1
ABSENT, RAW, ENHANCED = 0, 1, 2  # values of the `state` array
NOTES_BLOCK, REPEATS_BLOCK = 256, 64  # slices in a chunk
NO_TIME = -1

PER_SLICE = ("raw/0", "time_ns", "notes", "state")  # besides the outputs
PER_REPEAT = ("repeats/frames", "repeats/time_ns", "repeats/received")
OWN_ATTRIBUTES = (
    "format", "volume", "state", "count", "missing", "failed", "expected", "sealed", "created", "acquisition", "meta",
    "uid", "scan_id",
)  # fmt: skip

_AXES = ("z", "y", "x")  # slice, depth, A-scan
_COLOURS = (
    (0, 0, 0, 0), (230, 159, 0, 255), (86, 180, 233, 255), (0, 158, 115, 255), (240, 228, 66, 255),
    (0, 114, 178, 255), (213, 94, 0, 255), (204, 121, 167, 255), (128, 128, 128, 255),
)  # fmt: skip


def _image(name: str, spacing_um: Sequence[float | None]) -> dict[str, Any]:
    """An axis of unknown spacing has no unit, so that no reader takes its scale of 1 for a measurement."""
    axes = [
        {"name": axis, "type": "space"} | ({"unit": "micrometer"} if step else {})
        for axis, step in zip(_AXES, spacing_um, strict=True)
    ]
    scale = {"type": "scale", "scale": [step or 1.0 for step in spacing_um]}
    datasets = [{"path": "0", "coordinateTransformations": [scale]}]
    return {"version": "0.5", "multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}


def write_root(path: Path, attributes: Mapping[str, Any], *, durable: bool) -> None:
    spacing_um = Acquisition(**attributes["acquisition"]).output_spacing_um
    write_group(path, {"ome": _image("enhanced", spacing_um), "octstream": attributes}, durable=durable)


def write_labels_group(folder: Path, legend: Sequence[str], spacing_um: Sequence[float | None]) -> None:
    described = {
        "colors": [{"label-value": value, "rgba": rgba} for value, rgba in enumerate(_COLOURS[: len(legend)])],
        "properties": [{"label-value": value, "name": name} for value, name in enumerate(legend)],
        "source": {"image": "../../"},
    }
    write_group(folder, {"ome": _image(folder.name, spacing_um) | {"image-label": described}})


def create(
    path: Path,
    volume: str,
    frame: np.ndarray,
    acquisition: Acquisition,
    record: Record,
    length: int,
    expected: int | None,
    meta: Mapping[str, Any] | None,
) -> None:
    """Lay out an empty store of `length` slices for frames like `frame`."""
    recipe, arrays = record
    attributes = {
        **recipe,
        "format": FORMAT,
        "volume": volume,
        "state": "open",
        "count": expected,
        "missing": 0,
        "failed": 0,
        "expected": expected,
        "sealed": False,
        "created": datetime.now(UTC).isoformat(timespec="microseconds"),
        "acquisition": asdict(acquisition),
        "meta": dict(meta or {}),
    }
    write_root(path, attributes, durable=False)

    def stack(node: str, shape: Sequence[int], dtype: Any, axes: Sequence[str] = _AXES, **options: Any) -> None:
        Chunks.create(path / node, (length, *shape), (1, *shape), dtype, axes, **options)

    depth, width = frame.shape[0], frame.shape[1] * acquisition.upsample
    write_group(path / "raw", {"ome": _image("raw", acquisition.spacing_um or (None, None, None))})
    stack("raw/0", frame.shape, frame.dtype, codec=CRC32C)

    names = [output.node.split("/")[1] for output in OUTPUTS.values() if output.legend]
    write_group(path / "labels", {"ome": {"version": "0.5", "labels": names}})
    for output in OUTPUTS.values():
        if output.legend:
            write_labels_group((path / output.node).parent, output.legend, acquisition.output_spacing_um)
        stack(
            output.node,
            output.shape(depth, width),
            output.dtype_for(frame.dtype),
            ("z", "boundary", "x") if output.curves else _AXES,
            codec=ZSTD if output.legend else None,
            fill="NaN" if math.isnan(output.blank) else output.blank,
        )

    # One chunk, so that one rename changes the state of a frame and of the slices that it makes stale.
    Chunks.create(path / "state", [length], [MAX_SLICES + 1], np.uint8, ["z"], ZSTD)
    Chunks.create(path / "time_ns", [length], [1024], np.int64, ["z"], fill=NO_TIME)
    Chunks.create(path / "notes", [length], [NOTES_BLOCK], str, ["z"], fill="")

    write_group(path / "recipe", {"arrays": list(arrays)})
    for name, array in arrays.items():
        folder, whole = path / "recipe" / name.replace("/", "."), [max(side, 1) for side in array.shape]
        chunks = Chunks.create(
            folder, array.shape, whole, array.dtype, [None] * array.ndim, fill=array.dtype.type().item()
        )
        if array.size:
            chunks.write((), array)


def create_repeats(path: Path, length: int, repeats: int, shape: Sequence[int], dtype: np.dtype) -> None:
    """Add the arrays of repeated frames. `received` comes last, and shows that the others are there."""
    size, axes = (length, repeats), ("z", "repeat")
    write_group(path / "repeats", {})
    Chunks.create(path / "repeats/frames", (*size, *shape), (1, 1, *shape), dtype, (*axes, "y", "x"), CRC32C)
    Chunks.create(path / "repeats/time_ns", size, (16, 64), np.int64, axes, fill=NO_TIME)
    Chunks.create(path / "repeats/received", size, (REPEATS_BLOCK, MAX_REPEATS), np.uint8, axes, ZSTD)
