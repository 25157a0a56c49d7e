"""Measure a B-scan's noise: how strong it is at each brightness, and how many pixels one speckle covers.

Every measure here skips NaN, which is how padding and dead pixels are kept out of it.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.recon.jit import kernel
from octstream.recon.simd import LANES, load, peek, total

_SAMPLES = 12_000
_KNOTS = 5
# A third difference of 3×3 blocks, along the layers: blind to them even where they slope, and at a frequency low
# enough that noise which neighbouring pixels share counts in full. Its norm is 1, so white noise gives its own σ.
_PROBE = np.zeros((2, LANES), np.float32)
_PROBE[0, :12], _PROBE[1, :12] = np.repeat([1, -3, 3, -1], 3) / math.sqrt(180), 1 / 36
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])


@dataclass(frozen=True)
class Noise:
    """σ at a few brightnesses. It is the σ of white noise that would survive smoothing as well as this noise does."""

    levels: np.ndarray
    sigmas: np.ndarray

    @property
    def floor(self) -> float:
        """The brightness of the empty background."""
        return float(self.levels[0])

    @property
    def peak(self) -> float:
        """The brightness of the brightest tissue."""
        return float(self.levels[-1])

    @property
    def typical(self) -> float:
        """σ in tissue of middling brightness."""
        return float(self.sigmas[_KNOTS // 2])


def probe(image: np.ndarray, count: int = _SAMPLES) -> tuple[np.ndarray, np.ndarray]:
    """At about `count` places on a grid: a sample of the noise, and the brightness there."""
    return _probe(image, max(2, round(math.sqrt(image.size / count))), _PROBE)


@kernel
def _probe(image: np.ndarray, step: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    depth, width = image.shape
    size = (depth // step + 1) * (width // step + 1)
    noise, level, n = np.empty(size, np.float32), np.empty(size, np.float32), 0
    for z in range(0, depth - 2, step):
        for x in range(0, width - LANES + 1, step):
            block = load(image, (z, x)) + load(image, (z + 1, x)) + load(image, (z + 2, x))
            noise[n], level[n] = total(block * load(weights, (0, 0))), total(block * load(weights, (1, 0)))
            n += np.isfinite(noise[n])
    return noise[:n], level[:n]


def measure(image: np.ndarray) -> Noise:
    noise, level = probe(image)
    if not len(level):
        return Noise(np.arange(_KNOTS) * 1e-6, np.full(_KNOTS, 1e-6))
    ranked = np.sort(level)
    floor, peak = float(ranked[len(ranked) // 8]), float(ranked[len(ranked) * 199 // 200])
    least = max(1e-6 * max(abs(floor), abs(peak)), 1e-12)
    peak = max(peak, floor + least)
    sigmas = _sigmas(noise, level, floor, (peak - floor) / (_KNOTS - 1))
    return Noise(np.linspace(floor, peak, _KNOTS), np.maximum(sigmas, max(least, 1e-3 * (peak - floor))))


@kernel
def _sigmas(noise: np.ndarray, level: np.ndarray, floor: float, step: float) -> np.ndarray:
    """Mean absolute deviations about each knot, trimmed twice so that edges and icons do not count."""
    sigmas = np.full(_KNOTS, np.inf)
    for _ in range(3):
        sums, counts = np.zeros(_KNOTS), np.zeros(_KNOTS)
        for n in range(len(noise)):
            knot = int(min(max((level[n] - floor) / step + 0.5, 0.0), _KNOTS - 1))
            if abs(noise[n]) < 2.8 * sigmas[knot]:
                sums[knot] += abs(noise[n])
                counts[knot] += 1
        for knot in range(_KNOTS):
            # A knot with few samples leans on the one below it.
            borrowed = 20 if knot else 1e-9
            sigmas[knot] = (1.27 * sums[knot] + borrowed * (sigmas[knot - 1] if knot else 0)) / (
                counts[knot] + borrowed
            )
    return sigmas


def grain(image: np.ndarray, count: int) -> tuple[float, float]:
    """The distance in depth and across, in pixels, at which the noise's correlation falls to a half.

    It is judged from about `count` places. Differences that keep growing with distance are anatomy and not noise, and
    give the 0.5 of white noise.
    """
    if min(image.shape) < 48:
        return 0.5, 0.5
    step, found = max(1, round(math.sqrt(image.size / count))), []
    far = [max(12, side // 100) for side in image.shape]
    for axis in range(2):
        lags = _LAGS[far[axis] >= _LAGS]
        pairs = np.full((len(lags), 2), far)
        pairs[:, axis] = lags
        power = np.maximum.accumulate(_spread(image, step, pairs) ** 2)
        half = float(np.interp(0.5 * power[-1], [0, *power], [0, *lags]))
        levels_off = 2 * half < lags[-1] and np.interp(2 * half, lags, power) > 0.8 * power[-1]
        found.append(half if levels_off else 0.5)
    return found[0], found[1]


@kernel
def _spread(image: np.ndarray, step: int, lags: np.ndarray) -> np.ndarray:
    """The typical size of the mixed difference, which cancels flat layers, at each (rows, columns) lag."""
    spread = np.zeros(len(lags))
    for z in range(0, image.shape[0] - lags[-1, 0], step):
        for x in range(0, image.shape[1] - lags[-1, 1], step):
            for n in range(len(lags)):
                dz, dx = lags[n, 0], lags[n, 1]
                upper = peek(image, (z, x)) - peek(image, (z, x + dx))
                size = abs(upper - peek(image, (z + dz, x)) + peek(image, (z + dz, x + dx)))
                spread[n] += math.sqrt(size) if np.isfinite(size) else 0.0  # the root tames edges
    return spread * spread
