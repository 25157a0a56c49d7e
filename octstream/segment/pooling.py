"""The strips that a segmenter sees: the window's mean, but the slice's own wherever the two plainly differ."""

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import blurred, sheet
from octstream.kernels.simd import LANES, higher, load, lower, store
from octstream.kernels.taps import gaussian
from octstream.prepare.window import Window

_SOFT, _AROUND = gaussian(1.0), gaussian(1.5)
_PASSED = float(_SOFT @ _SOFT) ** 2  # the share of white noise's variance that `_SOFT` leaves
_FIRST, _WHOLE = 3.0, 8.0  # times the noise's variance, between which the slice takes over


def steadied(window: Window) -> np.ndarray:
    """The mean alone would make the foveal pit shallower, and blur any lesion that changes from slice to slice."""
    bscan = window.own.bscan
    if not window.neighbours:
        return bscan.strips
    variance = bscan.noise.typical**2 / bscan.strip_width * _PASSED
    return _steadied(window.pooled, bscan.strips, variance * _FIRST, variance * _WHOLE)


@kernel
def _steadied(pooled: np.ndarray, own: np.ndarray, first: float, whole: float) -> np.ndarray:
    count, depth = own.shape
    result = sheet(count, depth)
    for s in range(count):
        for z in range(0, depth, LANES):
            store(result, (s, z), load(own, (s, z)) - load(pooled, (s, z)))
    energy = blurred(blurred(result, _SOFT, _SOFT, 1), _AROUND, _AROUND, 0)
    for s in range(count):
        for z in range(0, depth, LANES):
            share = lower(higher((load(energy, (s, z)) - first) * (1 / (whole - first)), 0), 1)
            store(result, (s, z), load(pooled, (s, z)) + share * load(result, (s, z)))
    return result
