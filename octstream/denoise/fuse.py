"""Fuse a window of slices: each neighbour counts where, and as far as, it agrees with the slice."""

from functools import lru_cache

import numpy as np

from octstream.denoise.regions import Regions, as_cells
from octstream.denoise.settings import Fusion
from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import Scratch, blur_into, blurred, plane
from octstream.kernels.resample import between
from octstream.kernels.simd import LANES, higher, load, peek, splat, store
from octstream.kernels.taps import edge, gaussian
from octstream.prepare.align import Match
from octstream.prepare.noise import probe

_ALONG = gaussian(0.7)
_SLOPE = edge(0.8) / np.float32(2.2)  # about the gradient for a row
_USUAL_RATIO = 0.455 * 1.3  # the median of a squared normal variable, with room for the tissue's own texture

_ENERGY_SCRATCH = Scratch()


@kernel
def pick_rows(image: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    for z in range(len(rows)):
        source = rows[z]
        for x in range(0, image.shape[1], LANES):
            store(result, (z, x), load(image, (source, x)))


def slack(pooled: np.ndarray, regions: Regions, settings: Fusion, strength: float) -> np.ndarray:
    """For each cell, the variance by which a frame may differ from its neighbours: its noise, and more at an edge."""
    return _slack(pooled, regions.variance, regions.retina, settings.edges**2, settings.outside**2, strength)


@kernel
def _slack(
    pooled: np.ndarray, variance: np.ndarray, retina: np.ndarray, edges: float, outside: float, strength: float
) -> np.ndarray:
    cells = as_cells(blurred(pooled, _ALONG, _SLOPE, 1))
    for z in range(len(cells)):
        for x in range(0, cells.shape[1], LANES):
            factor = strength * (outside + (1 - outside) * load(retina, (z, x)))
            store(cells, (z, x), (edges * load(cells, (z, x)) + load(variance, (z, x))) * factor)
    return cells


@lru_cache(maxsize=32)
def _filters(settings: Fusion) -> tuple[tuple[np.ndarray, ...], float]:
    """The four runs of taps, and the share of white noise's variance that passes the first two."""
    reach = int(2 * settings.blur[0] + 1)
    down = np.exp(-0.5 * ((np.arange(-reach, reach) + 0.5) / max(settings.blur[0], 0.1)) ** 2)  # between two rows
    down, across = (down / down.sum()).astype(np.float32), gaussian(settings.blur[1])
    spread = gaussian(settings.spread[0] / 2), gaussian(settings.spread[1])
    return (down, across, *spread), float(down @ down) * float(across @ across)


def compare(
    image: np.ndarray,
    found: Match,
    strip_width: int,
    rows: np.ndarray,
    prior: float,
    settings: Fusion,
    window: np.ndarray,
    weights: np.ndarray,
    t: int,
) -> None:
    """Fill `window[t]` with these rows of a neighbour, aligned and less the slice, and `weights[t]` with its weight.

    `window[0]` is the slice and `weights[0]` the slack; weights have one row for each pair of rows. The weight is
    `prior`, reduced where the two differ by more than the slack explains. A lesion that only one of them shows is thus
    neither faded in its own slice nor copied into the other.
    """
    filters, passed = _filters(settings)
    limits = 1 / (passed * (1 + found.noise)), settings.allowance**2, 0.25 / settings.tolerance**2, prior
    energy = plane(weights.shape[1:], _ENERGY_SCRATCH)
    _compare(image, found.shifts, found.offset, strip_width, rows, filters, limits, window, weights, t, energy)


@kernel
def _compare(
    image: np.ndarray,
    shifts: np.ndarray,
    offset: float,
    strip_width: int,
    rows: np.ndarray,
    filters: tuple[np.ndarray, ...],
    limits: tuple[float, float, float, float],
    window: np.ndarray,
    weights: np.ndarray,
    t: int,
    energy: np.ndarray,
) -> None:
    last, width = image.shape[0] - 1, image.shape[1]
    # Runs of columns that have the same shift, in whole rows: interpolating between rows would blur the layers more.
    starts, moves, runs = np.empty(width + 1, np.int64), np.empty(width, np.int64), 0
    for x in range(width):
        left, right, share = between(x, strip_width, len(shifts))
        move = int(np.rint(shifts[left] + share * (shifts[right] - shifts[left])))
        if not runs or move != moves[runs - 1]:
            starts[runs], moves[runs] = x, move
            runs += 1
    starts[runs] = width
    for z in range(len(rows)):
        for run in range(runs):
            source = abs(rows[z] + moves[run])
            source = max(min(source, 2 * last - source), 0)  # the plane reflects at its ends
            for x in range(starts[run], starts[run + 1], LANES):  # the next run overwrites what overshoots
                store(window, (t, z, x), load(image, (source, x)) - load(window, (0, z, x)) - offset)

    blur_into(window[t], filters[0], filters[1], variable(2), energy)
    blur_into(energy, filters[2], filters[3], variable(0), weights[t])
    gain, allowance, sharpness, prior = limits
    for z in range(len(energy)):
        for x in range(0, width, LANES):
            excess = higher(load(weights, (t, z, x)) * gain / load(weights, (0, z, x)) - allowance, 0)
            w = higher(1 - sharpness * excess, 0)
            w *= w
            store(weights, (t, z, x), prior * w * w)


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
        ratio = np.square(probe(parts[0], 450)[0]) / probe(left, 450)[1]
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
