"""From a network's log-odds to curves: each is the best path through them (Chiu et al. 2010)."""

import math
from typing import Any

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.paths import best_path
from octstream.kernels.plane import sheet
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, magnitude, ramp, splat, store, total

_LEAST = -9.0  # no row costs more than this, so one column cannot drag a path away
_LIKELY = -6.0  # the path is sought only as high and as low as some row reaches this
_STIFFNESS, _STEEPEST = 0.04, 16.0
_NEAR = 12  # rows either side of the path whose probabilities place the curve


@inline
def _exp(x: Any) -> Any:
    """Of lanes up to 0, to a part in a thousand: a short series for a sixteenth of each, squared four times."""
    x = higher(x, -16) * (1 / 16)
    x = 1 + x * (1 + x * (0.5 + x * (1 / 6 + x * (1 / 24))))
    x *= x
    x *= x
    x *= x
    return x * x


@kernel
def log_softmax(odds: np.ndarray) -> np.ndarray:
    """Turn `networks.unpacked`'s log-odds into log-probabilities, in place."""
    depth = odds.shape[1] - 1
    for s in range(len(odds)):
        most, sum_ = splat(0), splat(0)
        for z in range(0, depth, LANES):
            most = higher(most, load(odds, (s, z)))
        peak = largest(most)
        for z in range(0, depth, LANES):
            sum_ += _exp(load(odds, (s, z)) - peak)
        whole = peak + np.log(total(sum_) + np.exp(-peak))
        for z in range(0, depth, LANES):
            store(odds, (s, z), load(odds, (s, z)) - whole)
        odds[s, depth] = -whole
    return odds


@inline
def _likely_rows(scores: np.ndarray) -> tuple[int, int]:
    """The first of them, and how many, in whole vectors."""
    depth = scores.shape[1] - 1
    first, last = splat(depth - LANES), splat(0)
    for z in range(0, depth, LANES):
        most = splat(_LEAST)
        for s in range(len(scores)):
            most = higher(most, load(scores, (s, z)))
        first = lower(first, if_less(_LIKELY, most, ramp() + z, depth))
        last = higher(last, if_less(_LIKELY, most, ramp() + z, 0))
    top = int(-largest(0 - first))
    rows = (max(int(largest(last)) - top, 0) // LANES + 1) * LANES
    return min(top, depth - rows), rows


@kernel
def follow(scores: np.ndarray, low: np.ndarray, high: np.ndarray, within: float, least: float) -> np.ndarray:
    """The curve between two others in (column, row + 1) log-probabilities, whose rows fill two or more whole vectors.

    For each column: its row, counted from the top edge; the probability that there is such a curve; and the
    probability that it lies `within` so many rows. Where the path has less than the share `least` of a column's
    probability near it, the curve goes to the median there, which errs least on average.
    """
    count, depth, (top, rows) = scores.shape[0], scores.shape[1] - 1, _likely_rows(scores)
    gain, result = sheet(count, rows), np.empty((3, count))
    for s in range(count):
        for z in range(0, rows, LANES):
            store(gain, (s, z), higher(load(scores, (s, top + z)), _LEAST))
    path = best_path(gain, low - (top + 0.5), high - (top + 0.5), _STIFFNESS, _STEEPEST)[0]
    for s in range(count):
        middle, there = int(path[s] + top + 0.5), 1 - math.exp(scores[s, depth])
        above, below, upper, under = _around(scores, s, middle)
        if total(upper + under) < least * there:
            middle = _median(scores[max(s - 2, 0) : s + 3])
            above, below, upper, under = _around(scores, s, middle)
        shift = total(upper * above + under * below) / (total(upper + under) + 1e-5)
        row = min(max(middle + 0.5 + shift, low[s]), high[s])
        off = row - middle - 0.5
        near = total(upper * _overlap(above - off, within) + under * _overlap(below - off, within))
        result[0, s], result[1, s], result[2, s] = row, there, near
    return result


@inline
def _around(scores: np.ndarray, s: int, middle: int) -> tuple[Any, Any, Any, Any]:
    """Two vectors of a column's rows, counted from `middle`, and the probabilities of those that are near it."""
    first = min(max(middle - _NEAR, 0), scores.shape[1] - 1 - 2 * LANES)
    above, below = ramp() + (first - middle), ramp() + (first + LANES - middle)
    upper = if_less(above * above, _NEAR**2 + 1, _exp(load(scores, (s, first))), 0)
    return above, below, upper, if_less(below * below, _NEAR**2 + 1, _exp(load(scores, (s, first + LANES))), 0)


@inline
def _median(columns: np.ndarray) -> int:
    """The row that halves the probability in a few columns together."""
    depth, left = columns.shape[1] - 1, 0.0
    for column in columns:
        left += (1 - math.exp(column[depth])) / 2
    for z in range(depth):
        for column in columns:
            left -= math.exp(column[z])
        if left <= 0:
            break
    return z


@inline
def _overlap(distance: Any, within: float) -> Any:
    """How much of each row lies `within` so many of the place that its centre is this `distance` from."""
    return lower(higher(within + 0.5 - magnitude(distance), 0), 1)


@kernel
def stretches(chances: np.ndarray, shortest: int) -> np.ndarray:
    """Where a thing is likelier there than not, leaving out the runs of fewer than `shortest` columns."""
    there, start = np.zeros(len(chances), np.bool_), 0
    for s in range(len(chances) + 1):
        if s == len(chances) or not chances[s] > 0.5:
            for k in range(start, s if s - start >= shortest else start):
                there[k] = True
            start = s + 1
    return there
