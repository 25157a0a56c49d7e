"""Align one B-scan to another: a shift in depth for each column, and a verdict on whether they show the same tissue."""

import math
from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import inline, kernel, variable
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
    fit = _correlate(fixed[::step], some, 2 * reach, 2 + depth // 512)
    for s in range(1, len(fit)):
        for shift in range(0, 2 * reach, LANES):
            store(fit, (0, shift), load(fit, (0, shift)) + load(fit, (s, shift)))
    whole = np.argmax(fit[0]) - reach if reach else 0

    near = flatten(moving, np.full(count, float(whole - _REACH)), depth + 2 * _REACH)
    fit, peak = blurred(_correlate(fixed, near, variable(2 * _REACH), 1 + depth // 600), _ALONG, _NONE, 0), 1e-30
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
def _correlate(fixed: np.ndarray, other: np.ndarray, shifts: int, step: int) -> np.ndarray:
    """The sum of `fixed[s, z] * other[s, z + shift]` over every `step`-th z, for each strip s and each shift."""
    fit = sheet(len(fixed), shifts)
    for s in range(len(fixed)):
        for shift in range(0, shifts, 2 * LANES):
            a = b = c = d = splat(0)
            for z in range(0, fixed.shape[1] - step, 2 * step):
                upper, lower = peek(fixed, (s, z)), peek(fixed, (s, z + step))
                a += upper * load(other, (s, shift + z))
                b += upper * load(other, (s, shift + z + LANES))
                c += lower * load(other, (s, shift + z + step))
                d += lower * load(other, (s, shift + z + step + LANES))
            store(fit, (s, shift), a + c)
            store(fit, (s, shift + LANES), b + d)
    return fit


class Match(NamedTuple):
    """How a neighbouring B-scan relates to a slice."""

    shifts: np.ndarray  # for each strip
    offset: float  # how much brighter its tissue is
    trust: float  # 1 for the same tissue, down to 0 for a blink, a saccade or a place too far away
    noise: float  # its variance, relative to the slice's: 1 unless one of them is an average of repeats

    @property
    def weight(self) -> float:
        return self.trust / self.noise

    def reversed(self) -> "Match":
        """How the slice relates to that neighbour."""
        return Match(-self.shifts, -self.offset, self.trust, 1 / self.noise)


def match(moving: BScan, moving_marks: np.ndarray, fixed: BScan, fixed_marks: np.ndarray) -> Match:
    """Align a neighbour, and judge it by how much of the tissue's contrast is left in the difference."""
    pixels, ours, theirs = 4 * fixed.strip_width, fixed.noise.typical, moving.noise.typical
    tissue = max(
        noise.floor + max(0.2 * (noise.peak - noise.floor), 3 * noise.typical / math.sqrt(pixels))
        for noise in (fixed.noise, moving.noise)
    )
    ratio, chance = (theirs / ours) ** 2, (ours**2 + theirs**2) / pixels
    found = _match(moving.strips, moving_marks, fixed.strips, fixed_marks, tissue, chance)
    return Match(*found, min(ratio * _SAME_NOISE, max(ratio / _SAME_NOISE, 1.0)))


@kernel
def _match(
    moving: np.ndarray,
    moving_marks: np.ndarray,
    fixed: np.ndarray,
    fixed_marks: np.ndarray,
    tissue: float,
    chance: float,
) -> tuple[np.ndarray, float, float]:
    shifts, count = depth_shifts(moving_marks, fixed_marks), len(fixed)
    unlike, offset = _unlikeness(moving, fixed, shifts, tissue, chance)
    if _DOUBTFUL < unlike < _UNRELATED and count > 4 * _SACCADE:
        on, back = slice(_SACCADE, count), slice(0, count - _SACCADE)
        for theirs, ours in ((on, back), (back, on)):
            others = depth_shifts(moving_marks[theirs], fixed_marks[ours])
            if _unlikeness(moving[theirs], fixed[ours], others, tissue, chance)[0] < 0.85 * unlike:
                return shifts, offset, 0.0  # it fits better further along
    return shifts, offset, min(max((_UNRELATED - unlike) / (_UNRELATED - _RELATED), 0.0), 1.0)


@kernel
def _unlikeness(
    moving: np.ndarray, fixed: np.ndarray, shifts: np.ndarray, tissue: float, chance: float
) -> tuple[float, float]:
    """How unlike two B-scans' aligned strips are, and how much brighter the first is.

    Both go by means of four rows, where the two together are tissue. `chance` is the variance that noise gives their
    difference.
    """
    depth, lean, bend = fixed.shape[1], 0.0, 0.0
    count = sum_d = sum_dd = sum_b = sum_bb = splat(0)
    for s in range(len(shifts)):
        shift = int(np.rint(shifts[s]))
        lean, bend = lean + shifts[s] / len(shifts), bend + shifts[s] ** 2 / len(shifts)
        end = min(depth - shift, depth) - 3
        for z in range(max(-shift, 0), end, LANES):
            m = f = splat(0)
            for k in range(4):
                m, f = m + load(moving, (s, z + shift + k)), f + load(fixed, (s, z + k))
            both = (m + f) * 0.125 - tissue
            inside = if_less(ramp() + z, end, if_less(0, both, 1, 0), 0)
            d, both = if_less(0, inside, (m - f) * 0.25, 0), if_less(0, inside, both, 0)
            count, sum_d, sum_dd = count + inside, sum_d + d, sum_dd + d * d
            sum_b, sum_bb = sum_b + both, sum_bb + both * both
    n = float(total(count))
    if n < 0.01 * fixed.size:  # neither shows anything, so nothing says that they belong together
        return np.inf, 0.0
    offset, level = total(sum_d) / n, total(sum_b) / n
    left = total(sum_dd) / n - offset**2
    contrast = max(total(sum_bb) / n - level**2 + left / 4, 1e-30)  # the mean of the two's variances
    # The next slice lies nearly parallel. Another place's retina fits this one only if it is bent.
    bent = 5 * math.sqrt(max(bend - lean**2, 0)) * len(shifts) / n
    return (left + 0.2 * offset**2 - chance) / contrast + bent, offset


@inline
def moved(strips: np.ndarray, s: int, z: int, shift: int, offset: np.float32, otherwise: np.ndarray) -> np.ndarray:
    """16 rows of a neighbour's strip as it lies on the slice, and as bright; or `otherwise`, past the strip's ends."""
    depth, rows = strips.shape[1], ramp() + (z + shift)
    value = load(strips, (s, min(max(z + shift, -LANES), depth))) - offset
    return if_less(rows, 0, otherwise, if_less(rows, depth, value, otherwise))
