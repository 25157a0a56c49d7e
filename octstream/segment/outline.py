"""The first step of segmentation: is there a retina, which way up, how large, and where are its two strongest lines?

It works on a coarse image of about two units to a row.
"""

import operator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from octstream.kernels import taps
from octstream.kernels.jit import bare, kernel
from octstream.kernels.paths import best_path, quantile, smooth
from octstream.kernels.plane import blurred, sheet
from octstream.kernels.simd import LANES, higher, if_less, load, lower, peek, poke, ramp, store

THICKNESS = 62  # units from the ILM to the middle of the outer band, at the median
UNIT_UM = 4.5

_PAD = 12  # rows of vitreous around the coarse image
_NONE, _SOFT = taps.gaussian(0.0), taps.gaussian(0.7)
_ABOVE = taps.mean(-26, -6)
_BAND = taps.mixed((1.3, taps.gaussian(2.0)), (-0.5, taps.mean(-10, -6)))
_EDGE = taps.edge(0.9)
_STEP = taps.mixed((1.0, taps.mean(1, 6)), (-1.0, taps.mean(-5, -1)))
_ILM_PLACE, _PLACES = 20, 56  # in a profile
_FIT = 0.1


@dataclass(frozen=True)
class Outline:
    """Rows are those of the upright image."""

    ilm: np.ndarray
    band: np.ndarray  # the middle of the bright band from IS/OS to Bruch's membrane
    has_ilm: np.ndarray
    has_band: np.ndarray
    unit: float  # rows
    vitreous: float  # its brightness
    flipped: bool
    fit: float  # how much like a retina this is, as a share of the outer band's brightness


def find_outline(image: np.ndarray, gains: np.ndarray, unit: float, sigma: float) -> Outline | None:
    """`image` is a (strip, depth) plane with noise of `sigma`, which `gains` have brought to a peak near 1."""
    step = max(1, min(round(2 * unit), image.shape[1] // 8))

    def attempt(flipped: bool) -> Outline:
        coarse = _coarsen(image, step, flipped)
        band, has_band, above, vitreous = _find_band(coarse, gains, max(0.12, sigma))
        ilm, has_ilm = _find_ilm(coarse, above, band, has_band, vitreous)
        thickness, profile = _profile(coarse, ilm, band, has_band)
        fit = _fit(profile.tolist(), vitreous) if thickness else -1.0
        ilm, band = ((rows - _PAD + 0.5) * step - 0.5 for rows in (ilm, band))
        return Outline(ilm, band, has_ilm, has_band, max(thickness * step / THICKNESS, 0.2), vitreous, flipped, fit)

    best = attempt(False)
    if best.fit < 2 * _FIT:
        best = max(best, attempt(True), key=lambda outline: outline.fit)
    return best if best.fit > _FIT else None


def _fit(levels: list[float], vitreous: float) -> float:
    """The weakest of the things that hold of a retina's median A-scan, diseased or not."""
    ilm, at = _ILM_PLACE, _ILM_PLACE + 10
    inner, onl, band = sum(levels[ilm + 1 : ilm + 6]) / 5, min(levels[ilm + 5 : at - 1]), levels[at]
    wide = list(map(min, levels, levels[1:]))  # a scanner's fixed lines are thin, and do not count
    deep = wide[at + 3 :]
    return min(
        2 * (inner - vitreous),  # the inner retina is tissue,
        0.08 + band - inner,  # no brighter than the outer band,
        0.08 + band - max(levels[at + 3 : at + 6]),  # and neither is the choroid;
        0.08 + max(levels[ilm + 1 : ilm + 6]) - onl,  # the ONL is darker than the inner retina,
        band - onl - 0.2,  # and far darker than the band;
        0.75 - sum(max(a - b, 0) for a, b in pairwise(levels[ilm:at])) / max(2 * band, 0.5),  # it has no wide gaps;
        0.35 - (max(wide[: ilm - 2]) - vitreous),  # the vitreous is empty;
        0.35 - max(map(operator.sub, deep, accumulate(deep, min))),  # and below the choroid the signal only fades.
    )


@kernel
def _coarsen(image: np.ndarray, step: int, flipped: bool) -> np.ndarray:
    last, depth = image.shape[1] - 1, image.shape[1] // step
    coarse = sheet(len(image), depth + 2 * _PAD)
    for s in range(len(image)):
        store(coarse, (s, 0), 0)
        for z in range(depth):
            value = np.float32(0)
            for k in range(z * step, (z + 1) * step):
                value += peek(image, (s, last - k if flipped else k))
            poke(coarse, (s, _PAD + z), value / step)
        store(coarse, (s, _PAD + depth), 0)
    return blurred(coarse, _SOFT, _NONE, 0)


@kernel
def _find_band(coarse: np.ndarray, gains: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The outer band, where it stands out by `least`, the tissue above each pixel, and the vitreous's level.

    The band is bright, lies under the dark ONL, and unlike the NFL has tissue above it.
    """
    count, bottom = len(coarse), coarse.shape[1] - _PAD
    above, gain = blurred(coarse, _NONE, _ABOVE, 0), blurred(coarse, _NONE, _BAND, 0)
    for s in range(count):
        for z in range(0, coarse.shape[1], LANES):
            store(gain, (s, z), load(gain, (s, z)) + 2.5 * lower(load(above, (s, z)), 0.2))
    band = best_path(gain, np.full(count, _PAD - 2.0), np.full(count, bottom + 1.0), 0.035, 8.0)[0]
    vitreous = _vitreous(coarse, band)
    peaks, standing, cover = _about_band(coarse, band, vitreous)
    standing, found = smooth(standing, 1.0), np.empty(count, np.bool_)
    for s in range(count):
        found[s] = standing[s] > least and _PAD + 2 < band[s] < bottom - 3
        peaks[s] /= gains[s]
    _keep_true_band(found, band, smooth(peaks, 1.0), cover)
    return band, found, above, vitreous


@kernel
def _vitreous(coarse: np.ndarray, band: np.ndarray) -> float:
    """The level of the darkest sixth of what lies above the band. It is above the floor where that falls with depth."""
    counts, wanted = np.zeros(21), 0.0
    for s in range(len(band)):
        for k in range(max(int(band[s]) - 60, _PAD), int(band[s]) - 3, 3):
            counts[int(min(max(_three(coarse, s, k) * 100, 0), 20))] += 1
            wanted += 1 / 6
    hundredths = 0
    while hundredths < 20 and counts[hundredths] < wanted:
        wanted -= counts[hundredths]
        hundredths += 1
    return hundredths / 100


@bare
def _three(coarse: np.ndarray, s: int, z: int) -> float:
    return (peek(coarse, (s, z)) + peek(coarse, (s, z + 1)) + peek(coarse, (s, z + 2))) / 3


@kernel
def _about_band(coarse: np.ndarray, band: np.ndarray, vitreous: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each strip: the band's peak, its height over both its sides, and how clearly an inner retina covers it.

    The last is above 1 where there is a dark ONL with something brighter on it, and tissue further up.
    """
    peaks, standing, cover = np.empty(len(band)), np.empty(len(band)), np.empty(len(band))
    for s in range(len(band)):
        z = int(band[s] + 0.5)
        peak, over, under, valley, rise, inner = -np.inf, np.inf, np.inf, np.inf, 0.0, 0.0
        for k in range(z - 2, z + 3):
            peak = max(peak, peek(coarse, (s, k)))
        for k in range(4, 16, 3):
            over = min(over, _three(coarse, s, max(z - min(k, 10) - 2, _PAD)))
            under = min(under, _three(coarse, s, min(z + k, coarse.shape[1] - _PAD - 3)))
        for k in range(z - 5, max(z - 90, _PAD - 1), -1):
            level = _three(coarse, s, k)
            valley = min(valley, level)
            rise = max(rise, level - valley)
        for top in range(z - 29, z - 98, -17):  # where the IPL should be, or where fluid has lifted it to
            level = 0.0
            for k in range(max(top, 0), top + 17):
                level += peek(coarse, (s, k)) / 17
            inner = max(inner, level - 0.05 * (top < z - 29))
        peaks[s], standing[s], cover[s] = peak, peak - max(over, under), min(rise / 0.09, (inner - vitreous) / 0.05, 2)
    return peaks, standing, cover


@kernel
def _keep_true_band(found: np.ndarray, band: np.ndarray, peaks: np.ndarray, cover: np.ndarray) -> None:
    """Where the outer band ends, in the nerve head or at the frame's edge, the path goes on along something else.

    That is dimmer, and has no inner retina on it. The fovea has none either, but is bright, and joined to what has.
    """
    count = len(found)
    steps, shown, covered = np.empty(count - 1), np.empty(count), smooth(cover, 1.0)
    for s in range(count):
        steps[s - 1], shown[s] = band[s] - band[s - 1], peaks[s] * found[s]
    usual, bright = quantile(steps, 0.5), max(quantile(shown, 7 / 8), 1e-30)
    for s in range(count):
        found[s] &= covered[s] > 1 or peaks[s] > 0.7 * bright
    start, peak, covering = 0, 0.0, 0.0
    for s in range(count):
        length, peak, covering = s + 1 - start, peak + peaks[s] / bright, covering + cover[s]
        if s == count - 1 or not (found[s] and found[s + 1] and abs(steps[s] - usual) < 3):  # a stretch ends
            faint = length < count / 6 and peak < 0.5 * length
            if length < count / 2 and peak < 0.85 * length and (faint or covering <= 1.3 * length):
                found[start : s + 1] = False
            start, peak, covering = s + 1, 0.0, 0.0
    _remove_specks(found)


@kernel
def _remove_specks(found: np.ndarray) -> None:
    """Bridge gaps as narrow as a vessel's shadow, then drop islands as small."""
    for wanted in (False, True):
        start = 0
        for s in range(1, len(found) + 1):
            if s == len(found) or found[s] != found[start]:
                if found[start] == wanted and s - start <= (4 if start > 0 and s < len(found) else 1):
                    found[start:s] = not wanted
                start = s


@kernel
def _find_ilm(
    coarse: np.ndarray, above: np.ndarray, band: np.ndarray, has_band: np.ndarray, vitreous: float
) -> tuple[np.ndarray, np.ndarray]:
    """The first edge with tissue below it, and where it is clear. It dips below the band only where there is none."""
    count, bottom = len(coarse), coarse.shape[1] - _PAD
    for s in range(count):
        for z in range(0, coarse.shape[1], LANES):
            store(coarse, (s, z), higher(load(coarse, (s, z)), vitreous))  # the edge of anything darker is no ILM
    edges, gains, lowest = blurred(coarse, _NONE, _EDGE, 0), blurred(coarse, _NONE, _STEP, 0), np.empty(count)
    for s in range(count):
        lowest[s] = band[s] - 6 if has_band[s] else bottom + 1
        for z in range(0, coarse.shape[1], LANES):
            # Strength is capped, or IS/OS would win at the fovea, where the ILM is faint.
            sharp = load(edges, (s, z))
            gain = lower(load(gains, (s, z)), 0.12) + lower(sharp, 0.2) + 0.15 * sharp
            swollen = lower(higher(band[s] - 0.65 * THICKNESS - z - ramp(), 0) * 0.01, 0.1)  # it takes a clear edge
            gain -= swollen + 0.8 * higher(load(above, (s, z)) - (vitreous + 0.03), 0)
            if band[s] - _PAD < 0.42 * THICKNESS:  # there is hardly room for it in the frame
                gain = if_less(ramp() + z, _PAD - 1, 0.22, if_less(ramp() + z, band[s] - 12, gain, gain - 0.3))
            store(gains, (s, z), gain)
    ilm, strength = best_path(gains, np.full(count, _PAD - 2.0), lowest, 0.01, 8.0)
    strength, found = smooth(strength, 1.0), np.empty(count, np.bool_)
    for s in range(count):
        found[s] = has_band[s] or strength[s] > 0.2
    _remove_specks(found)
    for s in range(count):
        found[s] &= ilm[s] < bottom - 2
    return ilm, found


@kernel
def _profile(coarse: np.ndarray, ilm: np.ndarray, band: np.ndarray, chosen: np.ndarray) -> tuple[float, np.ndarray]:
    """The median thickness, or 0 if few strips are chosen, and the median A-scan in steps of a tenth of that."""
    thickness, strips, count = np.empty(len(ilm)), np.empty(len(ilm), np.int64), 0
    for s in range(len(ilm)):
        thickness[count], strips[count] = band[s] - ilm[s], s
        count += chosen[s]
    profile, levels = np.zeros(_PLACES), np.empty((count + 2) // 3)
    if count < max(4, len(ilm) // 8):
        return 0.0, profile
    for place in range(_PLACES):
        for n in range(len(levels)):
            row = np.rint(ilm[strips[3 * n]] + (place - _ILM_PLACE) / 10 * thickness[3 * n])
            levels[n] = peek(coarse, (strips[3 * n], min(max(int(row), 0), coarse.shape[1] - 1)))
        profile[place] = quantile(levels, 0.5)
    return quantile(thickness[:count], 0.5), profile
