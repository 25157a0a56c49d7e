"""Planes: float32 images with a margin all round, so that kernels need no special case at the edges.

A plane is an ordinary (row, column) view into a larger buffer. Kernels work in whole vectors, so they read and write
past its last column, and they reach into the margin with negative indices. Only arrays made here may be given to a
function that asks for a plane. The margin holds nothing until `mirror` fills it.
"""

import math
import threading

import numpy as np

from octstream.recon.jit import inline, kernel
from octstream.recon.simd import LANES, load, peek, poke, splat, store
from octstream.recon.taps import gaussian

MARGIN_ROWS, MARGIN_COLUMNS = 24, 48
Taps = np.ndarray | float


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.named: dict[str, np.ndarray] = {}


_buffers = _Buffers()


def _aligned(size: int) -> np.ndarray:
    buffer = np.empty(size + LANES, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size]


def plane(shape: tuple[int, ...], scratch: str | None = None) -> np.ndarray:
    """A plane, or a stack of them, with nothing in it.

    With `scratch`, the memory is this thread's buffer of that name, and is valid until the name is asked for again:
    fresh pages for each frame would cost more than most kernels do.
    """
    *stack, rows, columns = shape
    pitch = (-(-columns // LANES) + 2 * MARGIN_COLUMNS // LANES | 1) * LANES  # odd, so rows spread over the cache
    padded = (*stack, rows + 2 * MARGIN_ROWS, pitch)
    size = math.prod(padded)
    if scratch is None:
        buffer = _aligned(size)
    else:
        buffer = _buffers.named.get(scratch, np.empty(0))
        if not size <= len(buffer) <= max(8 * size, 2**21):
            buffer = _buffers.named[scratch] = _aligned(size + size // 4)
    whole = buffer[:size].reshape(padded)
    return whole[..., MARGIN_ROWS : MARGIN_ROWS + rows, MARGIN_COLUMNS : MARGIN_COLUMNS + columns]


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


def blur(image: np.ndarray, down: Taps, across: Taps, scratch: str | None = None) -> np.ndarray:
    """Correlate a plane with taps, or a Gaussian of that σ, along each axis. It reflects at its edges."""
    result = plane(image.shape, scratch)
    down = down if isinstance(down, np.ndarray) else gaussian(down)
    _blur(image, down, across if isinstance(across, np.ndarray) else gaussian(across), result)
    return result


@kernel
def _blur(image: np.ndarray, down: np.ndarray, across: np.ndarray, result: np.ndarray) -> None:
    depth, width = image.shape
    reach, lead = len(across) // 2, MARGIN_COLUMNS
    row = np.zeros(width + 3 * lead, np.float32)
    for z in range(depth):
        for x in range(0, width, 2 * LANES):
            a = b = splat(0)
            for k in range(len(down)):
                source = _reflect(z + k - len(down) // 2, depth)
                a += down[k] * load(image, (source, x))
                b += down[k] * load(image, (source, x + LANES))
            store(row, (lead + x,), a)
            store(row, (lead + x + LANES,), b)
        for k in range(reach):
            row[lead - 1 - k] = row[lead + min(k, width - 1)]
            row[lead + width + k] = row[lead + max(width - 1 - k, 0)]
        for x in range(0, width, 2 * LANES):
            a = b = splat(0)
            for k in range(len(across)):
                a += across[k] * load(row, (lead + x + k - reach,))
                b += across[k] * load(row, (lead + x + k - reach + LANES,))
            store(result, (z, x), a)
            store(result, (z, x + LANES), b)
