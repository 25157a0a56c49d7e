"""MSBTD's first estimate of a noisy image, by which patches are told apart."""

import numpy as np

from octstream.kernels.plane import Scratch, blur, plane

FIRST_BLUR = (1.0, 1.2)  # σ in depth and across

_ESTIMATE, _PARTS, _ENERGY = Scratch(), Scratch(), Scratch()


def first_estimate(noisy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A slight blur, undone where it takes away more than noise, so that a clean image stays sharp."""
    estimate = blur(noisy, *FIRST_BLUR, _ESTIMATE)
    lost, kept = plane((2, *noisy.shape), _PARTS)
    np.subtract(noisy, estimate, out=lost)
    energy = blur(np.square(lost, out=kept), 2.0, 5.0, _ENERGY)
    np.multiply(variance, np.float32(1.5), out=kept)
    np.maximum(energy, kept, out=energy)
    lost *= 1 - kept / energy
    estimate += lost
    return estimate
