"""Bare arrays: NumPy files, headerless recordings and Zeiss Cirrus cubes."""

import math
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from octstream.files.bscans import Read, Scan, back_to_back, check_length, choose, described, grey, packed
from octstream.model.errors import InputError

BLOCK_BYTES = 128 * 2**20  # the most that is read ahead at once, where slices cannot be read one by one
CIRRUS_DEPTH = 1024


def split_axes(path: Path, shape: Sequence[int], series: int | None) -> tuple[range, tuple[int, ...]]:
    """Which of an array's frames, counted in C order, make the chosen volume; and a frame's shape, with any colour."""
    cut = -3 if len(shape) > 2 and shape[-1] <= 4 else -2
    if len(shape) < 2:
        raise InputError(f"{path} holds an array of shape {tuple(shape)}, and a scan is (slice, depth, A-scan)")
    *outer, count = [size for size in shape[:cut] if size != 1] or [1]
    volume = choose(path, range(math.prod(outer)), series, lambda _: described((count, *shape[cut:])))
    return range(volume * count, (volume + 1) * count), tuple(shape[cut:])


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
    frames, frame_shape = split_axes(path, shape, series)
    if not dtype.hasobject:
        check_length(path, start + math.prod(shape) * dtype.itemsize)
    leading = shape[: -len(frame_shape)] or (1,)
    total = 0 if dtype.hasobject else math.prod(leading)
    close: Callable[[], None] = lambda: None  # noqa: E731
    if fortran and total:
        places = np.ravel_multi_index(np.unravel_index(frames, leading), leading, order="F")
        read, close = _regrouped(path, start, total, places, frame_shape, dtype)
    else:
        read = packed(
            path, back_to_back(start, total, frame_shape, dtype)[frames.start : frames.stop], frame_shape, dtype
        )
    shape = (len(frames), frame_shape[0], frame_shape[1])
    return Scan(path, shape, dtype, lambda index: grey(read(index), path), close=close)


def _regrouped(
    path: Path, start: int, total: int, places: np.ndarray, shape: tuple[int, ...], dtype: np.dtype
) -> tuple[Read, Callable[[], None]]:
    """In Fortran order every frame is spread over the whole file, so the first read copies them apart, in one pass."""
    spool, lock, pixels = TemporaryFile(), threading.Lock(), math.prod(shape)  # noqa: SIM115

    @cache
    def fill() -> None:
        step = max(BLOCK_BYTES // 4 // (total * dtype.itemsize), 1)
        for first in range(0, pixels, step):
            count, offset = min(step, pixels - first) * total, start + first * total * dtype.itemsize
            block = np.fromfile(path, dtype, count, offset=offset).reshape(-1, total)
            # Turned a few rows at a time, which stay in the cache.
            turned = np.hstack([rows[:, places].T for rows in np.array_split(block, 1 + block.nbytes // 2**18)])
            for index, piece in enumerate(turned):
                spool.seek((index * pixels + first) * dtype.itemsize)
                spool.write(piece.astype(dtype, copy=False).tobytes())

    def read(index: int) -> np.ndarray:
        with lock:
            fill()
            spool.seek(index * pixels * dtype.itemsize)
            content = spool.read(pixels * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(shape, order="F").copy()

    return read, spool.close


def read_raw(path: Path, shape: Sequence[int] | None, dtype: str | None, offset: int) -> Scan:
    if not shape or not dtype:
        raise InputError(
            f"{path} has no header, so give its layout: --shape [SLICES,]ROWS,COLUMNS and --dtype (such as uint16), "
            "and --axes ascan,depth if each row is an A-scan"
        )
    if len(shape) not in (2, 3) or min(shape) < 1 or offset < 0:
        raise InputError(
            f"--shape is [SLICES,]ROWS,COLUMNS above zero and --offset is 0 or more, not {shape}, {offset}"
        )
    try:
        pixel = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"--dtype is a NumPy type such as uint8, uint16, '>u2' or float32, not {dtype!r}") from error
    rows, columns = shape[-2:]
    size, frame_bytes = path.stat().st_size - offset, max(rows * columns * pixel.itemsize, 1)
    count = shape[0] if len(shape) == 3 else max(size // frame_bytes, 1)
    if size != count * frame_bytes:
        raise InputError(
            f"{path} has {max(size, 0):,} bytes of pixels, and {described((count, rows, columns), pixel)} takes "
            f"{count * frame_bytes:,}: it is cut short, or --shape, --dtype or --offset is wrong"
        )
    offsets = back_to_back(offset, count, (rows, columns), pixel)
    return Scan(path, (count, rows, columns), pixel, packed(path, offsets, (rows, columns), pixel))


def read_cirrus(path: Path, series: int | None) -> Scan:
    """A cube is headerless bytes, each B-scan turned by 180°. Only the name gives the A-scans and slices."""
    named = re.search(r"cube[ _](\d+)x(\d+).*cube_(z|raw)", path.name, re.IGNORECASE)
    if not named:
        raise InputError(
            f"{path} has no header, and is not named as Cirrus names a cube ('…Macular Cube 512x128…cube_z.img'). "
            "Give --shape and --dtype to read it as it lies"
        )
    cube = read_raw(path, (int(named[2]), CIRRUS_DEPTH, int(named[1])), "uint8", 0)
    eye = re.search(r"_O([DS])_", path.name)
    identity = {"ImageLaterality": "R" if eye[1] == "D" else "L"} if eye else {}
    scan = Scan(path, cube.shape, cube.dtype, lambda index: cube.read(index)[::-1, ::-1], identity=identity)
    return choose(path, [scan], series, str)
