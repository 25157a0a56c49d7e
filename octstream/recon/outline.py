"""The first step of segmentation: is there a retina, which way up, how large, and where are its two strongest lines?"""

import operator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from octstream.recon import taps
from octstream.recon.jit import inline, kernel
from octstream.recon.paths import best_path, smooth
from octstream.recon.plane import blur, plane
from octstream.recon.simd import LANES, higher, if_less, load, lower, peek, poke, ramp, store

THICKNESS = 62  # units from the ILM to the middle of the outer band, at the median
UNIT_UM = 4.5

_PAD = 12  # rows of vitreous around the coarse image
_ABOVE = taps.mean(-26, -6)
_BAND = taps.mixed((1.3, taps.gaussian(2.0)), (-0.5, taps.mean(-10, -6)))
_EDGE = taps.edge(0.9)
_STEP = taps.mixed((1.0, taps.mean(1, 6)), (-1.0, taps.mean(-5, -1)))
_ILM_PLACE = 20  # in a profile
_FIT = 0.1


@dataclass(frozen=True)
class Outline:
    """Rows are those of the upright image."""

    ilm: np.ndarray
    band: np.ndarray  # the middle of the bright band from IS/OS to Bruch's membrane
    has_ilm: np.ndarray
    has_band: np.ndarray
    unit: float  # rows
    flipped: bool
    fit: float  # how much like a retina this is, as a share of the outer band's brightness


def find_outline(image: np.ndarray, brightness: np.ndarray, unit: float, sigma: float) -> Outline | None:
    """`image` is a (strip, depth) plane with the background near 0 and the peak near 1, and noise of `sigma`.

    `brightness` is what each strip was divided by to make it so.
    """
    step = max(1, min(round(2 * unit), image.shape[1] // 8))
    best = _outline(image, brightness, step, sigma, flipped=False)
    if best.fit < 2 * _FIT:
        other = _outline(image, brightness, step, sigma, flipped=True)
        best = other if other.fit > best.fit else best
    return best if best.fit > _FIT else None


def _outline(image: np.ndarray, brightness: np.ndarray, step: int, sigma: float, flipped: bool) -> Outline:
    """Works on a coarse image of about two units to a row."""
    count, depth = len(image), image.shape[1] // step
    coarse = plane((count, depth + 2 * _PAD), "coarse")
    _coarsen(image, step, flipped, coarse)
    coarse = blur(coarse, 0.7, 0, "soft")
    top, bottom = np.full(count, _PAD - 2.0), np.full(count, depth + _PAD + 1.0)

    # The outer band is bright, lies under the dark ONL, and unlike the NFL has tissue above it.
    above, gain = blur(coarse, 0, _ABOVE, "above"), blur(coarse, 0, _BAND, "gain")
    gain += 2.5 * np.minimum(above, 0.2)
    band, _ = best_path(gain, top, bottom, 0.035, 8)
    vitreous = _vitreous(coarse, band)
    peaks, standing, cover = _about_band(coarse, band, vitreous)
    has_band = (smooth(standing, taps.gaussian(1.0)) > max(0.12, sigma)) & (band > _PAD + 2) & (band < depth + _PAD - 3)
    has_band = _true_band(has_band, band, smooth(peaks * brightness, taps.gaussian(1.0)), cover)

    # The ILM is the first edge with tissue below it. It may dip below the band's level only where there is no band.
    np.maximum(coarse, np.float32(vitreous), out=coarse)  # the edge of anything darker, such as padding, is no ILM
    gain = blur(coarse, 0, _STEP, "gain")
    _ilm_gain(blur(coarse, 0, _EDGE, "edge"), above, band, vitreous, gain)
    ilm, strength = best_path(gain, top, np.where(has_band, band - 6, bottom), 0.01, 8)
    has_ilm = _without_specks(has_band | (smooth(strength, taps.gaussian(1.0)) > 0.2)) & (ilm < depth + _PAD - 2)

    thickness, fit = 0.0, -1.0
    if has_band.sum() >= max(4, count // 8):
        thickness = _middle((band - ilm)[has_band])
        fit = _fit(_profile(coarse, ilm, band, has_band), vitreous)
    ilm, band = ((rows - _PAD + 0.5) * step - 0.5 for rows in (ilm, band))
    return Outline(ilm, band, has_ilm, has_band, max(thickness * step / THICKNESS, 0.2), flipped, fit)


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


def _fit(profile: np.ndarray, vitreous: float) -> float:
    """The weakest of the things that hold of a retina's median A-scan, diseased or not."""
    levels = profile.tolist()
    ilm, at = _ILM_PLACE, _ILM_PLACE + 10
    inner, onl, band = sum(levels[ilm + 1 : ilm + 6]) / 5, min(levels[ilm + 5 : at - 1]), levels[at]
    wide = [min(pair) for pair in pairwise(levels)]  # a scanner's fixed lines are thin, and do not count
    deep = wide[at + 3 :]
    return min(
        2 * (inner - vitreous),  # the inner retina is tissue,
        0.08 + band - inner,  # no brighter than the outer band,
        0.08 + band - max(levels[at + 3 : at + 6]),  # and neither is the choroid;
        0.08 + max(levels[ilm + 1 : ilm + 6]) - onl,  # the ONL is darker than the inner retina,
        band - onl - 0.2,  # and far darker than the band;
        0.75 - sum(max(a - b, 0) for a, b in pairwise(levels[ilm:at])) / 2,  # its layers are not slabs with gaps;
        0.35 - (max(wide[: ilm - 2]) - vitreous),  # the vitreous is empty;
        0.35 - max(map(operator.sub, deep, accumulate(deep, min))),  # and below the choroid the signal only fades.
    )


@kernel
def _coarsen(image: np.ndarray, step: int, flipped: bool, coarse: np.ndarray) -> None:
    last, depth = image.shape[1] - 1, coarse.shape[1] - 2 * _PAD
    for s in range(len(image)):
        store(coarse, (s, 0), 0)
        for z in range(depth):
            value = np.float32(0)
            for k in range(z * step, (z + 1) * step):
                value += peek(image, (s, last - k if flipped else k))
            poke(coarse, (s, _PAD + z), value / step)
        store(coarse, (s, _PAD + depth), 0)


@kernel
def _vitreous(coarse: np.ndarray, band: np.ndarray) -> float:
    """The level of the darkest sixth of what lies above the band. It is above the floor where that falls with depth."""
    counts = np.zeros(21, np.int64)
    for s in range(len(band)):
        for k in range(max(int(band[s]) - 60, _PAD), int(band[s]) - 3, 3):
            counts[int(min(max(_three(coarse, s, k) * 100, 0), 20))] += 1
    wanted, hundredths = counts.sum() // 6, 0
    while hundredths < 20 and counts[hundredths] < wanted:
        wanted -= counts[hundredths]
        hundredths += 1
    return hundredths / 100


@inline
def _three(coarse: np.ndarray, s: int, z: int) -> float:
    return (peek(coarse, (s, z)) + peek(coarse, (s, z + 1)) + peek(coarse, (s, z + 2))) / 3


@kernel
def _about_band(coarse: np.ndarray, band: np.ndarray, vitreous: float) -> np.ndarray:
    """For each strip: the band's peak, its height over both its sides, and how clearly an inner retina covers it.

    The last is above 1 where there is a dark ONL with something brighter on it, and tissue where the IPL should be.
    """
    facts, bottom = np.empty((3, len(band))), coarse.shape[1] - _PAD - 3
    for s in range(len(band)):
        z = int(band[s] + 0.5)
        peak, over, under, valley, rise, inner = -np.inf, np.inf, np.inf, np.inf, 0.0, 0.0
        for k in range(z - 2, z + 3):
            peak = max(peak, peek(coarse, (s, k)))
        for k in range(4, 16, 3):
            over = min(over, _three(coarse, s, max(z - min(k, 10) - 2, _PAD)))
            under = min(under, _three(coarse, s, min(z + k, bottom)))
        for k in range(z - 5, max(z - 40, _PAD - 1), -1):
            valley = min(valley, _three(coarse, s, k))
            rise = max(rise, _three(coarse, s, k) - valley)
        for k in range(z - 29, z - 12):
            inner += peek(coarse, (s, max(k, 0))) / 17
        facts[0, s], facts[1, s], facts[2, s] = (
            peak,
            peak - max(over, under),
            min(rise / 0.09, (inner - vitreous) / 0.05, 2),
        )
    return facts


def _true_band(found: np.ndarray, band: np.ndarray, peaks: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Where the outer band ends, in the nerve head or at the frame's edge, the path goes on along something else.

    That is dimmer, and has no inner retina on it. The fovea has none either, but is bright, and joined to what has.
    """
    steps = np.diff(band)
    joined = found[1:] & found[:-1] & (abs(steps - _middle(steps)) < 3)
    if joined.all() and peaks.min() > 0.75 * peaks.max():
        return found
    peaks = peaks / max(np.sort(peaks * found)[len(found) * 7 // 8], 1e-30)
    found = found & ((smooth(cover, taps.gaussian(1.0)) > 1) | (peaks > 0.7))
    joined &= found[1:] & found[:-1]
    for stretch in np.split(np.arange(len(found)), np.flatnonzero(~joined) + 1):
        if peaks[stretch].mean() < 0.85 and len(stretch) < len(found) / 2:
            faint = len(stretch) < len(found) / 6 and peaks[stretch].mean() < 0.5
            found[stretch] &= not faint and cover[stretch].mean() > 1.3
    return _without_specks(found)


@kernel
def _ilm_gain(edge: np.ndarray, above: np.ndarray, band: np.ndarray, vitreous: float, step: np.ndarray) -> None:
    """Strength is capped, or IS/OS would win at the fovea, where the ILM is faint."""
    for s in range(len(step)):
        for z in range(0, step.shape[1], LANES):
            sharp = load(edge, (s, z))
            gain = lower(load(step, (s, z)), 0.12) + lower(sharp, 0.2) + 0.15 * sharp
            swollen = lower(higher(band[s] - 0.65 * THICKNESS - z - ramp(), 0) * 0.01, 0.1)  # it takes a clear edge
            gain -= swollen + 0.8 * higher(load(above, (s, z)) - (vitreous + 0.03), 0)
            if band[s] - _PAD < 0.42 * THICKNESS:  # there is hardly room for it in the frame
                gain = if_less(ramp() + z, _PAD - 1, 0.22, if_less(ramp() + z, band[s] - 12, gain, gain - 0.3))
            store(step, (s, z), gain)


def _profile(coarse: np.ndarray, ilm: np.ndarray, band: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The median A-scan in steps of a tenth of the retina's thickness, from far above the ILM to far below."""
    strips = np.flatnonzero(chosen)[::3]
    shares = np.arange(-_ILM_PLACE, 36)[:, None] / 10
    rows = np.rint(ilm[strips] + shares * (band - ilm)[strips]).astype(int)
    return np.sort(coarse[strips, rows.clip(0, coarse.shape[1] - 1)], axis=1)[:, len(strips) // 2]


@kernel
def _without_specks(found: np.ndarray) -> np.ndarray:
    """Bridge gaps as narrow as a vessel's shadow, then drop islands as small."""
    found = found.copy()
    for wanted in (False, True):
        start = 0
        for s in range(1, len(found) + 1):
            if s == len(found) or found[s] != found[start]:
                if found[start] == wanted and s - start <= (4 if start > 0 and s < len(found) else 1):
                    found[start:s] = not wanted
                start = s
    return found
