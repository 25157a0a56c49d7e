"""The first look, at the whole frame: is there a retina, which way up, how large, and along which curve?"""

import math
from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.kernels.paths import smooth
from octstream.segment.curves import follow, log_softmax, stretches
from octstream.segment.networks import run, unpacked
from octstream.segment.sampling import BAND_UM, CELL, OVERVIEW_UM, SCALE_UNIT, USUAL_UM, overview

_LEAST_SHARE, _SURE = 0.08, 0.85  # of the frame's width that must show a retina, and with what chance
_UPRIGHT = 1.5  # how much more of it must be upside down to count so: what folds over an edge is upside down too
_FAINT = 0.3  # the least chance of a retina at which the tracer is still believed


class Place(NamedTuple):
    guide: np.ndarray  # for each strip, a row near Bruch's membrane
    step: float  # the rows in `BAND_UM`, toward the sclera: negative if that is at the top
    above: float  # how many steps the retina reaches from the guide, at its thickest
    shown: np.ndarray  # for each strip, false where there is surely none, or only a fold
    surface: np.ndarray  # for each strip, the chance that the ILM shows and Bruch's membrane does not


def find(strips: np.ndarray) -> Place | None:
    """`strips` are (strip, depth)."""
    image, first, step = overview(strips)
    guide, shown, surface, row_um, above_um = _read(run("finder", image), len(strips))
    if not row_um:
        return None
    return Place(first + step * guide, step * BAND_UM / row_um, above_um / BAND_UM, shown, surface)


@kernel
def _read(packed: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """`Place`'s three arrays; the signed µm in a row, or 0 if there is no retina; and its thickness in µm."""
    scores, scales = [log_softmax(unpacked(packed, curve)) for curve in range(4)], unpacked(packed, variable(4))
    columns, depth = len(scales), scales.shape[1] - 1
    shares, shown, surface = np.zeros(2), np.zeros(count, np.bool_), np.zeros(count)
    for curve in range(4):
        for s in range(columns):
            shares[curve // 2] += (1 - math.exp(scores[curve][s, depth])) / (2 * columns)
    flipped, guide = int(shares[1] > _UPRIGHT * shares[0]), np.zeros(count)
    way, low, high = 1 - 2 * flipped, np.zeros(columns), np.full(columns, float(depth))
    ilm, bruch = follow(scores[2 * flipped], low, high, 1.0, 0.0), follow(scores[2 * flipped + 1], low, high, 1.0, 0.0)
    has_ilm, has_bruch = stretches(ilm[1], variable(3)), stretches(bruch[1], variable(3))
    sure = (has_ilm & (ilm[1] > _SURE)) | (has_bruch & (bruch[1] > _SURE))
    if sure.sum() < _LEAST_SHARE * columns:
        return guide, shown, surface, 0.0, 0.0

    scale = seen = 0.0  # only its mean along the curves was trained
    for side in (ilm, bruch):
        for s in range(columns):
            cell = min(int(side[0, s]), depth - 1) // CELL[1] * CELL[1]
            scale, seen = scale + side[1, s] * scales[s, cell : cell + CELL[1]].mean(), seen + side[1, s]
    row_um = OVERVIEW_UM * math.exp(SCALE_UNIT * scale / seen)

    # Where only the ILM shows, the guide runs below it. Where nothing does, it goes straight on.
    rows, thickest, last = np.empty(columns), 0.7 * USUAL_UM, -1
    for s in range(columns):
        if not (has_bruch[s] or has_ilm[s]):
            continue
        rows[s] = bruch[0, s] if has_bruch[s] else ilm[0, s] + way * USUAL_UM / row_um
        for k in range(last + 1, s):
            rows[k] = rows[s] if last < 0 else rows[last] + (rows[s] - rows[last]) * (k - last) / (s - last)
        last = s
    for k in range(last + 1, columns):
        rows[k] = rows[last]
    rows = smooth(rows, 1.2)
    for s in range(columns):
        if has_ilm[s] and ilm[2, s] > 0.05:
            thickest = max(thickest, way * (rows[s] - ilm[0, s]) * row_um)
        elif has_bruch[s]:
            thickest = max(thickest, USUAL_UM)
    for s in range(count):
        place = (s + 0.5) * columns / count - 0.5
        left = min(max(int(place), 0), columns - 2)
        guide[s] = rows[left] + (place - left) * (rows[left + 1] - rows[left])
        surface[s] = ilm[1, s * columns // count] * (1 - bruch[1, s * columns // count])
        for near in range(max(left - 1, 0), min(left + 3, columns)):
            shown[s] |= max(ilm[1, near], bruch[1, near]) > _FAINT
    return guide, shown, surface, way * row_um, thickest
