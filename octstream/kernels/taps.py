"""Filter taps for `plane.blur`: odd runs of float32, centred, in order of increasing row or column."""

from functools import lru_cache

import numpy as np

_MAX_REACH = 47


@lru_cache(maxsize=512)
def gaussian(sigma: float) -> np.ndarray:
    reach = min(int(2.5 * sigma + 0.4), _MAX_REACH)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def edge(sigma: float) -> np.ndarray:
    """Answers a step up in brightness with its height."""
    taps = gaussian(max(sigma, 0.7))
    taps = taps * (np.arange(len(taps)) - len(taps) // 2)
    return (2 * taps / abs(taps).sum()).astype(np.float32)


def mean(first: float, last: float) -> np.ndarray:
    """The mean of the pixels from `first` to `last` further on."""
    first, last = (min(max(round(end), -_MAX_REACH), _MAX_REACH) for end in (first, last))
    offsets = np.arange(-max(-first, last), max(-first, last) + 1)
    inside = (first <= offsets) & (offsets <= last)
    return (inside / inside.sum()).astype(np.float32)


def mixed(*terms: tuple[float, np.ndarray]) -> np.ndarray:
    """The sum of several filters, each times its weight."""
    size = max(len(taps) for _, taps in terms)
    return np.array([weight * np.pad(taps, (size - len(taps)) // 2) for weight, taps in terms], np.float32).sum(axis=0)
