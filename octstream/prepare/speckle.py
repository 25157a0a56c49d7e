"""Make speckle symmetric before it is averaged.

On a logarithmic scale speckle has a long dark tail, and a plain mean of it wastes up to 2.2 dB against the estimate of
greatest likelihood. Most of that is won back by adding to each pixel a multiple of its squared departure from its
surroundings, which also lifts the black specks. The multiple follows the skewness that is measured at each brightness,
so noise that is already symmetric is left alone.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import as_plane, block, checked, mirror, mirror_in_place, plane
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, magnitude, peek, splat, store, total
from octstream.prepare.bscan import BScan
from octstream.prepare.noise import KNOTS, Noise, texture

MIRRORED = 16, 16  # rows and columns of the margin that are filled: the largest patch
_DARKEST, _BRIGHTEST = -3.5, 2.0  # departures are clipped to these, in σ, so that a true spot or edge gains little
_PER_SKEWNESS, _LEAST_SKEWNESS, _MOST_SKEWNESS = 0.45, 0.15, 0.9
_FLAT = 1e-8  # a squared departure under this is padding or clipping, which has no speckle to correct
_VECTORS = 1500  # of 16 pixels, that are sampled
_LEVELS = 32_000  # that a B-scan's own range takes of an int16, which leaves room for a neighbour's


@dataclass(frozen=True)
class Unskewed:
    image: np.ndarray  # an int16 plane, mirrored into its margin, in which n stands for `zero` + n `step`
    zero: float
    step: float
    plain: np.ndarray  # the B-scan's own plane, likewise mirrored
    noise: Noise  # what is left
    texture: tuple[float, float, float]  # of the noise: see `noise.texture`

    def turned(self) -> "Unskewed":
        return replace(self, image=self.image[::-1], plain=self.plain[::-1])

    def floats(self) -> np.ndarray:
        """The image as a mirrored plane on the B-scan's scale."""
        result = as_plane(self.image)
        result *= np.float32(self.step)
        result += np.float32(self.zero)
        mirror(result, *MIRRORED)
        return result


def unskewed(bscan: BScan) -> Unskewed:
    plain, noise, image = bscan.image, bscan.noise, plane(bscan.image.shape, dtype=np.int16)
    low, high = min(bscan.extremes[0], noise.floor), max(bscan.extremes[1], noise.floor + noise.span)
    zero, step = (low + high) / 2, (high - low) / _LEVELS
    sigmas, found = _correct(checked(plain), noise.floor, (KNOTS - 1) / noise.span, noise.sigmas, zero, 1 / step, image)
    return Unskewed(image, zero, step, plain, Noise(noise.levels, sigmas), found)


@inline
def _add_rows(image: np.ndarray, z: int, sums: np.ndarray) -> None:
    """A row and the two beside it, for `_surroundings`. The first vector is from the margin."""
    for x in range(-LANES, image.shape[1] + LANES, LANES):
        store(sums, (LANES + x,), load(image, (z - 1, x)) + load(image, (z + 1, x)) + 2 * load(image, (z, x)))


@inline
def _surroundings(sums: np.ndarray, x: int) -> np.ndarray:
    """The mean of five columns and three rows, of which the outermost count half."""
    at = LANES + x
    inner = load(sums, (at - 1,)) + load(sums, (at,)) + load(sums, (at + 1,))
    return (load(sums, (at - 2,)) + load(sums, (at + 2,)) + 2 * inner) * (1 / 32)


@inline
def _squared(departure: np.ndarray) -> np.ndarray:
    clipped = lower(higher(departure, _DARKEST), _BRIGHTEST)
    return clipped * clipped


@kernel
def _measure(image: np.ndarray, floor: float, scale: float, sigmas: np.ndarray) -> np.ndarray:
    """For each knot of the noise: 1/σ of a departure, the multiple, the mean that it adds, and the share of σ left."""
    depth, width = image.shape
    step = max(1, depth * (width // LANES) // _VECTORS)
    departures = np.empty((depth // step + 1, width // LANES * LANES), np.float32)
    knots, rows, sums = np.empty_like(departures), 0, block((width + 3 * LANES,))
    for z in range(step // 2, depth, step):
        _add_rows(image, z, sums)
        for x in range(0, width - LANES + 1, LANES):
            level = _surroundings(sums, x)
            store(departures, (rows, x), load(image, (z, x)) - level)
            store(knots, (rows, x), lower(higher((level - floor) * scale, 0), len(sigmas) - 1))
        rows += 1

    table, skewness = np.zeros((4, len(sigmas)), np.float32), 0.0
    for knot in range(len(sigmas)):
        sigma, centre, mean = sigmas[knot], 0.0, 0.0
        # The first finds σ and the centre, which is above 0 on bright layers; the second uses them.
        for turn in range(2):
            ones = firsts = squares = cubes = added = splat(0)
            for z in range(rows):
                for x in range(0, departures.shape[1], LANES):
                    away = load(knots, (z, x)) - knot
                    weight, t = higher(1 - magnitude(away), 0), load(departures, (z, x)) * (1 / sigma)
                    weight, clipped = if_less(t * t, _FLAT, 0, weight), lower(higher(t - centre, _DARKEST), -_DARKEST)
                    ones, firsts, squares = (
                        ones + weight,
                        firsts + weight * clipped,
                        squares + weight * clipped * clipped,
                    )
                    cubes, added = cubes + weight * clipped * clipped * clipped, added + weight * _squared(t)
            count = total(ones) + 1e-3
            if turn == 0:
                spread = math.sqrt(max(total(squares) / count - (total(firsts) / count) ** 2, 0.01))
                sigma, centre = sigma * spread, total(firsts) / count / spread
            else:  # a knot with few samples leans on the one below it
                skewness, mean = (skewness * 200 - total(cubes)) / (count + 200), (total(added) + 20) / (count + 20)
        used = min(max(min(skewness, 2 * (skewness - _LEAST_SKEWNESS)), 0), _MOST_SKEWNESS)
        table[0, knot], table[1, knot] = 1 / sigma, _PER_SKEWNESS * used * sigma
        table[2, knot], table[3, knot] = table[1, knot] * mean, math.sqrt(1 - 0.45 * used * used)
    return table


@kernel
def _correct(
    image: np.ndarray, floor: float, scale: float, sigmas: np.ndarray, zero: float, gain: float, result: np.ndarray
) -> tuple[np.ndarray, tuple[float, float, float]]:
    """Fill `result` with the corrected image, less `zero` and times `gain`, and mirror both.

    Returns the σ that is left at each knot, and the noise's texture.
    """
    mirror_in_place(image, *MIRRORED)
    table, sums = _measure(image, floor, scale, sigmas), block((image.shape[1] + 3 * LANES,))
    steps, skewed = table[:, 1:] - table[:, :-1], table[1].any()
    for z in range(len(image)):
        if skewed:
            _add_rows(image, z, sums)
        for x in range(0, image.shape[1], LANES):
            value = load(image, (z, x))
            if skewed:
                level = _surroundings(sums, x)
                place = (level - floor) * scale
                unit, multiple = splat(peek(table, (0, 0))), splat(peek(table, (1, 0)))
                mean = splat(peek(table, (2, 0)))
                for knot in range(KNOTS - 1):
                    if knot == 1 and largest(place) < 1:  # most of a frame is dark
                        break
                    share = lower(higher(place - knot, 0), 1)
                    unit += share * peek(steps, (0, knot))
                    multiple += share * peek(steps, (1, knot))
                    mean += share * peek(steps, (2, knot))
                squared = _squared((value - level) * unit)
                value += if_less(squared, _FLAT, 0, multiple * squared - mean)
            store(result, (z, x), (value - zero) * gain)
    mirror_in_place(result, *MIRRORED)
    return sigmas * table[3], texture(image, sigmas)
