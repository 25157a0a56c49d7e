"""Cells of a few pixels, and the patches on them.

A patch is two cells each way, and one starts at every cell, so each pixel lies in four. The grid of cells has one
more all round than the image needs, which its mirrored margin fills.
"""

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import sheet
from octstream.kernels.resample import interpolator, widen_into
from octstream.kernels.simd import LANES, if_less, load, poke, ramp, splat, store, total


def drawn(levels: np.ndarray, cell: tuple[int, int], result: np.ndarray) -> np.ndarray:
    """Fill a plane with flat patches of these levels, tapered as coded ones are: that is, by linear interpolation."""
    _draw(levels, *interpolator(levels.shape[1], result.shape[1], cell[1], -0.5, False), cell[0], result)
    return result


def tapered(size: int) -> np.ndarray:
    """The weights along a patch of this even size, which sum to one where patches overlap by half."""
    return 1 - abs(np.arange(size) + 0.5 - size / 2) / (size / 2)


def sine_taper(size: int, stride: int) -> np.ndarray:
    """The same, for patches at any stride."""
    window = np.sin(np.pi * (np.arange(size) + 1) / (size + 1))
    return window / np.bincount(np.arange(size) % stride, window)[np.arange(size) % stride]


@kernel
def _draw(levels: np.ndarray, starts: np.ndarray, weights: np.ndarray, rows: int, result: np.ndarray) -> None:
    wide = sheet(len(levels), result.shape[1])
    widen_into(levels, starts, weights, wide)
    for z in range(len(result)):
        above, share = z // rows, np.float32((z % rows + 0.5) / rows)
        for x in range(0, result.shape[1], LANES):
            upper = load(wide, (above, x))
            store(result, (z, x), upper + share * (load(wide, (above + 1, x)) - upper))


@kernel
def cell_means(image: np.ndarray, rows: int, columns: int, zero: float, step: float) -> np.ndarray:
    """Of a mirrored plane, in which n stands for `zero` + n `step`. A cell has at most 16 columns."""
    cells = sheet(-(-image.shape[0] // rows) + 2, -(-image.shape[1] // columns) + 2)
    sums = np.zeros(cells.shape[1] * columns + 2 * LANES, np.float32)
    for i in range(len(cells)):
        for x in range(0, cells.shape[1] * columns, LANES):
            value = splat(0)
            for z in range((i - 1) * rows, i * rows):
                value += load(image, (z, x - columns))
            store(sums, (x,), value * (step / (rows * columns)) + zero / columns)
        for j in range(cells.shape[1]):
            poke(cells, (i, j), total(if_less(ramp(), columns, load(sums, (j * columns,)), 0)))
    return cells
