"""Matrix products of patches in 16-bit integers, which are exact, and twice as fast as those of floats."""

import numpy as np

from octstream.kernels.jit import bare
from octstream.kernels.plane import aligned
from octstream.kernels.products import BATCH, following
from octstream.kernels.simd import LANES, REGISTERS, add_pairs, higher, load, registers, store, summed

_LARGEST, _ROOM = 32_000, 65_000  # of a weight, and of the sizes in a column together: no sum then overflows
_ACROSS = min(REGISTERS // (BATCH + 2), 3)  # vectors of columns at once, which share each load of the pixels
_TILE = (0,) * BATCH * _ACROSS


def whole(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(..., row, column) weights as `whole_products` takes them, and what a unit of each column is worth.

    The rows must be even in number, and the columns a multiple of 16. A column's sum is rounded as one number, so
    weights that ignore a constant still do.
    """
    sizes = abs(weights)
    units = np.maximum(sizes.max(axis=-2) / _LARGEST, sizes.sum(axis=-2) / _ROOM) + 1e-30
    rounded = np.diff(np.rint((weights / units[..., None, :]).cumsum(axis=-2, dtype=float)), axis=-2, prepend=0)
    *stack, rows, columns = weights.shape
    pairs = np.moveaxis(rounded.reshape(*stack, rows // 2, 2, columns // LANES, LANES), (-2, -3), (-4, -1))
    return aligned(pairs.reshape(*stack, columns // LANES, rows * LANES), np.int16), units


@bare
def whole_products(
    image: np.ndarray,
    starts: np.ndarray,
    patch: tuple,
    weights: np.ndarray,
    units: np.ndarray,
    bias: np.ndarray,
    least: float | np.float32,
    result: np.ndarray,
) -> None:
    """As `products`, of an int16 image and an even patch width: `maximum(patch n @ weights * units + bias, least)`.

    A patch with fewer pixels than the weights have rows uses the first of them.
    """
    sums, last = registers(_TILE), len(weights) - 1
    for first in range(0, len(weights), _ACROSS):
        for n in range(0, len(starts), BATCH):
            n1, n2, n3, n4, n5 = following(n, len(starts) - 1)
            at0, at1, at2, at3, at4, at5 = starts[n], starts[n1], starts[n2], starts[n3], starts[n4], starts[n5]
            for each in range(len(_TILE)):
                store(sums, (each * LANES,), 0)
            for z in range(patch[0]):
                for pair in range(patch[1] // 2):
                    for j in range(_ACROSS):
                        x, w = 2 * pair, (min(first + j, last), (z * patch[1] + 2 * pair) * LANES)
                        for i, at in enumerate((at0, at1, at2, at3, at4, at5)):
                            place = ((j * BATCH + i) * LANES,)
                            store(sums, place, add_pairs(load(sums, place), image, (z, at + x), weights, w))
            for j in range(_ACROSS):
                k = min(first + j, last) * LANES
                unit, offset = load(units, (k,)), load(bias, (k,))
                for i, row in enumerate((n, n1, n2, n3, n4, n5)):
                    sum_ = summed(load(sums, ((j * BATCH + i) * LANES,)))
                    store(result, (row, k), higher(sum_ * unit + offset, least))
