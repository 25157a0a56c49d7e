"""The built-in segmenter: two small networks, trained on the phantom alone, give the costs of ordered best paths.

The finder looks at the whole frame, and the tracer at the retina, flattened and brought to one scale.
"""

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.simd import LANES, largest, load
from octstream.model.scan import FLUIDS
from octstream.segment.finder import find
from octstream.segment.networks import unpacked
from octstream.segment.protocol import Reduced, Segmentation
from octstream.segment.sampling import unsheared
from octstream.segment.tracer import Tracing, trace

_LEAST_SHARE = 0.02  # of the boundaries that must be found for any to be reported: a sixth of the ILM alone
_EDGE = 3  # rows of the band. A boundary so near the frame's edge is most often that edge itself
# The least log-odds of each fluid. An even chance would take in the walls between cysts, and swell their volume.
_LEAST_ODDS = 0.5, 0.0, 0.0


class BuiltIn:
    name = "built-in"

    def segment(self, frame: np.ndarray, reduced: Reduced) -> Segmentation:
        result = Segmentation.nothing(*frame.shape)
        if (place := find(_displayed(reduced.strips, reduced))) is None:
            return result
        strips = unsheared(reduced.strips, reduced.image, reduced.strip_width, place.guide)
        row_bin, strip_width = reduced.binning[0], reduced.strip_width * reduced.binning[1]
        margins = np.zeros((2, len(strips)))
        if reduced.hidden is not None:
            margins = _padding(reduced.hidden, len(strips), strip_width) / row_bin
        tracing = trace(_displayed(strips, reduced), place, margins)
        _enlarge(tracing, row_bin, strip_width, result.boundaries, result.confidence, result.fluid)
        return result


def _displayed(strips: np.ndarray, reduced: Reduced) -> np.ndarray:
    """The fourth root of linear intensity, since the logarithm of a zeroed background would dwarf the tissue."""
    return np.exp(strips * np.float32(0.25)) if reduced.linear else np.ascontiguousarray(strips)


@kernel
def _padding(hidden: np.ndarray, count: int, width: int) -> np.ndarray:
    """The rows of it at the top and at the bottom of each strip's middle A-scan, unless that is all padding."""
    depth, margins = len(hidden), np.zeros((2, count))
    for s in range(count):
        x, top, bottom = min(s * width + width // 2, hidden.shape[1] - 1), 0, 0
        while top < depth and hidden[top, x]:
            top += 1
        while top < depth and hidden[depth - 1 - bottom, x]:
            bottom += 1
        margins[0, s], margins[1, s] = top % depth, bottom
    return margins


@kernel
def _enlarge(
    tracing: Tracing, row_bin: int, strip_width: int, boundaries: np.ndarray, confidence: np.ndarray, fluid: np.ndarray
) -> None:
    """Fill in the outputs at the frame's size, unless too little was found."""
    if tracing.confidence.mean() >= _LEAST_SHARE:
        first, step, rows = tracing.first * row_bin, tracing.step * row_bin, tracing.rows
        across = _places(len(first), strip_width, fluid.shape[1])
        edges = _EDGE * abs(step), len(fluid) - _EDGE * abs(step)
        _widen(first + step * rows, tracing.confidence, across, edges, boundaries, confidence)
        for kind in range(1, len(FLUIDS)):
            _fill(unpacked(tracing.packed, 7 + kind), kind, rows, first, step, across, fluid)


@kernel
def _places(count: int, step: int, width: int) -> np.ndarray:
    """Where each A-scan lies among the centres of `count` strips of `step`, the last of which ends with the frame."""
    places, before_last = np.empty(width), (count - 1.5) * step
    for x in range(width):
        beyond = (x + 0.5 - before_last) / max(width - step / 2 - before_last, 1.0)
        places[x] = count - 2 + min(beyond, 1.5) if beyond > 0 else (x + 0.5) / step - 0.5
    return places


@inline
def _between(place: float, count: int) -> tuple[int, float]:
    left = min(max(int(place), 0), count - 2)
    return left, place - left


@kernel
def _widen(
    rows: np.ndarray,
    sure: np.ndarray,
    places: np.ndarray,
    edges: tuple[float, float],
    boundaries: np.ndarray,
    confidence: np.ndarray,
) -> None:
    """From strips to A-scans. A boundary is drawn only between two strips that both have it, so that none cross."""
    for x in range(len(places)):
        left, share = _between(places[x], rows.shape[1])
        inside, onward = min(max(share, 0.0), 1.0), 0.0
        for k in range(8):  # past the first and last centres, all go on at the slope of the deepest
            if not np.isnan(rows[k, left + 1] - rows[k, left]):
                onward = (share - inside) * (rows[k, left + 1] - rows[k, left])
        for k in range(8):
            row = rows[k, left] * (1 - inside) + rows[k, left + 1] * inside + onward
            if not np.isnan(row):
                boundaries[k, x] = -np.inf if row < edges[0] else np.inf if row > edges[1] else row
                confidence[k, x] = min(sure[k, left] * (1 - inside) + sure[k, left + 1] * inside, 1.0)


@kernel
def _fill(
    odds: np.ndarray, kind: int, rows: np.ndarray, first: np.ndarray, step: float, places: np.ndarray, fluid: np.ndarray
) -> None:
    """Label the pixels at which a kind of fluid is likely enough, where a layer can be seen."""
    count, depth, least = len(first), odds.shape[1] - 1, _LEAST_ODDS[kind - 1]
    tops, bottoms = np.full(count, depth), np.zeros(count, np.int64)
    for s in range(count):
        if not (np.isnan(rows[2, s]) and np.isnan(rows[7, s])):
            for z in range(0, depth, LANES):
                if largest(load(odds, (s, z))) > least:
                    tops[s], bottoms[s] = min(tops[s], z), z + LANES
    for x in range(len(places) if bottoms.any() else 0):
        left, share = _between(min(max(places[x], 0.0), count - 1.0), count)
        top, bottom = min(tops[left], tops[left + 1]) - 1, max(bottoms[left], bottoms[left + 1]) + 1
        if bottom - top < 2:
            continue
        origin = first[left] + share * (first[left + 1] - first[left])
        ends = origin + step * top, origin + step * bottom
        for row in range(max(int(min(ends)), 0), min(int(max(ends)) + 1, len(fluid))):
            z, down = _between(min(max((row + 0.5 - origin) / step - 0.5, 0.0), depth - 1.0), depth)
            upper = odds[left, z] + share * (odds[left + 1, z] - odds[left, z])
            lower = odds[left, z + 1] + share * (odds[left + 1, z + 1] - odds[left, z + 1])
            if upper + down * (lower - upper) > least:
                fluid[row, x] = kind
