"""Align one B-scan to another: a shift in depth for each column, and a verdict on whether they show the same tissue."""

import math
from dataclasses import dataclass, replace

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.kernels.paths import best_path, flatten, smooth
from octstream.kernels.plane import blur, blurred, sheet
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store, total
from octstream.kernels.taps import gaussian, mixed
from octstream.prepare.bscan import BScan

_REACH = LANES  # rows either way that a strip may move, beyond the shift of the whole B-scan
# Limits on how unlike two B-scans are. Slices up to 130 µm apart measure 0.03 to 0.3, and other eyes 0.4 or more.
_DOUBTFUL, _RELATED, _UNRELATED = 0.2, 0.28, 0.42
_SACCADE = 4  # strips
_SAME_NOISE = 1.3  # variances this close differ only by the error of measuring them
_ALONG, _NONE = gaussian(2.0), gaussian(0.0)
_BAND_PASS = mixed((1, gaussian(1.0)), (-1, gaussian(6.0)))


def landmarks(strips: np.ndarray) -> np.ndarray:
    """What alignment needs of a B-scan: its strips, band-passed in depth. Made once, and used in every window."""
    return blur(strips, 0.0, _BAND_PASS)


@kernel
def depth_shifts(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """For each strip of two B-scans' landmarks, how many rows lower the tissue lies in `moving` than in `fixed`."""
    count, depth = fixed.shape
    # First the shift of the whole, of up to half the depth, from a few strips.
    step, reach = max(1, count // 8), depth // 2
    some = flatten(moving[::step], np.full(-(-count // step), -float(reach)), 2 * depth + 2 * LANES)
    fit, whole, best = _correlate(fixed[::step], some, 2 * reach, 2 + depth // 1024), 0, -np.inf
    for shift in range(2 * reach):
        value = 0.0
        for s in range(len(fit)):
            value += peek(fit, (s, shift))
        if value > best:
            whole, best = shift - reach, value

    moved = flatten(moving, np.full(count, float(whole - _REACH)), depth + 2 * _REACH)
    fit, peak = blurred(_correlate(fixed, moved, variable(2 * _REACH), variable(1)), _ALONG, _NONE, 0), 1e-30
    for s in range(count):
        peak += max(largest(higher(load(fit, (s, 0)), load(fit, (s, LANES)))), 0) / count
    for s in range(count):
        for shift in range(0, 2 * _REACH, LANES):
            store(fit, (s, shift), load(fit, (s, shift)) * (1 / peak))
    shifts = smooth(best_path(fit, np.zeros(count), np.full(count, 2.0 * _REACH), 0.15, 2.0)[0], 3.0)
    for s in range(count):
        shifts[s] += whole - _REACH
    return shifts


@kernel
def _correlate(fixed: np.ndarray, moved: np.ndarray, shifts: int, step: int) -> np.ndarray:
    """The sum of `fixed[s, z] * moved[s, z + shift]` over every `step`-th z, for each strip s and each shift."""
    fit = sheet(len(fixed), shifts)
    for s in range(len(fixed)):
        for shift in range(0, shifts, 2 * LANES):
            a = b = c = d = splat(0)
            for z in range(0, fixed.shape[1] - step, 2 * step):
                upper, lower = peek(fixed, (s, z)), peek(fixed, (s, z + step))
                a += upper * load(moved, (s, shift + z))
                b += upper * load(moved, (s, shift + z + LANES))
                c += lower * load(moved, (s, shift + z + step))
                d += lower * load(moved, (s, shift + z + step + LANES))
            store(fit, (s, shift), a + c)
            store(fit, (s, shift + LANES), b + d)
    return fit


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


def match(moving: BScan, moving_marks: np.ndarray, fixed: BScan, fixed_marks: np.ndarray) -> Match:
    """Align a neighbour, and judge it by how much of the tissue's contrast is left in the difference."""
    noise, pixels = fixed.noise, 4 * fixed.strip_width
    tissue = noise.floor + max(0.2 * (noise.peak - noise.floor), 3 * noise.typical / math.sqrt(pixels))
    ratio = (moving.noise.typical / noise.typical) ** 2
    ratio = min(ratio * _SAME_NOISE, max(ratio / _SAME_NOISE, 1.0))

    def compare(theirs: slice, ours: slice) -> tuple[float, Match]:
        shifts = depth_shifts(moving_marks[theirs], fixed_marks[ours])
        difference, cells, offset, left, contrast, bend = _subtract(
            moving.strips[theirs], fixed.strips[ours], shifts, tissue
        )
        if cells < 0.01 * difference.size / 4:  # neither shows anything, so nothing says that they belong together
            return math.inf, Match(shifts, difference, 0.0, 0.0, ratio)
        left += 0.2 * offset**2 - (noise.typical**2 + moving.noise.typical**2) / pixels
        # The next slice lies nearly parallel. Another place's retina fits this one only if it is bent.
        unlike = left / max(contrast, 1e-30) + 5 * bend / (4 * cells / len(shifts))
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
    moving: np.ndarray, fixed: np.ndarray, shifts: np.ndarray, tissue: float
) -> tuple[np.ndarray, float, float, float, float, float]:
    """The difference, and statistics of the means of four rows, where the two together are tissue.

    They are the count (of cells, so a quarter of the rows), the difference's mean and variance, and `fixed`'s variance.
    Last comes the standard deviation of the shifts.
    """
    depth, difference, lean, bend = fixed.shape[1], sheet(len(fixed), fixed.shape[1]), 0.0, 0.0
    count = sum_d = sum_dd = sum_f = sum_ff = splat(0)
    for s in range(len(shifts)):
        shift = int(np.rint(shifts[s]))
        lean, bend = lean + shifts[s] / len(shifts), bend + shifts[s] ** 2 / len(shifts)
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
    variances = total(sum_dd) / n - mean_d**2, total(sum_ff) / n - mean_f**2
    return difference, n / 4, mean_d, variances[0], variances[1], math.sqrt(max(bend - lean**2, 0))
