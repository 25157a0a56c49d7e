"""Between a plane and its coarse forms: strips of a few A-scans, and cells of a few rows of a strip."""

from functools import lru_cache

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import Scratch, checked, plane
from octstream.kernels.simd import LANES, load, peek, poke, splat, store

STRIPS = 112  # at most as many in a B-scan of any width: some 50 µm each, over which a layer is straight


def strip_width(width: int) -> int:
    return max(2, -(-width // STRIPS))


def strips(image: np.ndarray, width: int, scratch: Scratch | None = None) -> np.ndarray:
    """The mean A-scan of each `width` columns, as a (strip, depth) plane. The last strip may overlap its neighbour.

    Strips of strips are cells, the right way up again.
    """
    result = plane((-(-image.shape[1] // width), image.shape[0]), scratch)
    strips_into(checked(image), width, result)
    return result


def binned(image: np.ndarray, binning: tuple[int, int]) -> np.ndarray:
    """The mean of each block of so many rows and columns of a plane."""
    return strips(strips(image, binning[1]), binning[0])


@kernel
def strips_into(image: np.ndarray, width: int, result: np.ndarray) -> None:
    depth, columns = image.shape
    sums = np.empty(columns + 2 * LANES, np.float32)
    for z in range(depth):
        for x in range(0, columns - width + 1, 2 * LANES):
            a = b = splat(0)
            for k in range(width):
                a += load(image, (z, x + k))
                b += load(image, (z, x + k + LANES))
            store(sums, (x,), a * (1 / width))
            store(sums, (x + LANES,), b * (1 / width))
        for strip in range(result.shape[0]):
            poke(result, (strip, z), peek(sums, (min(strip * width, columns - width),)))


@lru_cache(maxsize=64)
def interpolator(count: int, columns: int, step: int, first: float, cubic: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each vector of output columns: its first source sample, and the weight of each from there on."""
    position = np.clip((np.arange(-(-columns // LANES) * LANES) - first) / step, 0, count - 1).reshape(-1, LANES)
    reach = 2 if cubic else 1
    starts = np.floor(position[:, 0]).astype(np.int64) + 1 - reach
    terms = int((np.ceil(position[:, -1]) - starts).max()) + reach
    d = abs(position[:, None, :] - (starts[:, None] + np.arange(terms))[:, :, None])
    catmull_rom = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2) * (d < 2)
    return starts, (catmull_rom if cubic else np.maximum(1 - d, 0)).astype(np.float32)


def strip_interpolator(count: int, width: int, step: int, upsample: int) -> tuple[np.ndarray, np.ndarray]:
    """From `count` strips of `step` columns to `upsample` times the `width` columns that they came from."""
    return interpolator(count, width * upsample, step * upsample, upsample * (step - 1) / 2, False)


def widen(
    image: np.ndarray, columns: int, step: int, first: float, *, cubic: bool = False, scratch: Scratch | None = None
) -> np.ndarray:
    """Interpolate each row of a plane to `columns`, its sample k lying at column `first + k * step`."""
    result = plane((len(image), columns), scratch)
    widen_into(checked(image), *interpolator(image.shape[1], columns, step, first, cubic), result)
    return result


@kernel
def widen_into(image: np.ndarray, starts: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    last = image.shape[1] - 1
    for z in range(image.shape[0]):
        for vector in range(len(starts)):
            value = splat(0)
            for k in range(weights.shape[1]):
                value += peek(image, (z, min(max(starts[vector] + k, 0), last))) * load(weights, (vector, k, 0))
            store(result, (z, vector * LANES), value)


@inline
def between(row: int, step: int, count: int) -> tuple[int, int, np.float32]:
    """The two of `count` blocks of `step` rows whose centres a row lies between, and its share of the second."""
    position = min(max((row + 0.5) / step - 0.5, 0.0), count - 1)
    return int(position), min(int(position) + 1, count - 1), np.float32(position - int(position))
