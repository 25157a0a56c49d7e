"""The eight boundaries, given the outline: each is the best path through the band that earlier ones leave.

Distances are in units that scale with the retina's own thickness, about 4.5 µm whatever the scanner's sampling. The
image is an upright (strip, depth) plane, 0 in the background and about 1 in the outer band.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from octstream.kernels import taps
from octstream.kernels.jit import kernel, variable
from octstream.kernels.paths import smooth, trace
from octstream.segment.outline import THICKNESS, Outline

ILM, NFL_GCL, IPL_INL, INL_OPL, OPL_ONL, IS_OS, OS_RPE, BRUCH = range(8)
NEAR = 2.0  # how far the second look may move a boundary


@dataclass(frozen=True)
class Appearance:
    """What a boundary looks like."""

    polarity: int  # 1 where the image gets brighter going down
    sharpness: float  # σ of the edge filter, in units
    across: float  # σ of the smoothing along the boundary, in strips
    stiffness: float  # cost of a step of one unit between strips
    pull: float = 0  # cost of lying one unit from where it is expected
    cap: float = 2  # more gain than this earns little, so that a stronger edge nearby does not draw it
    sides: tuple[tuple[float, float, float], ...] = ()  # (weight, from, to): gain from the mean brightness there


_LOOKS = (
    Appearance(1, 0.8, 0.8, 0.03),
    Appearance(-1, 0.9, 1.3, 0.04, pull=0.0003),
    Appearance(-1, 1.5, 2.0, 0.02, pull=0.0015, cap=0.2),
    Appearance(1, 1.8, 2.5, 0.04, pull=0.004, cap=0.2),
    Appearance(-1, 1.9, 2.0, 0.02, pull=0.0006, cap=0.3, sides=((-0.6, 1, 10), (0.3, -4, -1))),
    Appearance(1, 0.9, 0.9, 0.02, sides=((-0.5, -10, -3),)),
    Appearance(1, 1.0, 2.0, 0.08, pull=0.012),
    Appearance(-1, 1.4, 1.8, 0.1, sides=((0.3, -6, -1),)),
)
_SECOND_LOOKS = tuple(replace(look, sides=(), pull=0.06 if k else 0.001) for k, look in enumerate(_LOOKS))

Tables = tuple[np.ndarray, np.ndarray, np.ndarray]  # for each boundary: both its filters, their lengths, and its costs


@lru_cache(maxsize=512)
def _tables(second: bool, unit: float, blurring: float) -> Tables:
    filters, lengths, costs = np.zeros((8, 2, 96), np.float32), np.zeros((8, 2), np.int64), np.zeros((8, 4))
    for k, look in enumerate(_SECOND_LOOKS if second else _LOOKS):
        sides = [(weight, taps.mean(first * unit, last * unit)) for weight, first, last in look.sides]
        down = taps.mixed((look.polarity, taps.edge(look.sharpness * unit)), *sides)
        for axis, each in enumerate((taps.gaussian(look.across * blurring), down)):
            filters[k, axis, : len(each)], lengths[k, axis] = each, len(each)
        costs[k] = look.cap, look.pull / unit**2, look.stiffness / unit**2, 3 * unit + 1
    return filters, lengths, costs


def first_look(image: np.ndarray, outline: Outline, sigma: float) -> np.ndarray:
    """(8, strip) rows, in order. A noisier image, of `sigma`, is smoothed further along the layers."""
    tables = _tables(False, round(outline.unit, 1), round(min(max(12 * sigma, 0.8), 2.5), 1))
    return _first_look(image, outline.ilm, outline.band, outline.has_band, outline.unit, tables)


def second_look(image: np.ndarray, rows: np.ndarray, unit: float) -> np.ndarray:
    """Each of the boundaries moved to the best path close by, in a cleaner image. They may cross."""
    return _second_look(image, rows, NEAR * unit, _tables(True, round(unit, 1), 0.8))


@kernel
def _find(
    image: np.ndarray,
    tables: Tables,
    k: int,
    guide: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    expected: np.ndarray,
) -> np.ndarray:
    filters, lengths, costs = tables[0][k], tables[1][k], tables[2][k]
    return trace(image, guide, low, high, expected, filters[0, : lengths[0]], filters[1, : lengths[1]], costs)


@kernel
def _first_look(
    image: np.ndarray, top: np.ndarray, middle: np.ndarray, has_band: np.ndarray, u: float, tables: Tables
) -> np.ndarray:
    count = len(top)
    band, low, high, expected = np.empty(count), np.empty(count), np.empty(count), np.empty(count)

    guide = smooth(top, 1.0)
    for s in range(count):
        low[s], high[s] = guide[s] - 4 * u, guide[s] + 3 * u
    ilm = _find(image, tables, variable(ILM), guide, low, high, guide)
    for s in range(count):
        if top[s] < u:  # above the frame the ILM is not reported, but the layers below it are placed by it
            ilm[s] = min(middle[s] - 0.9 * THICKNESS * u, -1)
        band[s] = middle[s] if has_band[s] else max(middle[s], ilm[s] + 20 * u)

    guide = smooth(band, 2.0)
    for s in range(count):
        low[s], high[s] = max(guide[s] - 22 * u, ilm[s] + 2 * u), guide[s] + u
    is_os = _find(image, tables, variable(IS_OS), guide, low, high, guide)

    guide = smooth(band, 6.0)  # Bruch's membrane runs on under drusen
    for s in range(count):
        low[s], high[s] = is_os[s] + 7 * u, is_os[s] + 50 * u
    bruch = _find(image, tables, variable(BRUCH), guide, low, high, guide)

    guide, upper, lower = smooth(is_os, 1.5), smooth(is_os, 3.0), smooth(bruch, 3.0)
    for s in range(count):
        low[s], high[s] = is_os[s] + 3 * u, min(bruch[s] - 2.5 * u, is_os[s] + 14 * u)
        expected[s] = guide[s] + 0.42 * min(lower[s] - upper[s], 20 * u)
    os_rpe = _find(image, tables, variable(OS_RPE), guide, low, high, expected)

    # The inner layers follow the ILM into the pit and thin to nothing there, as the ONL thickens.
    surface, base, rims = smooth(ilm, 1.5), smooth(is_os, 4.0), np.empty(count)
    left = right = -np.inf
    for s in range(count):
        rims[s] = left = max(left, base[s] - surface[s])
    for s in range(count - 1, -1, -1):
        height = base[s] - surface[s]
        right = max(right, height)
        rim = min(rims[s], right)  # the lower of the highest points on either side
        onl = 0.39 * min(rim, 60 * u) + 0.45 * min(max(0.9 * rim - height, 0), 0.35 * rim)
        above = max(height - onl, 0.12 * height)
        above = min(above, 34 * u + 0.15 * above)  # what swells a retina far beyond that is fluid below these layers
        guide[s], low[s], high[s] = surface[s] + above, ilm[s] + u, is_os[s] - 6 * u
    inner = [_find(image, tables, variable(OPL_ONL), guide, low, high, guide)]

    # The OPL and then the INL: so many units thick, or that share of the room that is left.
    for k, usual, share in ((INL_OPL, 6.0, 0.22), (IPL_INL, 7.5, 0.33)):
        below = inner[-1]
        guide = smooth(below, 2.5)
        for s in range(count):
            guide[s] = max(guide[s], surface[s])
            thickness = min(share * (guide[s] - surface[s]), usual * u)
            low[s], high[s] = max(ilm[s], below[s] - 2.5 * usual * u), below[s] - 0.35 * thickness
            expected[s] = guide[s] - thickness
        inner.append(_find(image, tables, variable(k), guide, low, high, expected))

    base = smooth(inner[2], 2.0)
    for s in range(count):
        spare = 0.3 * max(base[s] - surface[s], 0)
        low[s], high[s], expected[s] = ilm[s] + min(spare, 1.5 * u), inner[2][s] - spare, surface[s] + 2 * u
    nfl_gcl = _find(image, tables, variable(NFL_GCL), smooth(ilm, 1.0), low, high, expected)

    rows = np.empty((8, count))
    for k, curve in enumerate((ilm, nfl_gcl, inner[2], inner[1], inner[0], is_os, os_rpe, bruch)):
        for s in range(count):
            rows[k, s] = max(curve[s], rows[k - 1, s]) if k else curve[s]
    return rows


@kernel
def _second_look(image: np.ndarray, old: np.ndarray, reach: float, tables: Tables) -> np.ndarray:
    count = old.shape[1]
    rows, low, high = np.empty((8, count)), np.empty(count), np.empty(count)
    for k in range(8):
        for s in range(count):
            low[s], high[s] = old[k, s] - reach, old[k, s] + reach
            if k == ILM:  # the first look saw the highest ILM in the window
                high[s] = min(old[k, s] + 4 * reach, old[IS_OS, s] - 2 * reach)
            elif k < BRUCH:
                high[s] = min(high[s], old[k + 1, s])
        curve = _find(image, tables, variable(k), smooth(old[k], 1.0), low, high, old[k])
        for s in range(count):
            rows[k, s] = curve[s]
    return rows
