"""Measure a B-scan's noise: how strong it is at each brightness, and how many pixels one speckle covers.

Every measure here skips NaN, which is how padding and dead pixels are kept out of it.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.simd import LANES, higher, if_less, load, peek, ramp, splat, total

_SAMPLES = 12_000
_KNOTS = 5
_SHARES = np.linspace(0, 1, _KNOTS)
# A third difference of 3×3 blocks, along the layers: blind to them even where they slope, and at a frequency low
# enough that noise which neighbouring pixels share counts in full. Its norm is 1, so white noise gives its own σ.
PROBE = np.zeros((2, LANES), np.float32)
PROBE[0, :12], PROBE[1, :12] = np.repeat([1, -3, 3, -1], 3) / math.sqrt(180), 1 / 36
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_NEAR_LAGS = np.array([[1, 6], [6, 1], [6, 6]])
_WHITE_SPREAD = 1.35  # what `_spread` finds in white noise, of σ 1
_QUICK_LAGS = np.array([[1, 12], [12, 1], [12, 12]])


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
    def span(self) -> float:
        """From the floor to the peak, but a few σ where there is nothing but noise."""
        return max(self.peak - self.floor, 2.5 * float(self.sigmas[0]))

    @property
    def typical(self) -> float:
        """σ in tissue of middling brightness."""
        return float(self.sigmas[_KNOTS // 2])


def probe(image: np.ndarray, count: int = _SAMPLES) -> tuple[np.ndarray, np.ndarray]:
    """At about `count` places on a grid: a sample of the noise, and the brightness there."""
    return _probe(image, max(2, round(math.sqrt(image.size / count))), PROBE)


@kernel
def _probe(image: np.ndarray, step: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    depth, width = image.shape
    size = (depth // step + 1) * (width // step + 1) + LANES  # `_sigmas` reads whole vectors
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
    return Noise(floor + (peak - floor) * _SHARES, np.maximum(sigmas, max(least, 1e-3 * (peak - floor))))


@kernel
def _sigmas(noise: np.ndarray, level: np.ndarray, floor: float, step: float) -> np.ndarray:
    """Mean absolute deviations about each knot, trimmed twice so that edges and icons do not count."""
    sigmas, sums, counts = np.full(_KNOTS, np.inf), np.zeros(_KNOTS), np.zeros(_KNOTS)
    for _ in range(3):
        for knot in range(_KNOTS):
            low = floor + (knot - 0.5) * step if knot else -np.inf
            high = floor + (knot + 0.5) * step if knot < _KNOTS - 1 else np.inf
            sum_ = count = splat(0)
            for n in range(0, len(noise), LANES):
                size, here = higher(load(noise, (n,)), 0 - load(noise, (n,))), load(level, (n,))
                counted = if_less(here, low, 0, if_less(here, high, if_less(size, 2.8 * sigmas[knot], 1, 0), 0))
                counted = if_less(ramp() + n, len(noise), counted, 0)
                sum_, count = sum_ + if_less(0, counted, size, 0), count + counted
            sums[knot], counts[knot] = total(sum_), total(count)
        for knot in range(_KNOTS):
            # A knot with few samples leans on the one below it.
            borrowed = 20 if knot else 1e-9
            sigmas[knot] = (1.27 * sums[knot] + borrowed * (sigmas[knot - 1] if knot else 0)) / (
                counts[knot] + borrowed
            )
    return sigmas


def growth(image: np.ndarray, low: float, high: float) -> float:
    """The power of the brightness by which the noise grows, between two brightnesses above zero."""
    return _growth(*probe(image), low, high)


@kernel
def _growth(noise: np.ndarray, level: np.ndarray, low: float, high: float) -> float:
    count = x = y = xx = xy = 0.0
    for n in range(len(noise)):
        if low < level[n] < high and noise[n]:
            bright, size = math.log(level[n] / low), math.log(abs(noise[n]))
            count, x, y, xx, xy = count + 1, x + bright, y + size, xx + bright * bright, xy + bright * size
    spread = count * xx - x * x
    return (count * xy - x * y) / spread if count > 20 and spread > 0 else 0.0


@kernel
def share_below_mean(image: np.ndarray, bright: float) -> float:
    """Of the pixels in bright runs of 16, the share below their run's mean: over a half for linear speckle."""
    below, runs = splat(0), 0
    for z in range(len(image)):
        for x in range(0, image.shape[1] - LANES + 1, LANES):
            mean = total(load(image, (z, x))) / LANES
            if mean > bright:
                below, runs = below + if_less(load(image, (z, x)), mean, 1, 0), runs + 1
    return total(below) / (LANES * max(runs, 1))


def is_fine(image: np.ndarray) -> bool:
    """A quick look, which settles most scanners: whether the grain is about a pixel or less both ways."""
    if min(image.shape) < 48:
        return True
    down, across, far = _spread(image, max(1, round(math.sqrt(image.size / 700))), _QUICK_LAGS).tolist()
    return min(down, across) ** 2 > 0.55 * far**2


def texture(image: np.ndarray, noise: Noise) -> tuple[float, float, float]:
    """How the noise looks: 1, 1 and about 1 if it is white, and less the more that neighbouring pixels share it.

    They are the size of its differences one row apart, and one column apart, over that far apart; and the last over σ.
    """
    if min(image.shape) < 24:
        return 1.0, 1.0, 1.0
    step = max(1, round(math.sqrt(image.size / 2000)))
    down, across, far = _spread(image, step, _NEAR_LAGS).tolist()
    if not far > 0:
        return 1.0, 1.0, 1.0
    size = far / (_WHITE_SPREAD * float(noise.sigmas[:2].mean()))
    return min(down / far, 1.2), min(across / far, 1.2), min(size, 1.5)


def grain(image: np.ndarray) -> tuple[float, float]:
    """The distance in depth and across, in pixels, at which the noise's correlation falls to a half.

    Differences that keep growing with distance are anatomy and not noise, and give the 0.5 of white noise.
    """
    step, found = max(1, round(math.sqrt(image.size / 15_000))), []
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
    spread, count, size = np.zeros(len(lags)), 0, np.float32(0)
    for z in range(0, image.shape[0] - lags[-1, 0], step):
        for x in range(0, image.shape[1] - lags[-1, 1], step):
            for n in range(len(lags)):
                dz, dx = lags[n, 0], lags[n, 1]
                upper = peek(image, (z, x)) - peek(image, (z, x + dx))
                size = abs(upper - peek(image, (z + dz, x)) + peek(image, (z + dz, x + dx)))
                spread[n] += math.sqrt(size) if np.isfinite(size) else 0.0  # the root tames edges
            count += int(size > 0)  # at the longest lag; what stands in for padding has none
    return (spread / max(count, 1)) ** 2
