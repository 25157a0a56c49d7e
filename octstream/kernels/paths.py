"""The best left-to-right path through a (strip, row) image, by dynamic programming (Chiu et al. 2010), and curves."""

import math

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import sheet
from octstream.kernels.simd import LANES, higher, if_less, load, lower, peek, ramp, store

_BARRED = -1e4


@kernel
def best_path(
    gain: np.ndarray, low: np.ndarray, high: np.ndarray, stiffness: float, steepest: float
) -> tuple[np.ndarray, np.ndarray]:
    """The path through a plane that collects the most gain, and the gain at each of its points.

    In each strip it lies between the rows `low` and `high`. A step of n rows, at most `steepest` or 16, costs
    `stiffness` · n · (n + 1) / 2, and the ends are free. Rows are refined to a fraction by a parabola through the gain.
    """
    count, depth = gain.shape
    sums, max_step = sheet(count, depth), min(int(steepest), LANES)
    for s in range(count):
        for z in range(0, depth, LANES):
            # A limit is a steep cost and not a wall, so that there is a path even where the limits jump.
            outside = higher(higher(low[s] - 0.5 - (ramp() + z), ramp() + z - high[s] - 0.5), 0)
            here = load(gain, (s, z)) - 3 * lower(outside, 3) - 0.01 * outside
            if s:
                best = load(sums, (s - 1, z))
                for n in range(1, max_step + 1):
                    step = higher(load(sums, (s - 1, z - n)), load(sums, (s - 1, z + n)))
                    best = higher(best, step - stiffness * (n * (n + 1) // 2))
                here += best
            store(sums, (s, z), if_less(ramp() + z, depth, here, _BARRED * count))
        store(sums, (s, -LANES), _BARRED * count)
        store(sums, (s, -(-depth // LANES) * LANES), _BARRED * count)

    path, collected = np.empty(count), np.empty(count)
    row, first, last = 0, 0, depth - 1
    for s in range(count - 1, -1, -1):
        after, most = row, -np.inf
        for z in range(first, last + 1):
            n = abs(z - after) if s < count - 1 else 0
            value = peek(sums, (s, z)) - stiffness * (n * (n + 1) // 2)
            if value > most:
                row, most = z, value
        first, last = max(row - max_step, 0), min(row + max_step, depth - 1)
        a, b, c = peek(gain, (s, max(row - 1, 0))), peek(gain, (s, row)), peek(gain, (s, min(row + 1, depth - 1)))
        peak = 0.5 * (c - a) / (2 * b - a - c) if 2 * b - a - c > 0 and 0 < row < depth - 1 else 0.0
        path[s], collected[s] = min(max(row + min(max(peak, -0.5), 0.5), low[s]), high[s]), b
    return path, collected


@kernel
def flatten(strips: np.ndarray, top: np.ndarray, depth: int) -> np.ndarray:
    """A sheet whose row k is row `top + k` of each strip. Past its ends a strip is constant."""
    last, result = strips.shape[1] - 1, sheet(len(top), depth)
    for s in range(len(top)):
        above = int(np.floor(top[s]))
        share, first, final = top[s] - above, peek(strips, (s, 0)), peek(strips, (s, last))
        for k in range(0, depth, LANES):
            z = min(max(above + k, -LANES - 1), last)
            upper = load(strips, (s, z))
            value = upper + share * (load(strips, (s, z + 1)) - upper)
            store(result, (s, k), if_less(ramp() + z, 0, first, if_less(ramp() + z, last, value, final)))
    return result


@kernel
def smooth(curve: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian filter. The curve goes on past each end by point reflection, so that a slope stays a slope."""
    last, reach = len(curve) - 1, int(2.5 * sigma + 0.4)
    longer, result, total = np.empty(len(curve) + 2 * reach), np.zeros(len(curve)), 0.0
    for i in range(-reach, last + reach + 1):
        end = min(max(i, 0), last)
        longer[i + reach] = 2 * curve[end] - curve[min(max(2 * end - i, 0), last)]
    for k in range(2 * reach + 1):
        tap, shifted = math.exp(-0.5 * ((k - reach) / sigma) ** 2), longer[k:]
        total += tap
        for s in range(len(curve)):
            result[s] += tap * shifted[s]
    for s in range(len(curve)):
        result[s] /= total
    return result
