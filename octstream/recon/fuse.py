"""Fuse a window of slices: each neighbour counts where, and as far as, it agrees with the slice."""

from functools import lru_cache

import numpy as np

from octstream.recon.jit import kernel
from octstream.recon.noise import probe
from octstream.recon.plane import blur
from octstream.recon.regions import CELL_ROWS, Regions
from octstream.recon.resample import strips
from octstream.recon.settings import Fusion
from octstream.recon.simd import LANES, higher, load, peek, splat, store
from octstream.recon.taps import edge, gaussian

_SLOPE = edge(0.8) / np.float32(2.2)  # about the gradient for a row
_USUAL_RATIO = 0.455 * 1.3  # the median of a squared normal variable, with room for the tissue's own texture


@kernel
def pick_rows(image: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    for z in range(len(rows)):
        source = rows[z]
        for x in range(0, image.shape[1], LANES):
            store(result, (z, x), load(image, (source, x)))


@kernel
def subtract(
    image: np.ndarray, rows: np.ndarray, shifts: np.ndarray, offset: float, own: np.ndarray, result: np.ndarray
) -> None:
    """Fill `result` with row `rows[z] + shifts[x]` of each column x, less `offset` and `own`.

    The plane reflects at its ends.
    """
    last, width = image.shape[0] - 1, len(shifts)
    starts, runs = np.zeros(width + 1, np.int64), 1
    for x in range(1, width + 1):
        if x == width or shifts[x] != shifts[x - 1]:
            starts[runs] = x
            runs += 1
    for z in range(len(rows)):
        for run in range(runs - 1):
            source = abs(rows[z] + shifts[starts[run]])
            source = max(min(source, 2 * last - source), 0)
            for x in range(starts[run], starts[run + 1], LANES):  # the next run overwrites what overshoots
                store(result, (z, x), load(image, (source, x)) - load(own, (z, x)) - offset)


@lru_cache(maxsize=32)
def _pair_taps(sigma: float) -> np.ndarray:
    """A Gaussian centred between two rows."""
    reach = int(2 * sigma + 1)
    taps = np.exp(-0.5 * ((np.arange(-reach, reach) + 0.5) / max(sigma, 0.1)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def slack(pooled: np.ndarray, regions: Regions, settings: Fusion, strength: float) -> np.ndarray:
    """For each cell, the variance by which a frame may differ from its neighbours: its noise, and more at an edge."""
    edges = strips(blur(pooled, 0.7, _SLOPE, "slope", energy=1), CELL_ROWS, "slack")
    edges *= np.float32(settings.edges**2)
    edges += regions.variance
    edges *= strength * (settings.outside**2 + (1 - settings.outside**2) * regions.retina)
    return edges


def agreement(
    difference: np.ndarray, slack: np.ndarray, frames: float, prior: float, settings: Fusion, weight: np.ndarray
) -> None:
    """Fill `weight` with `prior`, reduced where two slices differ by more than `frames` times `slack` explains.

    A lesion that only one of them shows is thus neither faded in its own slice nor copied into the other. `slack` and
    `weight` have one row for each pair of the difference's.
    """
    down, across = _pair_taps(settings.blur[0]), gaussian(settings.blur[1])
    energy = blur(difference, down, across, "difference", energy=2)
    energy = blur(energy, settings.spread[0] / 2, settings.spread[1], "energy")
    expected = frames * float(down @ down) * float(across @ across)
    _weigh(energy, slack, 1 / expected, settings.allowance**2, 0.25 / settings.tolerance**2, prior, weight)


@kernel
def _weigh(
    energy: np.ndarray,
    slack: np.ndarray,
    gain: float,
    allowance: float,
    sharpness: float,
    prior: float,
    weight: np.ndarray,
) -> None:
    for z in range(energy.shape[0]):
        for x in range(0, energy.shape[1], LANES):
            excess = higher(load(energy, (z, x)) * gain / load(slack, (z, x)) - allowance, 0)
            w = higher(1 - sharpness * excess, 0)
            w *= w
            store(weight, (z, x), prior * w * w)


def fuse(
    window: np.ndarray,
    weights: np.ndarray,
    noises: np.ndarray,
    variance: np.ndarray,
    parts: np.ndarray,
    left: np.ndarray,
) -> None:
    """Fill `parts` with the weighted mean and the slice's departure from it, and `left` with the mean's variance.

    The first plane of `window` is the slice, of weight 1, and the others are the neighbours less the slice.
    `noises` are their variances, relative to the slice's `variance`.
    """
    _fuse(window, weights, noises, variance, parts, left)
    if len(window) > 1:
        # Slices that overlap, or are copies, share their noise, and fusing them removes less of it than it should.
        ratio = np.square(probe(parts[0], 1000)[0]) / probe(left, 1000)[1]
        excess = float(np.partition(ratio, len(ratio) // 2)[len(ratio) // 2]) / _USUAL_RATIO if len(ratio) else 0
        if excess > 1:
            np.minimum(left * np.float32(excess), variance, out=left)


@kernel
def _fuse(
    window: np.ndarray,
    weights: np.ndarray,
    noises: np.ndarray,
    variance: np.ndarray,
    parts: np.ndarray,
    left: np.ndarray,
) -> None:
    for z in range(left.shape[0]):
        for x in range(0, left.shape[1], LANES):
            change, sum_, squares = splat(0), splat(1), splat(1)
            for t in range(1, window.shape[0]):
                w = load(weights, (t, z >> 1, x))
                change += w * load(window, (t, z, x))
                sum_ += w
                squares += w * w * peek(noises, (t,))
            share = 1 / sum_
            store(parts, (0, z, x), load(window, (0, z, x)) + change * share)
            store(parts, (1, z, x), 0 - change * share)
            store(left, (z, x), load(variance, (z, x)) * squares * share * share)
