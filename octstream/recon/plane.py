"""Planes: float32 images with a margin all round, so that kernels need no special case at the edges.

A plane is an ordinary (row, column) view into a larger buffer. Kernels work in whole vectors, so they read and write
past its last column, and they reach into the margin with negative indices. Only arrays made here may be given to a
function that asks for a plane. The margin holds nothing until `mirror` fills it.
"""

import math
import threading

import numpy as np

from octstream.recon.jit import inline, kernel, variable
from octstream.recon.simd import LANES, load, peek, poke, splat, store
from octstream.recon.taps import gaussian

MARGIN_ROWS, MARGIN_COLUMNS = 24, 48
Taps = np.ndarray | float


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.named: dict[str, np.ndarray] = {}
        self.planes: dict[str, np.ndarray] = {}  # the last one made of each


_buffers = _Buffers()


def _aligned(size: int) -> np.ndarray:
    buffer = np.empty(size + LANES, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size]


@inline
def _pitch(columns: int) -> int:
    return (-(-columns // LANES) + 2 * MARGIN_COLUMNS // LANES | 1) * LANES  # odd, so rows spread over the cache


@kernel
def sheet(rows: int, columns: int) -> np.ndarray:
    """A small plane that a kernel can make for itself. It has no margin above or below, and cannot be mirrored."""
    pitch = _pitch(columns)
    buffer = np.empty(rows * pitch + 2 * MARGIN_COLUMNS, np.float32)
    start = (LANES - np.int64(buffer.ctypes.data) // 4 % LANES) % LANES
    return buffer[start : start + rows * pitch].reshape(rows, pitch)[:, MARGIN_COLUMNS : MARGIN_COLUMNS + columns]


def plane(shape: tuple[int, ...], scratch: str | None = None) -> np.ndarray:
    """A plane, or a stack of them, with nothing in it.

    With `scratch`, the memory is this thread's buffer of that name, and is valid until the name is asked for again:
    fresh pages for each frame would cost more than most kernels do.
    """
    if scratch and (last := _buffers.planes.get(scratch)) is not None and last.shape == shape:
        return last
    *stack, rows, columns = shape
    padded = (*stack, rows + 2 * MARGIN_ROWS, _pitch.py_func(columns))  # type: ignore[attr-defined]
    size = math.prod(padded)
    if scratch is None:
        buffer = _aligned(size)
    else:
        buffer = _buffers.named.get(scratch, np.empty(0))
        if not size <= len(buffer) <= max(8 * size, 2**21):
            buffer = _buffers.named[scratch] = _aligned(size + size // 4)
    whole = buffer[:size].reshape(padded)
    view = whole[..., MARGIN_ROWS : MARGIN_ROWS + rows, MARGIN_COLUMNS : MARGIN_COLUMNS + columns]
    if scratch:
        _buffers.planes[scratch] = view
    return view


def as_plane(image: np.ndarray, scratch: str | None = None) -> np.ndarray:
    copy = plane(image.shape, scratch)
    copy[...] = image
    return copy


@inline
def _reflect(i: int, size: int) -> int:
    return min(max(-1 - i if i < 0 else 2 * size - 1 - i if i >= size else i, 0), size - 1)


@kernel
def mirror(image: np.ndarray, rows: int, columns: int) -> None:
    """Reflect a plane into that many rows and columns of its margin."""
    depth, width = image.shape
    for z in range(depth):
        for k in range(columns):
            poke(image, (z, -1 - k), peek(image, (z, min(k, width - 1))))
            poke(image, (z, width + k), peek(image, (z, max(width - 1 - k, 0))))
    for k in range(rows):
        for x in range(-columns // LANES * LANES, width + columns, LANES):
            store(image, (-1 - k, x), load(image, (min(k, depth - 1), x)))
            store(image, (depth + k, x), load(image, (max(depth - 1 - k, 0), x)))


@kernel
def take_away(part: np.ndarray, image: np.ndarray) -> None:
    """Subtract one plane from another in place."""
    for z in range(len(image)):
        for x in range(0, image.shape[1], LANES):
            store(image, (z, x), load(image, (z, x)) - load(part, (z, x)))


def blur(image: np.ndarray, down: Taps, across: Taps, scratch: str | None = None, *, energy: int = 0) -> np.ndarray:
    """Correlate a plane with taps, or a Gaussian of that σ, along each axis. It reflects at its edges.

    With `energy`, the result is squared, and has one row for each run of that many.
    """
    result = plane((-(-len(image) // max(energy, 1)), image.shape[1]), scratch)
    down = down if isinstance(down, np.ndarray) else gaussian(down)
    blur_into(image, down, across if isinstance(across, np.ndarray) else gaussian(across), energy, result)
    return result


@inline
def blurred(image: np.ndarray, down: np.ndarray, across: np.ndarray, energy: int) -> np.ndarray:
    """`blur`, for kernels: the result is a sheet."""
    return _blurred(image, down.copy(), across.copy(), variable(energy))  # constant taps are a type of their own


@kernel
def _blurred(image: np.ndarray, down: np.ndarray, across: np.ndarray, energy: int) -> np.ndarray:
    result = sheet(-(-len(image) // max(energy, 1)), image.shape[1])
    blur_into(image, down, across, energy, result)
    return result


@kernel
def blur_into(image: np.ndarray, down: np.ndarray, across: np.ndarray, energy: int, result: np.ndarray) -> None:
    depth, width = image.shape
    reach, lead, step = len(across) // 2, MARGIN_COLUMNS, max(energy, 1)
    rows, sources = np.zeros((2, width + 3 * lead), np.float32), np.empty(len(down), np.int64)
    # Each turn filters a row in depth, and the one before it across: a load just after a store that it overlaps stalls.
    for z in range(len(result) + 1):
        if z < len(result):
            for k in range(len(down)):
                sources[k] = _reflect(z * step + (step - len(down)) // 2 + k, depth)
            for x in range(0, width, 3 * LANES):
                a = b = c = splat(0)
                for k in range(len(down)):
                    tap, source = peek(down, (k,)), sources[np.uint64(k)]
                    a += tap * load(image, (source, x))
                    b += tap * load(image, (source, x + LANES))
                    c += tap * load(image, (source, x + 2 * LANES))
                store(rows, (z % 2, lead + x), a)
                store(rows, (z % 2, lead + x + LANES), b)
                store(rows, (z % 2, lead + x + 2 * LANES), c)
            for k in range(reach):
                poke(rows, (z % 2, lead - 1 - k), peek(rows, (z % 2, lead + min(k, width - 1))))
                poke(rows, (z % 2, lead + width + k), peek(rows, (z % 2, lead + max(width - 1 - k, 0))))
        if z > 0:
            for x in range(0, width, 3 * LANES):
                a = b = c = splat(0)
                for k in range(len(across)):
                    tap, at = peek(across, (k,)), lead + x + k - reach
                    a += tap * load(rows, (1 - z % 2, at))
                    b += tap * load(rows, (1 - z % 2, at + LANES))
                    c += tap * load(rows, (1 - z % 2, at + 2 * LANES))
                if energy:
                    a, b, c = a * a, b * b, c * c
                store(result, (z - 1, x), a)
                store(result, (z - 1, x + LANES), b)
                store(result, (z - 1, x + 2 * LANES), c)
