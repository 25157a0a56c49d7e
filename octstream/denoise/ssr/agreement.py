"""The published method's window: each neighbour is aligned, and counts where and as far as it agrees with the slice."""

from functools import lru_cache

import numpy as np

from octstream.denoise.aligned import aligned_row, shift_runs
from octstream.denoise.cells import cell_means, drawn
from octstream.denoise.settings import Fusion
from octstream.kernels.jit import kernel
from octstream.kernels.plane import Scratch, blur, blurred, mirror, plane
from octstream.kernels.simd import LANES, higher, load, splat, store
from octstream.kernels.taps import gaussian
from octstream.prepare.align import Match

_CELL, _BROAD = (8, 16), gaussian(3.5)  # over which a slice keeps its own brightness: pixels, and σ in those cells

_ENERGY, _SPREAD, _LOST = Scratch(), Scratch(), Scratch()


@lru_cache(maxsize=32)
def _filters(settings: Fusion) -> tuple[tuple[np.ndarray, ...], float]:
    """The four runs of taps, and the share of white noise's variance that passes the first two."""
    reach = int(2 * settings.blur[0] + 1)
    down = np.exp(-0.5 * ((np.arange(-reach, reach) + 0.5) / max(settings.blur[0], 0.1)) ** 2)  # between two rows
    down, across = (down / down.sum()).astype(np.float32), gaussian(settings.blur[1])
    spread = gaussian(settings.spread[0] / 2), gaussian(settings.spread[1])
    return (down, across, *spread), float(down @ down) * float(across @ across)


def align(image: np.ndarray, found: Match, strip_width: int, own: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Fill the plane `result` with a neighbour as it lies on the slice, and as bright. Returns that less the slice."""
    difference = plane(own.shape, _LOST)
    _align(image, found.shifts, strip_width, np.float32(found.offset), own, result, difference)
    return difference


@kernel
def _align(
    image: np.ndarray,
    shifts: np.ndarray,
    strip_width: int,
    offset: np.float32,
    own: np.ndarray,
    result: np.ndarray,
    difference: np.ndarray,
) -> None:
    starts, moves = shift_runs(shifts, strip_width, image.shape[1])
    for z in range(len(image)):
        aligned_row(image, z, starts, moves, result[z])
        for x in range(0, image.shape[1], LANES):
            value = load(result, (z, x)) - offset
            store(result, (z, x), value)
            store(difference, (z, x), value - load(own, (z, x)))


def weigh(
    difference: np.ndarray, variance: np.ndarray, factor: float, prior: float, settings: Fusion, result: np.ndarray
) -> None:
    """Fill a plane with weights: `prior`, but less where a `difference` exceeds its noise, of `factor` · `variance`.

    A lesion that only one of two slices shows is thus neither faded in its own slice nor copied into the other.
    """
    filters, passed = _filters(settings)
    energy = blur(blur(difference, filters[0], filters[1], _ENERGY, energy=2), filters[2], filters[3], _SPREAD)
    rate = 0.25 / settings.tolerance**2
    _weigh(energy, variance, rate / (passed * factor), rate * settings.allowance**2, float(prior), result)


@kernel
def _weigh(
    energy: np.ndarray, variance: np.ndarray, rate: float, allowance: float, prior: float, result: np.ndarray
) -> None:
    for z in range(0, len(result), 2):
        for x in range(0, result.shape[1], LANES):
            weight = higher(1 - higher(load(energy, (z // 2, x)) * rate / load(variance, (z, x)) - allowance, 0), 0)
            weight *= weight
            store(result, (z, x), prior * weight * weight)
            store(result, (z + 1, x), prior * weight * weight)


def fuse(members: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    """Make the `weights` sum to one, and fill a plane with the members' mean, as bright as the first in each part.

    Slices differ in brightness by another amount in the tissue than outside it, which one offset cannot undo.
    """
    lost = plane(result.shape, _LOST)
    _fuse(members, weights, result, lost)
    mirror(lost, 2 * _CELL[0], 2 * _CELL[1])
    result += drawn(_broad(cell_means(lost, *_CELL, 0.0, 1.0)), _CELL, lost)


@kernel
def _fuse(members: np.ndarray, weights: np.ndarray, result: np.ndarray, lost: np.ndarray) -> None:
    for z in range(len(result)):
        for x in range(0, result.shape[1], LANES):
            sum_ = mean = splat(0)
            for m in range(len(members)):
                sum_ += load(weights, (m, z, x))
            for m in range(len(members)):
                share = load(weights, (m, z, x)) * (1 / sum_)
                store(weights, (m, z, x), share)
                mean += share * load(members, (m, z, x))
            store(result, (z, x), mean)
            store(lost, (z, x), load(members, (0, z, x)) - mean)


@kernel
def _broad(cells: np.ndarray) -> np.ndarray:
    return blurred(cells, _BROAD, _BROAD, 0)
