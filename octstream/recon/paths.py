"""The cheapest left-to-right path through a cost image, by dynamic programming (Chiu et al. 2010)."""

import numpy as np

from octstream.recon.jit import kernel
from octstream.recon.plane import blur_into, plane
from octstream.recon.simd import LANES, higher, if_less, load, lower, peek, ramp, store

MAX_STEP = LANES
_BARRED = -1e4


def best_path(
    gain: np.ndarray, low: np.ndarray, high: np.ndarray, stiffness: float, max_step: int
) -> tuple[np.ndarray, np.ndarray]:
    """The path through a (strip, row) plane that collects the most gain, and the gain at each of its points.

    In each strip it lies between the rows `low` and `high`. A step of n rows costs `stiffness` · n · (n + 1) / 2, and
    the ends are free. Rows are refined to a fraction by a parabola through the gain.
    """
    path, collected = np.empty((2, len(gain)))
    _best_path(gain, low, high, stiffness, min(max_step, MAX_STEP), plane(gain.shape, "path"), path, collected)
    return path, collected


@kernel
def _best_path(
    gain: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    stiffness: float,
    max_step: int,
    sums: np.ndarray,
    path: np.ndarray,
    collected: np.ndarray,
) -> None:
    count, depth = gain.shape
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


def flatten(strips: np.ndarray, top: np.ndarray, depth: int, scratch: str) -> np.ndarray:
    """A (strip, depth) plane whose row k is row `top + k` of each strip. Past its ends a strip is constant."""
    result = plane((len(strips), depth), scratch)
    _flatten(strips, top, result)
    return result


@kernel
def _flatten(strips: np.ndarray, top: np.ndarray, result: np.ndarray) -> None:
    last = strips.shape[1] - 1
    for s in range(len(top)):
        above = int(np.floor(top[s]))
        share, first, final = top[s] - above, peek(strips, (s, 0)), peek(strips, (s, last))
        for k in range(0, result.shape[1], LANES):
            z = min(max(above + k, -LANES - 1), last)
            upper = load(strips, (s, z))
            value = upper + share * (load(strips, (s, z + 1)) - upper)
            store(result, (s, k), if_less(ramp() + z, 0, first, if_less(ramp() + z, last, value, final)))


@kernel
def trace(
    image: np.ndarray,
    guide: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    expected: np.ndarray,
    along: np.ndarray,
    down: np.ndarray,
    cap: float,
    pull: float,
    stiffness: float,
    max_step: int,
    scratch: np.ndarray,
) -> np.ndarray:
    """The best path between `low` and `high` in a (strip, depth) plane, flattened on the curve `guide`.

    The gain is the flattened image filtered by the taps, with a tenth of its excess over `cap`, less `pull` times the
    squared distance from `expected`. `scratch` is three planes, and their depth limits that of the band searched.
    """
    count, margin = len(guide), len(down) // 2 + 1
    above = below = 0.0
    for s in range(count):
        above, below = max(above, guide[s] - low[s]), max(below, high[s] - guide[s], low[s] - guide[s])
    depth = min(int(above) + int(below) + 2 * margin + 2, scratch.shape[2])
    top, first, last, path, collected = (
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count),
    )
    for s in range(count):
        top[s] = guide[s] - int(above) - margin
        first[s], last[s] = low[s] - top[s], max(high[s], low[s]) - top[s]
    flat, gain = scratch[0, :, :depth], scratch[1, :, :depth]
    _flatten(image, top, flat)
    blur_into(flat, along, down, 0 * count, gain)  # a literal 0 would compile it a second time
    for s in range(count):
        for z in range(0, depth, LANES):
            value, away = load(gain, (s, z)), ramp() + (z + top[s] - expected[s])
            store(gain, (s, z), lower(value, cap + 0.1 * (value - cap)) - pull * away * away)
    _best_path(gain, first, last, stiffness, min(max_step, MAX_STEP), scratch[2, :, :depth], path, collected)
    for s in range(count):
        path[s] += top[s]
    return path


@kernel
def smooth(curve: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Filter a curve, continuing it past each end by point reflection so that a slope stays a slope."""
    last, result = len(curve) - 1, np.zeros(len(curve))
    for s in range(last + 1):
        for k in range(len(taps)):
            i = s + k - len(taps) // 2
            end = min(max(i, 0), last)
            result[s] += taps[k] * (2 * curve[end] - curve[min(max(2 * end - i, 0), last)])
    return result
