"""Planes: images with a margin all round, so that kernels need no special case at the edges.

A `Plane` is a (row, column) view into a larger buffer. Kernels work in whole vectors, so they read and write past its
last column, and they reach into the margin with negative indices. They check no bounds, so every function that hands
an array to one passes it through `checked`. The margin holds nothing until `mirror` fills it.
"""

import math
import threading
from typing import Any

import numpy as np

from octstream.kernels.jit import inline, kernel, variable
from octstream.kernels.simd import LANES, backward, load, peek, poke, splat, store
from octstream.kernels.taps import gaussian

MARGIN_ROWS, MARGIN_COLUMNS = 24, 48
Taps = np.ndarray | float


class Plane(np.ndarray):
    """Made by `plane` or `as_plane`. Its rows may be sliced; what NumPy computes from it is an ordinary array."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else array[()] if return_scalar else array.view(np.ndarray)


class _Padded(np.ndarray):
    """The buffer behind a plane."""


def checked(image: np.ndarray) -> Plane:
    """Raise TypeError unless kernels may overrun this array. A copy of a plane has no margin, nor has a transpose."""
    root = image
    while isinstance(root, Plane):
        root = root.base  # type: ignore[assignment]
    if not (isinstance(image, Plane) and type(root) is _Padded and image.strides[-1] == image.itemsize):
        raise TypeError("a kernel takes a padded plane and no other array: see `as_plane`")
    return image


class Scratch(threading.local):
    """Memory that each thread reuses for one purpose, since fresh pages for each frame cost more than most kernels.

    A module keeps its own, as private constants. A plane made on one is valid until the next is.
    """

    buffer = np.empty(0, np.uint8)
    last: Plane | None = None


def _bytes(size: int) -> np.ndarray:
    buffer = np.empty(size + 64, np.uint8)
    return buffer[-buffer.__array_interface__["data"][0] % 64 :][:size]


def aligned(table: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """A copy whose vectors do not straddle cache lines."""
    copy: np.ndarray = _bytes(table.size * np.dtype(dtype).itemsize).view(dtype).reshape(table.shape)
    copy[...] = table
    return copy


@inline
def _pitch(columns: int) -> int:
    return (-(-columns // LANES) + 2 * MARGIN_COLUMNS // LANES | 1) * LANES  # odd, so rows spread over the cache


@kernel
def block(shape: tuple[int, ...]) -> np.ndarray:
    """`np.empty` of float32, starting on a cache line, and with a margin's room after it."""
    size = 1
    for side in shape:
        size *= side
    buffer = np.empty(size + 2 * MARGIN_COLUMNS, np.float32)
    start = (LANES - np.int64(buffer.ctypes.data) // 4 % LANES) % LANES
    return buffer[start : start + size].reshape(shape)


@kernel
def sheet(rows: int, columns: int) -> np.ndarray:
    """A small plane that a kernel can make for itself. It has no margin above or below, and cannot be mirrored."""
    return block((rows, _pitch(columns)))[:, MARGIN_COLUMNS : MARGIN_COLUMNS + columns]


@kernel
def byte_image(rows: int, columns: int) -> np.ndarray:
    """A contiguous uint8 image that a kernel may fill in whole vectors, row after row: it has room after the last."""
    return np.empty(rows * columns + LANES, np.uint8)[:-LANES].reshape(rows, columns)


def plane(shape: tuple[int, ...], scratch: Scratch | None = None, dtype: type = np.float32) -> Plane:
    """A plane, or a stack of them, with nothing in it. It holds float32 or int16."""
    if scratch and (last := scratch.last) is not None and last.shape == shape:
        return last
    *stack, rows, columns = shape
    padded = (*stack, rows + 2 * MARGIN_ROWS, _pitch.py_func(columns))  # type: ignore[attr-defined]
    size = math.prod(padded) * np.dtype(dtype).itemsize
    if scratch and not size <= len(scratch.buffer) <= max(8 * size, 2**23):
        scratch.buffer = _bytes(size + size // 4)
    view: Any = Plane(padded, dtype, (scratch.buffer if scratch else _bytes(size)).view(_Padded))[
        ..., MARGIN_ROWS : MARGIN_ROWS + rows, MARGIN_COLUMNS : MARGIN_COLUMNS + columns
    ]
    if scratch:
        scratch.last = view
    return view


def as_plane(image: np.ndarray, scratch: Scratch | None = None, dtype: type = np.float32) -> Plane:
    """A copy of any array."""
    copy = plane(image.shape, scratch, dtype)
    copy[...] = image
    return copy


@inline
def _reflect(i: int, size: int) -> int:
    return min(max(-1 - i if i < 0 else 2 * size - 1 - i if i >= size else i, 0), size - 1)


def mirror(image: np.ndarray, rows: int, columns: int) -> None:
    """Reflect a plane into that many rows and columns of its margin."""
    mirror_in_place(checked(image), rows, columns)


@kernel
def mirror_in_place(image: np.ndarray, rows: int, columns: int) -> None:
    """`mirror`, for kernels."""
    depth, width = image.shape
    whole = min(-(-columns // LANES), width // LANES) * LANES
    for z in range(depth):
        for k in range(0, whole, LANES):
            store(image, (z, -LANES - k), backward(load(image, (z, k))))
            store(image, (z, width + k), backward(load(image, (z, width - LANES - k))))
        for k in range(whole, columns):
            poke(image, (z, -1 - k), peek(image, (z, min(k, width - 1))))
            poke(image, (z, width + k), peek(image, (z, max(width - 1 - k, 0))))
    for k in range(rows):
        for x in range(-columns // LANES * LANES, width + columns, LANES):
            store(image, (-1 - k, x), load(image, (min(k, depth - 1), x)))
            store(image, (depth + k, x), load(image, (max(depth - 1 - k, 0), x)))


def blur(image: np.ndarray, down: Taps, across: Taps, scratch: Scratch | None = None, *, energy: int = 0) -> Plane:
    """Correlate a plane with taps, or a Gaussian of that σ, along each axis. It reflects at its edges.

    With `energy`, the result is squared, and has one row for each run of that many.
    """
    result = plane((-(-len(image) // max(energy, 1)), image.shape[1]), scratch)
    down = down if isinstance(down, np.ndarray) else gaussian(down)
    blur_into(checked(image), down, across if isinstance(across, np.ndarray) else gaussian(across), energy, result)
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
            top = z * step + (step - len(down)) // 2
            for k in range(len(down)):
                sources[k] = top + k if 0 <= top <= depth - len(down) else _reflect(top + k, depth)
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
