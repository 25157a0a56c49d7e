"""Zarr arrays and OME-Zarr images, in format 2 or 3, and the raw frames of octstream's own stores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.arrays import among_arrays, from_array
from octstream.files.bscans import Scan, choose, listed
from octstream.files.units import MICRONS
from octstream.model.errors import InputError
from octstream.store.chunks import read_node
from octstream.store.reader import StoredVolume


def read(path: Path, series: int | None) -> Scan:
    if (path / "zarr.json").is_file() and "octstream" in read_node(path).get("attributes", {}):
        return choose(path, [_own(StoredVolume(path))], series, str)
    import zarr  # slow to import, and a store of our own reads faster without it

    node: Any = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return from_array(path, node, series)
    if images := node.attrs.get("ome", node.attrs).get("multiscales"):
        array = node[images[0]["datasets"][0]["path"]]
        return replace(from_array(path, array, series, steps_um=_steps(images[0], array.ndim)), usual_axes=None)
    arrays = dict(sorted(node.arrays()))
    shapes = {name: array.shape for name, array in arrays.items()}
    return among_arrays(path, shapes, series, lambda name, number: from_array(path, arrays[name], number))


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
    scan.cautions += [f"it may hold more than one scan: {doubt}" for doubt in volume.attributes.get("doubts") or ()]
    return scan


def _steps(image: dict[str, Any], count: int) -> list[float] | None:
    steps = [*image["datasets"][0].get("coordinateTransformations", ()), *image.get("coordinateTransformations", ())]
    scales = [step["scale"] for step in steps if "scale" in step]
    axes = [axis for axis in image.get("axes", ()) if isinstance(axis, dict)]
    if not scales or len(axes) != count:
        return None
    return list(np.prod(scales, axis=0) * [MICRONS.get(axis.get("unit", ""), 0) for axis in axes])
