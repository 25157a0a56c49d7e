"""Align one B-scan to another: a shift in depth for each column, and a verdict on whether they show the same tissue."""

import math
from dataclasses import dataclass, replace

import numpy as np

from octstream.recon.bscan import BScan
from octstream.recon.jit import kernel
from octstream.recon.paths import best_path, flatten, smooth
from octstream.recon.plane import blur, plane
from octstream.recon.simd import LANES, if_less, load, peek, ramp, splat, store, total
from octstream.recon.taps import gaussian, mixed

_REACH = LANES  # rows either way that a strip may move, beyond the shift of the whole B-scan
# Limits on how unlike two B-scans are. Slices up to 130 µm apart measure 0.03 to 0.3, and other eyes 0.4 or more.
_DOUBTFUL, _RELATED, _UNRELATED = 0.2, 0.28, 0.42
_SACCADE = 4  # strips
_SAME_NOISE = 1.3  # variances this close differ only by the error of measuring them
_BAND_PASS = mixed((1, gaussian(1.0)), (-1, gaussian(6.0)))


@dataclass(frozen=True)
class Landmarks:
    """What alignment needs of a B-scan. Made once, and used in every window that holds it."""

    layering: np.ndarray  # (strip, depth) plane, band-passed in depth
    spectrum: np.ndarray  # of `layering` in a few groups of strips


def landmarks(strips: np.ndarray) -> Landmarks:
    layering = blur(strips, 0.0, _BAND_PASS)
    some = layering[:: max(1, len(layering) // 8)]
    return Landmarks(layering, np.fft.rfft(some, -(-3 * strips.shape[1] // 256) * 128))


def depth_shifts(moving: Landmarks, fixed: Landmarks) -> np.ndarray:
    """For each strip, how many rows lower the tissue lies in `moving` than in `fixed`."""
    count, depth = fixed.layering.shape
    correlation = np.fft.irfft((moving.spectrum * fixed.spectrum.conj()).sum(axis=0))
    whole = int(np.argmax(np.concatenate([correlation[-(depth // 2) :], correlation[: depth // 2]]))) - depth // 2
    moved = flatten(moving.layering, np.full(count, float(whole - _REACH)), depth + 2 * _REACH, "moved")
    fit = plane((count, 2 * _REACH), "match")
    _correlate(fixed.layering, moved, fit)
    fit = blur(fit, 2.0, 0.0, "gain")
    fit *= np.float32(1 / max(float(fit.max(axis=1).mean()), 1e-30))
    path, _ = best_path(fit, np.zeros(count), np.full(count, 2.0 * _REACH), 0.15, 2)
    return smooth(path, gaussian(3.0)) + whole - _REACH


@kernel
def _correlate(fixed: np.ndarray, moved: np.ndarray, fit: np.ndarray) -> None:
    for s in range(fixed.shape[0]):
        a = b = c = d = splat(0)
        for z in range(0, fixed.shape[1] - 1, 2):
            a += peek(fixed, (s, z)) * load(moved, (s, z))
            b += peek(fixed, (s, z)) * load(moved, (s, z + LANES))
            c += peek(fixed, (s, z + 1)) * load(moved, (s, z + 1))
            d += peek(fixed, (s, z + 1)) * load(moved, (s, z + 1 + LANES))
        store(fit, (s, 0), a + c)
        store(fit, (s, LANES), b + d)


@dataclass(frozen=True)
class Match:
    """How a neighbouring B-scan relates to a slice."""

    shifts: np.ndarray  # for each strip
    difference: np.ndarray  # (strip, depth) plane: the aligned neighbour less the slice
    offset: float  # how much brighter its tissue is
    trust: float  # 1 for the same tissue, down to 0 for a blink, a saccade or a place too far away
    noise: float  # its variance, relative to the slice's: 1 unless one of them is an average of repeats

    @property
    def weight(self) -> float:
        return self.trust / self.noise


def match(moving: BScan, moving_marks: Landmarks, fixed: BScan, fixed_marks: Landmarks) -> Match:
    """Align a neighbour, and judge it by how much of the tissue's contrast is left in the difference."""
    noise, pixels = fixed.noise, 4 * fixed.strip_width
    tissue = noise.floor + max(0.2 * (noise.peak - noise.floor), 3 * noise.typical / math.sqrt(pixels))
    ratio = (moving.noise.typical / noise.typical) ** 2
    ratio = min(ratio * _SAME_NOISE, max(ratio / _SAME_NOISE, 1.0))

    def compare(theirs: slice, ours: slice) -> tuple[float, Match]:
        shifts = depth_shifts(
            replace(moving_marks, layering=moving_marks.layering[theirs]),
            replace(fixed_marks, layering=fixed_marks.layering[ours]),
        )
        difference = plane(fixed.strips[ours].shape)
        cells, offset, left, contrast = _subtract(moving.strips[theirs], fixed.strips[ours], shifts, tissue, difference)
        if cells < 0.01 * difference.size / 4:  # neither shows anything, so nothing says that they belong together
            return math.inf, Match(shifts, difference, 0.0, 0.0, ratio)
        left += 0.2 * offset**2 - (noise.typical**2 + moving.noise.typical**2) / pixels
        # The next slice lies nearly parallel. Another place's retina fits this one only if it is bent.
        unlike = left / max(contrast, 1e-30) + 5 * float(shifts.std()) / (4 * cells / len(shifts))
        trust = min(max((_UNRELATED - unlike) / (_UNRELATED - _RELATED), 0.0), 1.0)
        return unlike, Match(shifts, difference, offset, trust, ratio)

    unlike, found = compare(np.s_[:], np.s_[:])
    if _DOUBTFUL < unlike < _UNRELATED and len(fixed.strips) > 4 * _SACCADE:
        on, back = np.s_[_SACCADE:], np.s_[:-_SACCADE]
        if min(compare(on, back)[0], compare(back, on)[0]) < 0.85 * unlike:  # it fits better further along
            return replace(found, trust=0.0)
    return found


@kernel
def _subtract(
    moving: np.ndarray, fixed: np.ndarray, shifts: np.ndarray, tissue: float, difference: np.ndarray
) -> tuple[float, float, float, float]:
    """Fill `difference`. Returns statistics of the means of four rows, where the two together are tissue.

    They are the count (of cells, so a quarter of the rows), the difference's mean and variance, and `fixed`'s variance.
    """
    depth = fixed.shape[1]
    count = sum_d = sum_dd = sum_f = sum_ff = splat(0)
    for s in range(len(shifts)):
        shift = int(np.rint(shifts[s]))
        first, end = max(-shift, 0), min(depth - shift, depth)
        for z in range(0, depth, LANES):
            store(difference, (s, z), 0)
        for z in range(first, end, LANES):
            store(difference, (s, z), if_less(ramp() + z, end, load(moving, (s, z + shift)) - load(fixed, (s, z)), 0))
        for z in range(first, end - 3, LANES):
            d = f = splat(0)
            for k in range(4):
                d, f = d + load(difference, (s, z + k)) * 0.25, f + load(fixed, (s, z + k)) * 0.25
            inside = if_less(ramp() + z, end - 3, if_less(tissue, f + d * 0.5, 1, 0), 0)
            d, f = if_less(0, inside, d, 0), if_less(0, inside, f - tissue, 0)
            count, sum_d, sum_dd = count + inside, sum_d + d, sum_dd + d * d
            sum_f, sum_ff = sum_f + f, sum_ff + f * f
    n = max(float(total(count)), 1.0)
    mean_d, mean_f = total(sum_d) / n, total(sum_f) / n
    return n / 4, mean_d, total(sum_dd) / n - mean_d**2, total(sum_ff) / n - mean_f**2
