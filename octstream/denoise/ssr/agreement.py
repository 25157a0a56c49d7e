"""The published method's window: each neighbour is aligned, and counts where and as far as it agrees with the slice."""

from functools import lru_cache

import numpy as np

from octstream.denoise.aligned import aligned_row, shift_runs
from octstream.denoise.settings import Fusion
from octstream.kernels.jit import kernel
from octstream.kernels.plane import Scratch, blur
from octstream.kernels.taps import gaussian
from octstream.prepare.align import Match

_ENERGY, _SPREAD = Scratch(), Scratch()


@lru_cache(maxsize=32)
def _filters(settings: Fusion) -> tuple[tuple[np.ndarray, ...], float]:
    """The four runs of taps, and the share of white noise's variance that passes the first two."""
    reach = int(2 * settings.blur[0] + 1)
    down = np.exp(-0.5 * ((np.arange(-reach, reach) + 0.5) / max(settings.blur[0], 0.1)) ** 2)  # between two rows
    down, across = (down / down.sum()).astype(np.float32), gaussian(settings.blur[1])
    spread = gaussian(settings.spread[0] / 2), gaussian(settings.spread[1])
    return (down, across, *spread), float(down @ down) * float(across @ across)


def align(image: np.ndarray, found: Match, strip_width: int, result: np.ndarray) -> None:
    """Fill the plane `result` with a neighbour as it lies on the slice, and as bright."""
    _align(image, found.shifts, strip_width, result)
    result -= np.float32(found.offset)


@kernel
def _align(image: np.ndarray, shifts: np.ndarray, strip_width: int, result: np.ndarray) -> None:
    starts, moves = shift_runs(shifts, strip_width, image.shape[1])
    for z in range(len(image)):
        aligned_row(image, z, starts, moves, result[z])


def agreement(difference: np.ndarray, variance: np.ndarray, settings: Fusion) -> np.ndarray:
    """A weight for each pixel: 1, but less where two slices differ by more than the `variance` of their difference.

    A lesion that only one of them shows is thus neither faded in its own slice nor copied into the other.
    """
    filters, passed = _filters(settings)
    energy = blur(blur(difference, filters[0], filters[1], _ENERGY, energy=2), filters[2], filters[3], _SPREAD)
    excess = np.maximum(energy / (passed * variance[::2]) - settings.allowance**2, 0)
    weights = np.square(np.square(np.maximum(1 - excess * (0.25 / settings.tolerance**2), 0)))
    return weights.repeat(2, axis=0)[: len(difference)]
