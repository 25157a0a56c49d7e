"""Fuse a window of slices: each neighbour counts where, and as far as, it agrees with the slice."""

import numpy as np

from octstream.recon.jit import kernel
from octstream.recon.noise import probe
from octstream.recon.plane import blur
from octstream.recon.settings import Fusion
from octstream.recon.simd import LANES, higher, load, splat, store
from octstream.recon.taps import gaussian


def gather(image: np.ndarray, rows: np.ndarray, shifts: np.ndarray, offset: float, result: np.ndarray) -> None:
    """Fill `result` with row `rows[z] + shifts[x]` of each column x, less `offset`. The plane reflects at its ends."""
    _gather(image, rows, shifts, offset, result)


@kernel
def _gather(image: np.ndarray, rows: np.ndarray, shifts: np.ndarray, offset: float, result: np.ndarray) -> None:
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
                store(result, (z, x), load(image, (source, x)) - offset)


def agreement(
    own: np.ndarray, other: np.ndarray, variance: np.ndarray, prior: float, settings: Fusion, weight: np.ndarray
) -> None:
    """Fill `weight` with `prior`, reduced where two aligned planes differ by more than noise of `variance` explains.

    A lesion that only one of them shows is thus neither faded in its own slice nor copied into the other.
    """
    down, across = map(gaussian, settings.blur)
    np.subtract(other, own, out=weight)
    energy = blur(weight, down, across, "difference")
    np.square(energy, out=energy)
    energy = blur(energy, *settings.spread, "energy")
    expected = 2 * float(down @ down) * float(across @ across)
    _weigh(energy, variance, 1 / expected, settings.allowance**2, 0.25 / settings.tolerance**2, prior, weight)


@kernel
def _weigh(
    energy: np.ndarray,
    variance: np.ndarray,
    gain: float,
    allowance: float,
    sharpness: float,
    prior: float,
    weight: np.ndarray,
) -> None:
    for z in range(energy.shape[0]):
        for x in range(0, energy.shape[1], LANES):
            excess = higher(load(energy, (z, x)) * gain / load(variance, (z, x)) - allowance, 0)
            w = higher(1 - sharpness * excess, 0)
            w *= w
            store(weight, (z, x), prior * w * w)


def fuse(window: np.ndarray, weights: np.ndarray, variance: np.ndarray, fused: np.ndarray, left: np.ndarray) -> None:
    """Fill `fused` with the weighted mean of a stack whose first plane has weight 1, and `left` with its variance."""
    _fuse(window, weights, variance, fused, left)
    if len(window) > 1:
        # Slices that overlap, or are copies, share their noise, and fusing them removes less of it than it should.
        ratio = np.square(probe(fused, 1500)[0]) / probe(left, 1500)[1]
        excess = float(np.partition(ratio, len(ratio) // 2)[len(ratio) // 2]) / 0.455 / 1.3 if len(ratio) else 0
        if excess > 1:
            np.minimum(left * np.float32(excess), variance, out=left)


@kernel
def _fuse(window: np.ndarray, weights: np.ndarray, variance: np.ndarray, fused: np.ndarray, left: np.ndarray) -> None:
    for z in range(fused.shape[0]):
        for x in range(0, fused.shape[1], LANES):
            value = load(window, (0, z, x))
            sum_ = squares = splat(1)
            for t in range(1, window.shape[0]):
                w = load(weights, (t, z, x))
                value += w * load(window, (t, z, x))
                sum_ += w
                squares += w * w
            share = 1 / sum_
            store(fused, (z, x), value * share)
            store(left, (z, x), load(variance, (z, x)) * squares * share * share)
