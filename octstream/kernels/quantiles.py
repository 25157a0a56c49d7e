"""A quantile by counting, which vectors do far faster than they can sort or select."""

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import block
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, splat, store, total


@kernel
def quantile(values: np.ndarray, share: float) -> float:
    """The finite float32 value that `share` of the others come before, or NaN if there is none."""
    kept, count = block((len(values) + LANES,)), 0
    for value in values:
        kept[count] = value
        count += np.isfinite(value)
    if not count:
        return np.nan
    store(kept, (count,), np.nan)
    wanted = min(int(share * count), count - 1)
    low, high = _split(kept, count, -np.inf)[2], _split(kept, count, np.inf)[1]
    while low < high:  # both are always among the values, so each turn rules out one at least
        middle = np.float32(low / 2 + high / 2)
        fewer, below, above = _split(kept, count, middle if middle < high else low)
        low, high = (low, below) if fewer > wanted else (above, high)
    return low


@inline
def _split(values: np.ndarray, count: int, limit: float | np.floating) -> tuple[float, float, float]:
    """How many are not over the limit, the greatest of those, and the least of the others."""
    over, below, above = splat(0), splat(-np.inf), splat(np.inf)
    for n in range(0, count, LANES):
        value = load(values, (n,))
        over += if_less(limit, value, 1, 0)
        below = higher(if_less(limit, value, -np.inf, value), below)
        above = lower(if_less(limit, value, value, np.inf), above)
    return count - total(over), largest(below), -largest(0 - above)
