"""Matrix products of patches in 16-bit integers, which are exact, and twice as fast as those of floats."""

import numpy as np

from octstream.kernels.jit import bare
from octstream.kernels.plane import aligned
from octstream.kernels.products import BATCH, following
from octstream.kernels.simd import LANES, add_pairs, higher, load, splat, store, summed

_LARGEST, _ROOM = 32_000, 65_000  # of a weight, and of the sizes in a column together: no sum then overflows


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
    for k in range(len(weights)):
        for n in range(0, len(starts), BATCH):
            n1, n2, n3, n4, n5 = following(n, len(starts) - 1)
            at0, at1, at2, at3, at4, at5 = starts[n], starts[n1], starts[n2], starts[n3], starts[n4], starts[n5]
            a = b = c = d = e = f = splat(0)
            for z in range(patch[0]):
                for pair in range(patch[1] // 2):
                    x, w = 2 * pair, (k, (z * patch[1] + 2 * pair) * LANES)
                    a, b = add_pairs(a, image, (z, at0 + x), weights, w), add_pairs(b, image, (z, at1 + x), weights, w)
                    c, d = add_pairs(c, image, (z, at2 + x), weights, w), add_pairs(d, image, (z, at3 + x), weights, w)
                    e, f = add_pairs(e, image, (z, at4 + x), weights, w), add_pairs(f, image, (z, at5 + x), weights, w)
            unit, offset = load(units, (k * LANES,)), load(bias, (k * LANES,))
            for row, sum_ in ((n, a), (n1, b), (n2, c), (n3, d), (n4, e), (n5, f)):
                store(result, (row, k * LANES), higher(summed(sum_) * unit + offset, least))
