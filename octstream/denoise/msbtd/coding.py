"""MSBTD's work on each patch: choose a subdictionary (equation 3), and shrink its coefficients there (equation 4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from octstream.denoise.ssr.coding import taper
from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import Scratch, as_plane, blur, mirror
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store

ROWS, COLUMNS = 3, 20  # of a patch
PIXELS = ROWS * COLUMNS
PADDED = 4 * LANES  # a patch as a vector, with zeros after its pixels
ATOMS = 2 * LANES  # of a subdictionary: the flat patch, then the leading principal components
STRIDE = 5  # columns from one patch to the next; every row starts one
_HIGH_PASS = 3.0  # σ of what is taken away
_WINDOW = np.pad(np.outer(taper(ROWS, 1), taper(COLUMNS, STRIDE)), ((0, 0), (0, -COLUMNS % LANES))).astype(np.float32)

_HIGH_PASS_SCRATCH = Scratch()


@dataclass(frozen=True)
class Multiscale:
    """The multiscale structural dictionary: one orthonormal subdictionary for each cluster of each scale."""

    centroids: np.ndarray  # (pixel, cluster), with no mean and unit length, as `columns` lays them out
    analysis: np.ndarray  # (cluster, pixel, atom)
    synthesis: np.ndarray  # (cluster, atom, padded pixel)


def columns(centroids: np.ndarray) -> np.ndarray:
    """Rows of pixels as the columns that `best_centroids` wants, filled up with copies of the first."""
    filled = np.concatenate([centroids, centroids[[0] * (-len(centroids) % (2 * LANES))]])
    return np.ascontiguousarray(filled[:, :PIXELS].T, np.float32)


@inline
def _better(fit: Any, bias: Any, fold: float, cluster: Any, best: Any, where: Any) -> Any:
    score = higher(fit, fit * fold) + bias
    return higher(score, best), if_less(best, score, cluster, where)


@inline
def _winner(best: Any, where: Any) -> int:
    return int(-largest(if_less(best, largest(best), -1e9, 0 - where)))


@kernel
def best_centroids(
    image: np.ndarray, places: np.ndarray, centroids: np.ndarray, bias: np.ndarray, fold: float
) -> np.ndarray:
    """For the patch at each place, the first centroid with the highest max(p, fold · p) + bias, p being their product.

    A fold of 1 leaves the product as it is, and one of −1 drops its sign.
    """
    last, chosen = len(places) - 1, np.empty(len(places) + 3, np.int64)
    for n in range(0, len(places), 4):
        n1, n2, n3 = min(n + 1, last), min(n + 2, last), min(n + 3, last)
        z0, z1, z2, z3 = places[n, 0], places[n1, 0], places[n2, 0], places[n3, 0]
        x0, x1, x2, x3 = places[n, 1], places[n1, 1], places[n2, 1], places[n3, 1]
        best0 = best1 = best2 = best3 = splat(-np.inf)
        at0 = at1 = at2 = at3 = splat(0)
        for first in range(0, centroids.shape[1], 2 * LANES):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
            for dz in range(ROWS):
                for dx in range(COLUMNS):
                    a, b = (
                        load(centroids, (dz * COLUMNS + dx, first)),
                        load(centroids, (dz * COLUMNS + dx, first + LANES)),
                    )
                    p0, p1 = peek(image, (z0 + dz, x0 + dx)), peek(image, (z1 + dz, x1 + dx))
                    p2, p3 = peek(image, (z2 + dz, x2 + dx)), peek(image, (z3 + dz, x3 + dx))
                    a0, a1, a2, a3 = a0 + p0 * a, a1 + p1 * a, a2 + p2 * a, a3 + p3 * a
                    b0, b1, b2, b3 = b0 + p0 * b, b1 + p1 * b, b2 + p2 * b, b3 + p3 * b
            for k, q0, q1, q2, q3 in ((first, a0, a1, a2, a3), (first + LANES, b0, b1, b2, b3)):
                offset, cluster = load(bias, (k,)), ramp() + k
                best0, at0 = _better(q0, offset, fold, cluster, best0, at0)
                best1, at1 = _better(q1, offset, fold, cluster, best1, at1)
                best2, at2 = _better(q2, offset, fold, cluster, best2, at2)
                best3, at3 = _better(q3, offset, fold, cluster, best3, at3)
        chosen[n], chosen[n + 1] = _winner(best0, at0), _winner(best1, at1)
        chosen[n + 2], chosen[n + 3] = _winner(best2, at2), _winner(best3, at3)
    return chosen[: len(places)]


def grid(needed: np.ndarray) -> np.ndarray:
    """(patch, 2): the top left corner of each patch of the grid at whose centre the plane `needed` is above zero."""
    depth, width = needed.shape
    tops, lefts = np.arange(1 - ROWS, depth), np.arange(STRIDE - COLUMNS, width, STRIDE)
    centres = needed[:, (lefts + COLUMNS // 2).clip(0, width - 1)][(tops + ROWS // 2).clip(0, depth - 1)]
    row, column = np.nonzero(centres > 0)
    return np.stack([tops[row], lefts[column]], axis=1)


def high_pass(image: np.ndarray, scratch: Scratch | None = None) -> np.ndarray:
    """The part of a plane by which its patches are told apart."""
    detail = blur(image, _HIGH_PASS, _HIGH_PASS, scratch)
    return np.subtract(image, detail, out=detail)


def select(estimate: np.ndarray, places: np.ndarray, dictionary: Multiscale) -> np.ndarray:
    """For each patch, the subdictionary whose centroid correlates best with its high-pass part, in either sign."""
    detail = high_pass(estimate, _HIGH_PASS_SCRATCH)
    mirror(detail, ROWS, COLUMNS)
    return best_centroids(
        detail, places, dictionary.centroids, np.zeros(dictionary.centroids.shape[1], np.float32), -1.0
    )


def shrink(
    planes: tuple[np.ndarray, np.ndarray, np.ndarray],
    variance: np.ndarray,
    places: np.ndarray,
    chosen: np.ndarray,
    dictionary: Multiscale,
    weights: tuple[float, float, float],
    scratch: Scratch | None = None,
) -> np.ndarray:
    """One reweighted step of equation 4, from three planes: the noisy image, the non-local average, the last estimate.

    With a, β and c their coefficients, v the variance and (p, q, r) the weights, a coefficient is first drawn toward
    the non-local one, to β + (a − β) · s / (s + v) where s = p (c − β)² + q c², and then toward zero, by the factor
    c² / (c² + r v). All three are taken about the mean of the non-local patch, which also keeps what no atom spans.
    """
    for each in planes:
        mirror(each, ROWS, COLUMNS)
    result = as_plane(planes[1], scratch)
    tables = dictionary.analysis, dictionary.synthesis, np.array(weights, np.float32), _WINDOW
    _shrink(*planes, variance, places, chosen, *tables, result)
    return result


@inline
def _change(a: Any, beta: Any, c: Any, variance: Any, weights: np.ndarray) -> Any:
    spread = weights[0] * (c - beta) * (c - beta) + weights[1] * c * c
    drawn = beta + (a - beta) * (spread / (spread + variance))
    return drawn * (c * c / (c * c + weights[2] * variance)) - beta


@kernel
def _shrink(
    noisy: np.ndarray,
    similar: np.ndarray,
    last: np.ndarray,
    variance: np.ndarray,
    places: np.ndarray,
    chosen: np.ndarray,
    analysis: np.ndarray,
    synthesis: np.ndarray,
    weights: np.ndarray,
    window: np.ndarray,
    result: np.ndarray,
) -> None:
    depth, width = noisy.shape
    code, patch = np.empty(ATOMS, np.float32), np.zeros(PADDED + LANES, np.float32)
    for n in range(len(places)):
        z, x, k = places[n, 0], places[n, 1], chosen[n]
        a0 = a1 = b0 = b1 = c0 = c1 = splat(0)
        for dz in range(ROWS):
            for dx in range(COLUMNS):
                d0, d1 = load(analysis, (k, dz * COLUMNS + dx, 0)), load(analysis, (k, dz * COLUMNS + dx, LANES))
                a, b, c = peek(noisy, (z + dz, x + dx)), peek(similar, (z + dz, x + dx)), peek(last, (z + dz, x + dx))
                a0, a1, b0, b1, c0, c1 = a0 + a * d0, a1 + a * d1, b0 + b * d0, b1 + b * d1, c0 + c * d0, c1 + c * d1
        v = peek(variance, (min(max(z + ROWS // 2, 0), depth - 1), min(max(x + COLUMNS // 2, 0), width - 1)))
        mean = if_less(ramp(), 1, b0, 0)
        store(code, (0,), _change(a0 - mean, b0 - mean, c0 - mean, v, weights))
        store(code, (LANES,), _change(a1, b1, c1, v, weights))
        _draw(code, synthesis[k], patch)
        for dz in range(ROWS):
            for dx in range(0, COLUMNS, LANES):
                drawn = load(patch, (dz * COLUMNS + dx,)) * load(window, (dz, dx))
                store(result, (z + dz, x + dx), load(result, (z + dz, x + dx)) + drawn)


@inline
def _draw(code: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    """`result[:PADDED] = code @ rows`."""
    a = b = c = d = splat(0)
    for j in range(len(rows)):
        a, b = a + code[j] * load(rows, (j, 0)), b + code[j] * load(rows, (j, LANES))
        c, d = c + code[j] * load(rows, (j, 2 * LANES)), d + code[j] * load(rows, (j, 3 * LANES))
    store(result, (0,), a)
    store(result, (LANES,), b)
    store(result, (2 * LANES,), c)
    store(result, (3 * LANES,), d)


@kernel
def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right`, whose rows are padded patches. Unlike a BLAS, it sums in one order whatever the thread count."""
    result = np.empty((len(left), PADDED), np.float32)
    for i in range(len(left)):
        _draw(left[i], right, result[i])
    return result
