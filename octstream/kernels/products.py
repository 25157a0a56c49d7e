"""Matrix products of patches that stay where they are. Unlike a BLAS's, their sums are always in one order."""

import numpy as np

from octstream.kernels.jit import bare, inline
from octstream.kernels.simd import LANES, higher, load, peek, store

BATCH = 6  # patches at once: with 16 columns of weights, their sums fill the registers of AVX2


@inline
def following(n: int, last: int) -> tuple[int, int, int, int, int]:
    """The other patches of the batch that starts at n. The last stands in for any past it."""
    return min(n + 1, last), min(n + 2, last), min(n + 3, last), min(n + 4, last), min(n + 5, last)


@bare
def products(
    image: np.ndarray,
    starts: np.ndarray,
    patch: tuple,
    weights: np.ndarray,
    bias: np.ndarray,
    least: float | np.float32,
    result: np.ndarray,
) -> None:
    """`result[n] = maximum(patch n, flattened, @ weights + bias, least)`. `weights` has a multiple of 16 columns.

    `starts` says how far each patch's first pixel lies in memory from the image's. A matrix's rows are patches too.
    """
    for n in range(0, len(starts), BATCH):
        n1, n2, n3, n4, n5 = following(n, len(starts) - 1)
        at0, at1, at2, at3, at4, at5 = starts[n], starts[n1], starts[n2], starts[n3], starts[n4], starts[n5]
        for k in range(0, weights.shape[1], LANES):
            a = b = c = d = e = f = load(bias, (k,))
            for z in range(patch[0]):
                for x in range(patch[1]):
                    w = load(weights, (z * patch[1] + x, k))
                    a, b = a + peek(image, (z, at0 + x)) * w, b + peek(image, (z, at1 + x)) * w
                    c, d = c + peek(image, (z, at2 + x)) * w, d + peek(image, (z, at3 + x)) * w
                    e, f = e + peek(image, (z, at4 + x)) * w, f + peek(image, (z, at5 + x)) * w
            for row, sum_ in ((n, a), (n1, b), (n2, c), (n3, d), (n4, e), (n5, f)):
                store(result, (row, k), higher(sum_, least))
