"""Zarr arrays and OME-Zarr images, in format 2 or 3, and the raw frames of octstream's own stores."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.arrays import in_blocks, split_axes
from octstream.files.bscans import Scan, choose, described, grey, listed, spaced
from octstream.files.units import MICRONS
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition
from octstream.store.chunks import read_node
from octstream.store.reader import StoredVolume


def read(path: Path, series: int | None) -> Scan:
    if (path / "zarr.json").is_file() and "octstream" in read_node(path).get("attributes", {}):
        return choose(path, [_own(StoredVolume(path))], series, str)
    import zarr  # slow to import, and a store of our own reads faster without it

    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return _scan(path, node, series)
    if images := node.attrs.get("ome", node.attrs).get("multiscales"):
        scan = _scan(path, node[images[0]["datasets"][0]["path"]], series)
        scan.acquisition = _spacing(images[0])
        return scan
    arrays = [array for _, array in sorted(node.arrays()) if array.ndim >= 2]
    return _scan(path, choose(path, arrays, series, lambda array: f"{array.path} {described(array.shape)}"), None)


def source_identity(volume: StoredVolume) -> dict[str, str]:
    """A scanner may send anything as `meta`, so only a map under "source" counts."""
    source = volume.meta.get("source")
    return {keyword: str(value) for keyword, value in source.items()} if isinstance(source, dict) else {}


def _own(volume: StoredVolume) -> Scan:
    def first_frame(index: int) -> np.ndarray:
        if not volume.count(index):
            raise InputError(f"slice {index} of {volume.path} was never received")
        return volume.plane("raw/0", index)

    if not volume.held():
        raise InputError(f"{volume.path} holds no frames")
    # While a scan of unknown length goes on, its arrays are longer than it is.
    count = max(volume.attributes["count"] or 0, max(volume.held()) + 1)
    depth, width = volume.frame_shape
    scan = Scan(volume.path, (count, depth, width), volume.dtype, first_frame, volume.acquisition)
    scan.identity, scan.meta, scan.stored = source_identity(volume), volume.meta, volume
    if missing := [index for index in range(count) if not volume.count(index)]:
        scan.cautions.append(f"slices that were never received stay missing: {listed(missing)}")
    return scan


def _scan(path: Path, array: Any, series: int | None) -> Scan:
    frames, frame_shape = split_axes(path, array.shape, series)
    leading = array.shape[: -len(frame_shape)]
    where: list[Any] = list(np.unravel_index(frames.start, leading)) if leading and frames else []
    along = max((axis for axis, size in enumerate(leading) if size > 1), default=0)

    def read_block(part: slice) -> np.ndarray:
        return array[(*where[:along], part, *where[along + 1 :])] if leading else array[...][None]

    # Slices that share a chunk are read together, or the chunk would be decoded once for each.
    frame = in_blocks(read_block, array.chunks[along] if leading else 1, math.prod(frame_shape) * array.dtype.itemsize)
    return Scan(path, (len(frames), frame_shape[0], frame_shape[1]), array.dtype, lambda n: grey(frame(n), path))


def _spacing(image: dict[str, Any]) -> Acquisition:
    steps = [*image["datasets"][0].get("coordinateTransformations", ()), *image.get("coordinateTransformations", ())]
    scales = [step["scale"] for step in steps if "scale" in step]
    axes = [axis for axis in image.get("axes", ()) if isinstance(axis, dict)]
    if not scales or not axes:
        return Acquisition()
    sizes = np.prod(scales, axis=0) * [MICRONS.get(axis.get("unit", ""), 0) for axis in axes]
    return spaced(*[0, *sizes][-3:])
