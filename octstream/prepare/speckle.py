"""Make speckle symmetric before it is averaged.

On a logarithmic scale speckle has a long dark tail, and a plain mean of it wastes up to 2.2 dB against the estimate of
greatest likelihood. Most of that is won back by adding to each pixel a multiple of its squared departure from its
surroundings, which also lifts the black specks. The multiple follows the skewness that is measured at each brightness,
so noise that is already symmetric is left alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import mirror, plane
from octstream.kernels.simd import LANES, higher, if_less, load, lower, peek, splat, store, total
from octstream.prepare.bscan import BScan
from octstream.prepare.noise import Noise, texture

MIRRORED = 16, 32  # rows and columns of the margin that are filled: the largest patch
_DARKEST, _BRIGHTEST = -3.5, 1.8  # departures are clipped to these, in σ, so that a true spot or edge gains little
_PER_SKEWNESS, _LEAST_SKEWNESS, _MOST_SKEWNESS = 0.43, 0.15, 0.8
_FLAT = 1e-8  # a squared departure under this is padding or clipping, which has no speckle to correct
_VECTORS = 1500  # of 16 pixels, that are sampled


@dataclass(frozen=True)
class Unskewed:
    image: np.ndarray  # a plane, mirrored into its margin
    plain: np.ndarray  # likewise, before the correction; `image` itself if there was none to make
    noise: Noise  # what is left
    texture: tuple[float, float, float]  # of the noise: see `noise.texture`

    def turned(self, way: int) -> "Unskewed":
        """Upside down if `way` is −1."""
        image = self.image[::way]
        return Unskewed(image, image if self.plain is self.image else self.plain[::way], self.noise, self.texture)


def unskewed(bscan: BScan) -> Unskewed:
    image, noise = bscan.image, bscan.noise
    mirror(image, *MIRRORED)
    knots = noise.floor, (len(noise.levels) - 1) / noise.span
    table = _measure(image, *knots, noise.sigmas)
    if table[1].any():
        image, noise = plane(image.shape), Noise(noise.levels, noise.sigmas * table[3])
        _correct(bscan.image, *knots, table, image)
        mirror(image, *MIRRORED)
    return Unskewed(image, bscan.image, noise, texture(bscan.image, bscan.noise))


@inline
def _surroundings(image: np.ndarray, z: int, x: int) -> np.ndarray:
    """The mean of five columns and three rows, of which the middle one counts twice."""
    above = beside = below = splat(0)
    for dx in range(-2, 3):
        at = x + dx
        above, beside = above + load(image, (z - 1, at)), beside + load(image, (z, at))
        below += load(image, (z + 1, at))
    return (above + below) * 0.05 + beside * 0.1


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
    knots, rows = np.empty_like(departures), 0
    for z in range(step // 2, depth, step):
        for x in range(0, width - LANES + 1, LANES):
            level = _surroundings(image, z, x)
            store(departures, (rows, x), load(image, (z, x)) - level)
            store(knots, (rows, x), lower(higher((level - floor) * scale, 0), len(sigmas) - 1))
        rows += 1

    table, skewness = np.zeros((4, len(sigmas)), np.float32), 0.0
    for knot in range(len(sigmas)):
        sigma, count, mean = sigmas[knot], 0.0, 0.0
        for turn in range(2):  # the first finds σ, and the second works in its units
            ones = squares = cubes = added = splat(0)
            for z in range(rows):
                for x in range(0, departures.shape[1], LANES):
                    away = load(knots, (z, x)) - knot
                    weight, t = higher(1 - higher(away, 0 - away), 0), load(departures, (z, x)) * (1 / sigma)
                    weight, clipped = if_less(t * t, _FLAT, 0, weight), lower(higher(t, _DARKEST), -_DARKEST)
                    ones, squares = ones + weight, squares + weight * clipped * clipped
                    cubes, added = cubes + weight * clipped * clipped * clipped, added + weight * _squared(t)
            count = total(ones) + 1e-3
            if turn == 0:
                sigma *= max(math.sqrt(total(squares) / count), 0.1)
            else:  # a knot with few samples leans on the one below it
                skewness, mean = (skewness * 100 - total(cubes)) / (count + 100), (total(added) + 20) / (count + 20)
        used = min(max(min(skewness, 2 * (skewness - _LEAST_SKEWNESS)), 0), _MOST_SKEWNESS)
        table[0, knot], table[1, knot] = 1 / sigma, _PER_SKEWNESS * used * sigma
        table[2, knot], table[3, knot] = table[1, knot] * mean, math.sqrt(1 - 0.5 * used * used)
    return table


@kernel
def _correct(image: np.ndarray, floor: float, scale: float, table: np.ndarray, result: np.ndarray) -> None:
    steps = table[:, 1:] - table[:, :-1]
    for z in range(len(image)):
        for x in range(0, image.shape[1], LANES):
            value, level = load(image, (z, x)), _surroundings(image, z, x)
            place = (level - floor) * scale
            unit, multiple, mean = splat(peek(table, (0, 0))), splat(peek(table, (1, 0))), splat(peek(table, (2, 0)))
            for knot in range(steps.shape[1]):
                share = lower(higher(place - knot, 0), 1)
                unit += share * peek(steps, (0, knot))
                multiple += share * peek(steps, (1, knot))
                mean += share * peek(steps, (2, knot))
            squared = _squared((value - level) * unit)
            store(result, (z, x), value + if_less(squared, _FLAT, 0, multiple * squared - mean))
