"""Filter taps for `plane.blur`: odd runs of float32, centred, in order of increasing row or column."""

from functools import lru_cache

import numpy as np

_MAX_REACH = 47


@lru_cache(maxsize=512)
def gaussian(sigma: float) -> np.ndarray:
    reach = min(int(2.5 * sigma + 0.4), _MAX_REACH)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def mixed(*terms: tuple[float, np.ndarray]) -> np.ndarray:
    """The sum of several filters, each times its weight."""
    size = max(len(taps) for _, taps in terms)
    return np.array([weight * np.pad(taps, (size - len(taps)) // 2) for weight, taps in terms], np.float32).sum(axis=0)
