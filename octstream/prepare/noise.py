"""Measure a B-scan's noise: how strong it is at each brightness, and how many pixels one speckle covers.

Every measure here skips NaN, which is how padding and dead pixels are kept out of it.
"""

import math

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.kernels.quantiles import quantile
from octstream.kernels.simd import LANES, if_less, load, magnitude, ramp, root, splat, total

_SAMPLES = 12_000
KNOTS = 5
_SHARES = np.linspace(0, 1, KNOTS)
# A third difference of 3×3 blocks, along the layers: blind to them even where they slope, and at a frequency low
# enough that noise which neighbouring pixels share counts in full. Its norm is 1, so white noise gives its own σ.
PROBE = np.zeros((2, LANES), np.float32)
PROBE[0, :12], PROBE[1, :12] = np.repeat([1, -3, 3, -1], 3) / math.sqrt(180), 1 / 36
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
_NEAR_LAGS = np.array([[1, 6], [6, 1], [6, 6]])
_WHITE_SPREAD = 1.35  # what `_spread` finds in white noise, of σ 1
_QUICK_LAGS = np.array([[1, 12], [12, 1], [12, 12]])


class Noise:
    """σ at a few brightnesses. It is the σ of white noise that would survive smoothing as well as this noise does."""

    def __init__(self, levels: np.ndarray, sigmas: np.ndarray) -> None:
        self.levels, self.sigmas = levels, sigmas
        self.floor: float = levels.item(0)  # the brightness of the empty background
        self.peak: float = levels.item(-1)  # that of the brightest tissue
        self.typical: float = sigmas.item(KNOTS // 2)  # σ in tissue of middling brightness
        self.span: float = max(self.peak - self.floor, 2.5 * sigmas.item(0))  # a few σ where there is only noise


@kernel
def probe(image: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At about `count` places on a grid: a sample of the noise, and the brightness there."""
    (depth, width), step, weights = image.shape, max(2, round(math.sqrt(image.size / count))), PROBE
    size = (depth // step + 1) * (width // step + 1) + LANES  # `_sigmas` reads whole vectors
    noise, level, n = np.empty(size, np.float32), np.empty(size, np.float32), 0
    for z in range(0, depth - 2, step):
        for x in range(0, width - LANES + 1, step):
            block = load(image, (z, x)) + load(image, (z + 1, x)) + load(image, (z + 2, x))
            noise[n], level[n] = total(block * load(weights, (0, 0))), total(block * load(weights, (1, 0)))
            n += np.isfinite(noise[n])
    return noise[:n], level[:n]


@kernel
def typical_size(image: np.ndarray) -> float:
    """A quick measure of the noise, in proportion to its σ. The root tames edges."""
    noise = probe(image, variable(1000))[0]
    return (np.sqrt(np.abs(noise)).sum() / max(len(noise), 1)) ** 2


def measure(image: np.ndarray) -> Noise:
    return Noise(*_knots(image))


@kernel
def _knots(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    noise, level = probe(image, variable(_SAMPLES))
    if not len(level):
        return np.arange(KNOTS) * 1e-6, np.full(KNOTS, 1e-6)
    floor, peak = quantile(level, 0.125), quantile(level, 0.995)
    least = max(1e-6 * max(abs(floor), abs(peak)), 1e-12)
    peak = max(peak, floor + least)
    sigmas = _sigmas(noise, level, floor, (peak - floor) / (KNOTS - 1))
    return floor + (peak - floor) * _SHARES, np.maximum(sigmas, max(least, 1e-3 * (peak - floor)))


@kernel
def _sigmas(noise: np.ndarray, level: np.ndarray, floor: float, step: float) -> np.ndarray:
    """Mean absolute deviations about each knot, trimmed twice so that edges and icons do not count."""
    sigmas, sums, counts = np.full(KNOTS, np.inf), np.zeros(KNOTS), np.zeros(KNOTS)
    for _ in range(3):
        for knot in range(KNOTS):
            low = floor + (knot - 0.5) * step if knot else -np.inf
            high = floor + (knot + 0.5) * step if knot < KNOTS - 1 else np.inf
            sum_ = count = splat(0)
            for n in range(0, len(noise), LANES):
                size, here = magnitude(load(noise, (n,))), load(level, (n,))
                counted = if_less(here, low, 0, if_less(here, high, if_less(size, 2.8 * sigmas[knot], 1, 0), 0))
                counted = if_less(ramp() + n, len(noise), counted, 0)
                sum_, count = sum_ + if_less(0, counted, size, 0), count + counted
            sums[knot], counts[knot] = total(sum_), total(count)
        for knot in range(KNOTS):
            # A knot with few samples leans on the one below it.
            borrowed = 20 if knot else 1e-9
            sigmas[knot] = (1.27 * sums[knot] + borrowed * (sigmas[knot - 1] if knot else 0)) / (
                counts[knot] + borrowed
            )
    return sigmas


def growth(image: np.ndarray, low: float, high: float) -> float:
    """The power of the brightness by which the noise grows, between two brightnesses above zero."""
    return _growth(*probe(image, _SAMPLES), low, high)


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
    down, across, far = _spread(image, 300, _QUICK_LAGS).tolist()
    return min(down, across) ** 2 > 0.55 * far**2


@kernel
def texture(image: np.ndarray, sigmas: np.ndarray) -> tuple[float, float, float]:
    """How the noise looks: 1, 1 and about 1 if it is white, and less the more that neighbouring pixels share it.

    They are the size of its differences one row apart, and one column apart, over that far apart; and the last over σ.
    """
    if min(image.shape) < 24:
        return 1.0, 1.0, 1.0
    down, across, far = _spread(image, variable(600), _NEAR_LAGS.copy())
    if not far > 0:
        return 1.0, 1.0, 1.0
    size = far / (_WHITE_SPREAD * (sigmas[0] + sigmas[1]) / 2)
    return min(down / far, 1.2), min(across / far, 1.2), min(size, 1.5)


@kernel
def grain(image: np.ndarray) -> tuple[float, float]:
    """The distance in depth and across, in pixels, at which the noise's correlation falls to a half.

    Differences that keep growing with distance are anatomy and not noise, and give the 0.5 of white noise.
    """
    far, found = (max(12, image.shape[0] // 100), max(12, image.shape[1] // 100)), np.full(2, 0.5)
    for axis in range(2):
        count = (far[axis] >= _LAGS).sum()
        pairs = np.empty((count, 2), np.int64)
        for n in range(count):
            pairs[n, 1 - axis], pairs[n, axis] = far[1 - axis], _LAGS[n]
        power = _spread(image, variable(2000), pairs) ** 2
        for n in range(1, count):
            power[n] = max(power[n], power[n - 1])
        half = _interpolated(0.5 * power[-1], power, _LAGS * 1.0)
        # It must level off.
        if 2 * half < _LAGS[count - 1] and _interpolated(2 * half, _LAGS * 1.0, power) > 0.8 * power[-1]:
            found[axis] = half
    return found[0], found[1]


@kernel
def _interpolated(x: float, xs: np.ndarray, ys: np.ndarray) -> float:
    """On the line from the origin through these points, which rise as far as `x`."""
    n = 0
    while xs[n] < x:
        n += 1
    x0, y0 = (xs[n - 1], ys[n - 1]) if n else (0.0, 0.0)
    return y0 + (ys[n] - y0) * (x - x0) / max(xs[n] - x0, 1e-300)


@kernel
def _spread(image: np.ndarray, runs: int, lags: np.ndarray) -> np.ndarray:
    """The typical size of the mixed difference, which cancels flat layers, at each (rows, columns) lag.

    It is sampled on about so many `runs` of 16 pixels. The last lag is the longest.
    """
    depth, width = image.shape[0] - lags[-1, 0], image.shape[1] - lags[-1, 1]
    step, spread, count = max(1, depth * width // (LANES * runs)), np.zeros(len(lags)), splat(0)
    for n in range(len(lags)):
        dz, dx, sum_, count = lags[n, 0], lags[n, 1], splat(0), splat(0)
        for z in range(0, depth, step):
            for x in range(0, width, LANES):
                upper = load(image, (z, x)) - load(image, (z, x + dx))
                size = magnitude(upper - load(image, (z + dz, x)) + load(image, (z + dz, x + dx)))
                size = if_less(ramp() + x, width, if_less(size, np.inf, size, 0), 0)
                sum_, count = sum_ + root(size), count + if_less(0, size, 1, 0)  # the root tames edges
        spread[n] = total(sum_)
    return (spread / max(total(count), 1)) ** 2  # at the longest lag; what stands in for padding has no difference
