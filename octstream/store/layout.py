"""The nodes of a store, and their OME-Zarr 0.5 metadata."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from octstream.model.outputs import OUTPUTS
from octstream.model.scan import MAX_REPEATS, MAX_SLICES, Acquisition
from octstream.store.attributes import Attributes, with_checksum
from octstream.store.chunks import Chunks, array_node, write_group, write_node
from octstream.store.shards import sharded

Record = tuple[Mapping[str, Any], Mapping[str, np.ndarray]]  # a recipe's attributes and named arrays

ABSENT, RAW, ENHANCED = 0, 1, 2  # values of the `state` array
REPEATS_BLOCK = 64  # slices in a chunk
NO_TIME = -1

PER_SLICE = ("raw/0", "time_ns", "frame_meta", "notes", "state")  # besides the outputs
PER_REPEAT = ("repeats/frames", "repeats/time_ns", "repeats/frame_meta", "repeats/received")
ANNOUNCED = "repeats/announced"
NEW_IN_FORMAT_2 = ("frame_meta", "repeats/frame_meta", ANNOUNCED)
OWN_FILES = ("enhanced", "boundaries")  # the outputs that most readers want have a file for each slice

AXES = ("z", "y", "x")  # slice, depth, A-scan
_COLOURS = (
    (0, 0, 0, 0), (230, 159, 0, 255), (86, 180, 233, 255), (0, 158, 115, 255), (240, 228, 66, 255),
    (0, 114, 178, 255), (213, 94, 0, 255), (204, 121, 167, 255), (128, 128, 128, 255),
)  # fmt: skip


def _image(name: str, spacing_um: Sequence[float | None]) -> dict[str, Any]:
    """An axis of unknown spacing has no unit, so that no reader takes its scale of 1 for a measurement."""
    axes = [
        {"name": axis, "type": "space"} | ({"unit": "micrometer"} if step else {})
        for axis, step in zip(AXES, spacing_um, strict=True)
    ]
    scale = {"type": "scale", "scale": [step or 1.0 for step in spacing_um]}
    datasets = [{"path": "0", "coordinateTransformations": [scale]}]
    return {"version": "0.5", "multiscales": [{"name": name, "axes": axes, "datasets": datasets}]}


def write_root(path: Path, attributes: Attributes, *, anew: bool = False) -> None:
    """A root that replaces another is on the disk first."""
    image = _image("enhanced", Acquisition(**attributes["acquisition"]).output_spacing_um)
    write_group(path, {"ome": image, "octstream": with_checksum(attributes)}, durable=not anew, anew=anew)


def write_labels_group(
    folder: Path, legend: Sequence[str], spacing_um: Sequence[float | None], *, durable: bool = False
) -> None:
    described: dict[str, Any] = {"source": {"image": "../../"}}
    if legend:
        colours = _COLOURS[: len(legend)]
        described["colors"] = [{"label-value": value, "rgba": rgba} for value, rgba in enumerate(colours)]
        described["properties"] = [{"label-value": value, "name": name} for value, name in enumerate(legend)]
    write_group(folder, {"ome": _image(folder.name, spacing_um) | {"image-label": described}}, durable=durable)


def create_marks(folder: Path, length: int, *, durable: bool = False) -> None:
    """A byte for each slice. It is one chunk, which is always there, so that one rename changes any of them."""
    node = array_node([length], [MAX_SLICES], np.uint8, ["z"], compressed=True)
    marks = Chunks.create(folder, node, durable=durable)
    marks.write((0,), marks.blank(), durable=durable)


def create(
    path: Path, attributes: Attributes, recipe_arrays: Mapping[str, np.ndarray], frame: np.ndarray, length: int
) -> None:
    """Lay out an empty store of `length` slices for frames like `frame`."""
    write_root(path, attributes, anew=True)
    acquisition = Acquisition(**attributes["acquisition"])
    write_group(path / "raw", {"ome": _image("raw", acquisition.spacing_um or (None, None, None))})
    write_node(path / "raw/0", array_node((length, *frame.shape), (1, *frame.shape), frame.dtype, AXES))

    names = [output.node.split("/")[1] for output in OUTPUTS.values() if output.legend]
    write_group(path / "labels", {"ome": {"version": "0.5", "labels": names}})
    for name, output in OUTPUTS.items():
        if output.legend:
            write_labels_group((path / output.node).parent, output.legend, acquisition.output_spacing_um)
        shape = output.shape(frame.shape[0], frame.shape[1] * acquisition.upsample)
        node = array_node(
            (length, *shape),
            (1, *shape),
            output.dtype_for(frame.dtype),
            ("z", "boundary", "x") if output.curves else AXES,
            compressed=bool(output.legend),
            fill="NaN" if math.isnan(output.blank) else output.blank,
        )
        write_node(path / output.node, node if name in OWN_FILES else sharded(node))

    create_marks(path / "state", length)
    write_node(path / "time_ns", array_node([length], [1024], np.int64, ["z"], compressed=True, fill=NO_TIME))
    for table in ("notes", "frame_meta"):
        write_node(path / table, array_node([length], [128], str, ["z"], compressed=True, fill=""))

    write_group(path / "recipe", {"arrays": list(recipe_arrays)})
    for name, array in recipe_arrays.items():
        whole, axes = [max(side, 1) for side in array.shape], [None] * array.ndim
        node = array_node(array.shape, whole, array.dtype, axes, fill=array.dtype.type().item())
        chunks = Chunks.create(path / "recipe" / name.replace("/", "."), node)
        if array.size:
            chunks.write((), array)


def create_repeats(path: Path, length: int, repeats: int, shape: Sequence[int], dtype: np.dtype) -> None:
    """Add the arrays of repeated frames. `received` comes last, and shows that the others are there."""
    size, axes, folder = (length, repeats), ("z", "repeat"), path / "repeats"
    write_group(folder, {})
    write_node(folder / "frames", array_node((*size, *shape), (1, 1, *shape), dtype, (*axes, "y", "x")))
    write_node(folder / "time_ns", array_node(size, (64, 16), np.int64, axes, compressed=True, fill=NO_TIME))
    write_node(folder / "frame_meta", array_node(size, (64, 16), str, axes, compressed=True, fill=""))
    write_node(path / ANNOUNCED, array_node([length], [1024], np.uint16, ["z"], compressed=True))
    write_node(folder / "received", array_node(size, (REPEATS_BLOCK, MAX_REPEATS), np.uint8, axes, compressed=True))
