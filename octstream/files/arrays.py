"""From an array of any number of axes, in any container, to a scan."""

import math
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.bscans import BLOCK_BYTES, Read, Scan, SeveralVolumes, choose, described, grey, spaced
from octstream.files.packing import Packed
from octstream.model.errors import InputError
from octstream.model.scan import AXES, MAX_PIXELS, MAX_SLICES, MIN_SIDE

MAX_CHUNK_BYTES = 2 * 2**30  # a chunk is decoded whole
MATLAB = ("slice", "ascan", "depth")  # as stored, of an array that MATLAB lists as (depth, A-scan, slice)
# Words in the names of arrays that go with a scan and are none.
_COMPANION = re.compile("label|mask|seg|layer|fluid|bound|annot|fundus|slo$|localizer|thick", re.IGNORECASE)


def from_array(
    path: Path,
    array: Any,
    series: int | None,
    usual: tuple[str, ...] = AXES,
    *,
    backward: bool = False,
    steps_um: Sequence[float] | None = None,
    colour: int | None = None,
) -> Scan:
    """One volume of an array that is indexed as it is stored, slowest axis first. Nothing is turned here.

    `usual` names the three stored axes of a volume, and the format lists them `backward` or not. Further axes count
    volumes, apart from that of `colour`, which is by default the last one listed if it is short enough.
    """
    shape, slowest_first = tuple(map(int, array.shape)), usual[0] == "slice"
    if len(shape) < 2:
        raise InputError(f"{path} holds an array of shape {shape}, and a scan is (slice, depth, A-scan)")
    chunks = getattr(array, "chunks", None) or (1,) * len(shape)
    if math.prod(chunks) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        raise InputError(
            f"{path} has chunks of {described(chunks)}, and one may take {MAX_CHUNK_BYTES >> 30} GiB at most"
        )
    axes = list(range(len(shape)))[:: 1 if slowest_first else -1]  # volumes first
    if colour is None and backward != slowest_first:  # listed as NumPy does
        is_colour = 1 <= shape[axes[-1]] <= 4 if len(shape) > 3 else is_grey_as_colour(array, axes[-1])
        colour = axes[-1] if is_colour else None
    axes = [axis for axis in axes if axis != colour]
    for axis in [axis for axis in axes if shape[axis] == 1][: max(len(axes) - 2, 0)]:
        axes.remove(axis)
    outer, own = axes[:-3], sorted(axes[-3:])
    size = (1, *(shape[axis] for axis in own))[-3:]
    if (volumes := math.prod(shape[axis] for axis in outer)) > MAX_SLICES:
        raise InputError(f"{path} holds {volumes:,} volumes, and a file may hold {MAX_SLICES:,} at most")
    number = choose(path, range(volumes), series, lambda _: described(size[::-1] if backward else size))
    where: list[Any] = [slice(None) if axis in own or axis == colour else 0 for axis in range(len(shape))]
    for axis, place in zip(
        outer, np.unravel_index(number, [shape[axis] for axis in outer]) if outer else (), strict=True
    ):
        where[axis] = int(place)
    kept = own if colour is None else sorted([*own, colour])

    def read_block(part: slice) -> np.ndarray:
        block = np.asarray(
            array[tuple(part if (axis, len(own)) == (own[0], 3) else at for axis, at in enumerate(where))]
        )
        block = block if colour is None else np.moveaxis(block, kept.index(colour), -1)
        return block if len(own) == 3 else block[None]

    # Planes that share a chunk are read together, or the chunk would be decoded once for each.
    together = size[0] if colour is not None and colour < own[0] else chunks[own[0]]
    plane = in_blocks(read_block, together if len(own) == 3 else 1, size[1] * size[2] * array.dtype.itemsize)
    scan = Scan(path, (size[0], size[1], size[2]), array.dtype, lambda index: grey(plane(index), path))
    scan.usual_axes, scan.listed_backward = usual, backward
    if steps_um is not None:
        scan.acquisition = spaced(*[0, *(steps_um[axis] for axis in own)][-3:])
    return scan


def is_grey_as_colour(array: Any, axis: int) -> bool:
    """Three or four planes of a lone picture are its colours if they are mostly equal, and else they are slices."""
    if len(array.shape) != 3 or array.shape[axis] not in (3, 4) or array.dtype.kind not in "uif":
        return False
    if not 0 < math.prod(array.shape) <= 4 * MAX_PIXELS:
        return True  # it is refused as a picture
    red, green = np.moveaxis(np.asarray(array[(slice(None),) * 3]), axis, 0)[:2]
    return bool(np.count_nonzero(red != green) <= np.count_nonzero(red) / 2)


def among_arrays(
    path: Path, shapes: Mapping[str, Sequence[int]], series: int | None, scan_of: Callable[[str, int | None], Scan]
) -> Scan:
    """One volume of a file's named arrays. Small ones are passed over, and so are those named as labels are."""
    names = [name for name, shape in shapes.items() if sum(side >= MIN_SIDE for side in shape) >= 2]
    names = [name for name in names if not _COMPANION.search(name.rpartition("/")[2])] or names
    largest = max((math.prod(shapes[name]) for name in names), default=0)
    if not (names := [name for name in names if 20 * math.prod(shapes[name]) > largest]):
        held = "; ".join(f"{name} {described(shape)}" for name, shape in list(shapes.items())[:8]) or "no numbers"
        raise InputError(f"{path} holds no array that is large enough for a B-scan ({held})")
    if len(names) == 1:
        return scan_of(names[0], series)
    volumes: list[tuple[str, int | None]] = []
    for name in names[:MAX_SLICES]:
        try:
            if len(shapes[name]) > 3:
                scan_of(name, None)
            volumes.append((name, None))
        except SeveralVolumes as several:
            volumes += [(name, n + 1) for n in range(min(several.count, MAX_SLICES - len(volumes)))]
    return scan_of(*choose(path, volumes, series, lambda volume: f"{volume[0]} {described(shapes[volume[0]])}"))


def in_blocks(read_block: Callable[[slice], np.ndarray], wanted: int, frame_bytes: int) -> Read:
    """Read up to `wanted` frames at once. Two blocks are kept, since a window of slices can straddle them."""
    size = max(1, min(wanted, BLOCK_BYTES // max(frame_bytes, 1)))
    if size == 1:
        return lambda index: read_block(slice(index, index + 1))[0]
    block, lock = lru_cache(2)(lambda n: read_block(slice(n * size, (n + 1) * size))), threading.Lock()

    def read(index: int) -> np.ndarray:
        with lock:
            frames = block(index // size)
        return frames[index % size].copy()

    return read


def read_npy(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        (shape, fortran, dtype), start = header(file), file.tell()
    array = Packed(path, shape[::-1] if fortran else shape, dtype, start)
    return from_array(path, array, series, AXES[::-1] if fortran else AXES, backward=fortran)
