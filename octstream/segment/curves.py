"""From a network's log-probabilities to curves: each is the best path through them (Chiu et al. 2010)."""

import math

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.paths import best_path
from octstream.kernels.plane import sheet
from octstream.kernels.simd import LANES, higher, load, store

_LEAST = -9.0  # no row costs more than this, so one column cannot drag a path away
_STIFFNESS, _STEEPEST = 0.04, 16.0
_NEAR = 12  # rows either side of the path whose probabilities place the curve


@kernel
def follow(scores: np.ndarray, low: np.ndarray, high: np.ndarray, within: float) -> np.ndarray:
    """The curve between two others in (column, row + 1) scores, whose rows fill whole vectors.

    For each column: its row, counted from the top edge; the probability that there is such a curve; and the
    probability that it lies `within` so many rows.
    """
    count, depth = scores.shape[0], scores.shape[1] - 1
    gain, result = sheet(count, depth), np.empty((3, count))
    for s in range(count):
        for z in range(0, depth, LANES):
            store(gain, (s, z), higher(load(scores, (s, z)), _LEAST))
    path, chances = best_path(gain, low - 0.5, high - 0.5, _STIFFNESS, _STEEPEST)[0], np.empty(2 * _NEAR + 1)
    for s in range(count):
        first, mass, moment = int(path[s] + 0.5) - _NEAR, 1e-6, 1e-6 * (path[s] + 0.5)
        for k in range(len(chances)):
            chances[k] = math.exp(scores[s, first + k]) if 0 <= first + k < depth else 0.0
            mass, moment = mass + chances[k], moment + chances[k] * (first + k + 0.5)
        row, near = min(max(moment / mass, low[s]), high[s]), 0.0
        for k in range(len(chances)):
            near += chances[k] * min(max(within + 0.5 - abs(first + k + 0.5 - row), 0.0), 1.0)
        result[0, s], result[1, s], result[2, s] = row, 1 - math.exp(scores[s, depth]), near
    return result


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
