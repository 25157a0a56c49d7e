"""The second look, at the band that holds the retina: its eight boundaries, how sure each is, and its fluid."""

from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.segment.curves import follow, log_softmax, stretches
from octstream.segment.finder import Place
from octstream.segment.networks import run, unpacked
from octstream.segment.sampling import BAND_UM, BLOCK, normalise, resampled

_ABOVE, _BELOW = 60 / BAND_UM, 90 / BAND_UM  # the least room on either side of the retina
_MOST_ROWS = 320
_WITHIN = 15 / BAND_UM  # what `confidence` is about
_ORDER = (7, 0, 5, 6, 1, 3, 4, 2)  # the clearest boundaries first: each is sought between those before it
_INL_OPL = 3
# The share of each boundary's probability that its path must hold. No smooth one takes the ILM down the wall of the
# nerve head's cup, the OPL to the floor of a tall cyst, or IS/OS over a narrow deposit.
_HELD = 0.15, 0.0, 0.0, 0.7, 0.7, 0.7, 0.0, 0.0
_POSSIBLE = 0.002  # the least chance of an ILM at which the finder is believed
_TOPLESS = 0.08  # of the strips
_SHORTEST = 4  # strips


class Tracing(NamedTuple):
    """Rows are those of the band, whose row k is row `first` + k `step` of each strip."""

    first: np.ndarray
    step: float
    rows: np.ndarray  # (8, strip), in order, and NaN where there is none
    confidence: np.ndarray  # (8, strip)
    topless: float  # the share of the strips that have photoreceptors and no ILM
    packed: np.ndarray  # the network's own answer, whose last three channels are the log-odds of the kinds of fluid


def trace(strips: np.ndarray, place: Place, margins: np.ndarray) -> Tracing:
    """`margins` are the rows of padding at the top and the bottom of each strip, whose edge could pass for an ILM.

    Haze over the ILM can look like a retina that runs out of the band, so one with no top gets more room.
    """
    tracing = _traced(strips, place, margins)
    if tracing.topless > _TOPLESS:
        taller = _traced(strips, place._replace(above=place.above + BLOCK[1]), margins)
        return min(tracing, taller, key=lambda each: each.topless)
    return tracing


def _traced(strips: np.ndarray, place: Place, margins: np.ndarray) -> Tracing:
    needed = place.above + _ABOVE + _BELOW
    rows = min(int(np.ceil(needed / BLOCK[1])) * BLOCK[1], _MOST_ROWS)
    first = place.guide - place.step * (rows - _BELOW - max(rows - needed, 0) / 2)
    packed = run("tracer", _band(strips, margins, first, place.step, rows))
    return Tracing(first, place.step, *_boundaries(packed, place.shown, place.surface), packed)


@kernel
def _band(strips: np.ndarray, margins: np.ndarray, first: np.ndarray, step: float, rows: int) -> np.ndarray:
    """Normalised, with the margins off the frame, and reflected at its end to fill whole blocks."""
    band, last = resampled(strips, first, step, rows), len(strips) - 1
    result = np.empty((len(band) + -len(band) % BLOCK[0], rows), np.float32)
    for s in range(len(result)):
        at = max(min(s, 2 * last - s), 0)
        top, bottom = margins[0, at], strips.shape[1] - margins[1, at]
        for z in range(rows):
            result[s, z] = band[at, z] if top <= first[at] + (z + 0.5) * step <= bottom else np.nan
    normalise(result)
    return result


@kernel
def _boundaries(packed: np.ndarray, shown: np.ndarray, surface: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    count = len(shown)
    rows, confidence = np.full((8, count), np.nan), np.zeros((8, count))
    low, high = np.empty(count), np.empty(count)
    inner = log_softmax(unpacked(packed, variable(_INL_OPL))[:count])
    for k in _ORDER:
        scores = inner if k == _INL_OPL else log_softmax(unpacked(packed, k)[:count])
        for s in range(count):
            low[s], high[s] = 0, scores.shape[1] - 1
            for other in range(8):
                if not np.isnan(rows[other, s]):
                    low[s] = max(low[s], rows[other, s] * (other < k))
                    high[s] = min(high[s], rows[other, s]) if other > k else high[s]
        found = follow(scores, low, high, _WITHIN, _HELD[k])
        for s in range(count if k < _INL_OPL else 0):  # it is implied where the layers under it are there, however dim
            implied = max(found[1, s], 1 - np.exp(inner[s, -1]))
            if k == 0 and implied > _POSSIBLE:  # once flattened, a surface alone looks like skin, so the finder decides
                implied = max(implied, surface[s])
            found[1, s], found[2, s] = implied, min(found[2, s] * implied / max(found[1, s], 1e-3), 1.0)
        there = stretches(found[1] * shown, variable(_SHORTEST))
        for s in range(count):
            if there[s]:
                rows[k, s], confidence[k, s] = found[0, s], found[2, s]
    return rows, confidence, (np.isnan(rows[0]) & ~np.isnan(rows[5])).mean()
