"""The first step of segmentation: is there a retina, which way up, how large, and where are its two strongest lines?"""

from dataclasses import dataclass

import numpy as np

from octstream.recon import taps
from octstream.recon.jit import kernel
from octstream.recon.paths import best_path, smooth
from octstream.recon.plane import blur, plane
from octstream.recon.simd import LANES, higher, load, lower, peek, poke, store

THICKNESS = 62  # units from the ILM to the middle of the outer band, at the median
UNIT_UM = 4.5

_PAD = 12  # rows of vitreous around the coarse image
_ABOVE = taps.mean(-26, -6)
_BAND = taps.mixed((1.3, taps.gaussian(2.0)), (-0.5, taps.mean(-10, -6)))
_EDGE = taps.edge(0.9)
_STEP = taps.mixed((1.0, taps.mean(1, 6)), (-1.0, taps.mean(-5, -1)))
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


def find_outline(image: np.ndarray, unit: float, sigma: float) -> Outline | None:
    """`image` is a (strip, depth) plane with the background near 0 and the peak near 1, and noise of `sigma`."""
    step = max(1, min(round(2 * unit), image.shape[1] // 8))
    best = _outline(image, step, sigma, flipped=False)
    if best.fit < 2 * _FIT:
        other = _outline(image, step, sigma, flipped=True)
        best = other if other.fit > best.fit else best
    return best if best.fit > _FIT else None


def _outline(image: np.ndarray, step: int, sigma: float, flipped: bool) -> Outline:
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
    standing, vitreous = _about_band(coarse, band, depth)
    has_band = _without_specks(smooth(standing, taps.gaussian(1.2)) > max(0.12, sigma))
    has_band &= (band > _PAD + 1) & (band < depth + _PAD - 2)

    # The ILM is the first edge with tissue below it. It may dip below the band's level only where there is no band.
    coarse[:, :_PAD] = vitreous
    gain = blur(coarse, 0, _STEP, "gain")
    _ilm_gain(blur(coarse, 0, _EDGE, "edge"), above, vitreous, gain)
    ilm, strength = best_path(gain, top, np.where(has_band, band - 4, bottom), 0.01, 8)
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
    before, inner, outer, band, choroid = profile[:8], profile[9:14], profile[13:17], profile[18], profile[21:]
    return float(
        min(
            2 * (inner.mean() - vitreous),  # the inner retina is tissue,
            0.08 + band - inner.mean(),  # no brighter than the outer band,
            0.08 + band - choroid.max(),  # and neither is the choroid;
            0.05 + inner.max() - outer.min(),  # the ONL is darker;
            0.45 - (before.max() - vitreous),  # and the vitreous is empty.
        )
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
def _about_band(coarse: np.ndarray, band: np.ndarray, depth: int) -> tuple[np.ndarray, float]:
    """How far the band stands above the darkest rows on both sides of it, and the brightness of the vitreous."""
    standing, counts = np.empty(len(band)), np.zeros(40, np.int64)
    for s in range(len(band)):
        z = int(band[s] + 0.5)
        peak, over, under = -np.inf, np.inf, np.inf
        for k in range(-2, 3):
            peak = max(peak, coarse[s, min(max(z + k, 0), coarse.shape[1] - 1)])
        for k in range(4, 16, 3):
            up, down = max(z - k - 2, _PAD), min(z + k, depth + _PAD - 3)
            over = min(over, (coarse[s, up] + coarse[s, up + 1] + coarse[s, up + 2]) / 3)
            under = min(under, (coarse[s, down] + coarse[s, down + 1] + coarse[s, down + 2]) / 3)
        # With the vitreous right above it, this is the surface of the nerve head or of a retina that leaves the frame.
        tissue = 0.0
        for k in range(5, 32):
            tissue += coarse[s, max(z - k, _PAD)] / 27
        standing[s] = min(peak - max(over, under), 4 * tissue)
        for k in range(max(z - 60, _PAD), z - 3, 3):
            level = (coarse[s, k] + coarse[s, k + 1] + coarse[s, k + 2]) / 3
            counts[int(min(max(level * 100, 0), 39))] += 1
    wanted, level = counts.sum() // 6, 0
    while level < 15 and counts[level] < wanted:
        wanted -= counts[level]
        level += 1
    return standing, level / 100


@kernel
def _ilm_gain(edge: np.ndarray, above: np.ndarray, vitreous: float, step: np.ndarray) -> None:
    """Strength is capped, or IS/OS would win at the fovea, where the ILM is faint."""
    for s in range(len(step)):
        for z in range(0, step.shape[1], LANES):
            sharp = load(edge, (s, z))
            gain = lower(load(step, (s, z)), 0.12) + lower(sharp, 0.2) + 0.15 * sharp
            store(step, (s, z), gain - 0.8 * higher(load(above, (s, z)) - vitreous, 0))


def _profile(coarse: np.ndarray, ilm: np.ndarray, band: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The median A-scan at 24 places: 8 in the vitreous, the ILM at 8, the band at 18, and the rest below."""
    (strips,) = np.nonzero(chosen)
    shares = np.concatenate([np.linspace(-1.4, -0.15, 8), np.linspace(0, 1.5, 16)])[:, None]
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
