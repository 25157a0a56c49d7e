"""MSBTD's work on each patch: choose a subdictionary (equation 3), and shrink its coefficients there (equation 4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from octstream.denoise.cells import sine_taper
from octstream.kernels.jit import inline, kernel, variable
from octstream.kernels.plane import Scratch, as_plane, blur, mirror
from octstream.kernels.products import products
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store, total

ROWS, COLUMNS = 6, 10  # of a patch: as many pixels as the paper's 3×20, which follows a slope or a spot less well
PIXELS = ROWS * COLUMNS
PADDED = 4 * LANES  # a patch as a vector, with zeros after its pixels
ATOMS = LANES  # of a subdictionary: the flat patch, then the leading principal components
STRIDE = 2, 3  # from one patch to the next
_CHUNK = 24  # patches whose fits stay in the cache
_HIGH_PASS = 3.0  # σ of what is taken away
_WINDOW = np.pad(
    np.outer(sine_taper(ROWS, STRIDE[0]), sine_taper(COLUMNS, STRIDE[1])), ((0, 0), (0, -COLUMNS % LANES))
).astype(np.float32)

_HIGH_PASS_SCRATCH = Scratch()


@dataclass(frozen=True)
class Multiscale:
    """The multiscale structural dictionary: one orthonormal subdictionary for each cluster of each scale."""

    span: np.ndarray  # (pixel, direction): the few orthonormal patches that make up nearly all of each centroid
    centroids: np.ndarray  # (direction, cluster), of unit length, filled up to whole vectors with zeros
    analysis: np.ndarray  # (cluster, pixel, atom)
    synthesis: np.ndarray  # (cluster, atom, padded pixel)
    spectra: np.ndarray  # (cluster, atom): each atom's share of the energy of the cluster's patches; none for the flat

    @classmethod
    def of(cls, centroids: np.ndarray, bases: np.ndarray, spectra: np.ndarray) -> "Multiscale":
        """From (cluster, pixel) centroids, (cluster, atom, pixel) bases and their spectra."""
        span = np.linalg.svd(_unit(centroids))[2][:LANES].T
        centroids = np.pad(_unit(centroids @ span), ((0, -len(centroids) % LANES), (0, 0)))
        tables = span, centroids.T, bases.mT, np.pad(bases, ((0, 0), (0, 0), (0, PADDED - PIXELS))), spectra
        return cls(*(np.ascontiguousarray(table, np.float32) for table in tables))


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-20)


@kernel
def _best_centroids(image: np.ndarray, places: np.ndarray, span: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    starts, chosen = places[:, 0] * (image.strides[0] // 4) + places[:, 1], np.empty(len(places), np.int64)
    fits, nothing = np.empty((_CHUNK, centroids.shape[1]), np.float32), np.zeros(centroids.shape[1], np.float32)
    reduced, rows, lowest = np.empty((_CHUNK, LANES), np.float32), np.arange(_CHUNK) * LANES, np.float32(-np.inf)
    for first in range(0, len(places), _CHUNK):
        count = min(_CHUNK, len(places) - first)
        patch, row = (variable(ROWS), variable(COLUMNS)), (variable(1), variable(LANES))
        products(image, starts[first : first + count], patch, span, nothing, lowest, reduced)
        products(reduced, rows[:count], row, centroids, nothing, lowest, fits)
        for n in range(count):
            best = where = splat(0)
            for k in range(0, centroids.shape[1], LANES):
                fit = load(fits, (n, k)) * load(fits, (n, k))
                best, where = higher(fit, best), if_less(best, fit, ramp() + k, where)
            chosen[first + n] = largest(if_less(best, largest(best), 0, where))
    return chosen


def grid(needed: np.ndarray) -> np.ndarray:
    """(patch, 2): the top left corner of each patch of the grid at whose centre the plane `needed` is above zero."""
    depth, width = needed.shape
    tops, lefts = np.arange(STRIDE[0] - ROWS, depth, STRIDE[0]), np.arange(STRIDE[1] - COLUMNS, width, STRIDE[1])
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
    return _best_centroids(detail, places, dictionary.span, dictionary.centroids)


def shrink(
    planes: tuple[np.ndarray, np.ndarray, np.ndarray],
    variance: np.ndarray,
    places: np.ndarray,
    chosen: np.ndarray,
    dictionary: Multiscale,
    weights: tuple[float, float, float, float],
    scratch: Scratch | None = None,
) -> np.ndarray:
    """One reweighted step of equation 4, from three planes: the noisy image, the non-local average, the last estimate.

    With a, β and c their coefficients, v the variance and (p, q, r, u) the weights, an atom's energy e is (1 − u) c²,
    plus u times its usual share of the patch's. A coefficient is first drawn toward the non-local one, to
    β + (a − β) · s / (s + v) where s = p (c − β)² + q e, and then toward zero, by the factor e / (e + r v). All three
    are taken about the mean of the non-local patch, which also keeps what no atom spans.
    """
    for each in planes:
        mirror(each, ROWS, COLUMNS)
    result = as_plane(planes[1], scratch)
    tables = dictionary.analysis, dictionary.synthesis, dictionary.spectra, np.array(weights, np.float32), _WINDOW
    _shrink(*planes, variance, places, chosen, *tables, result)
    return result


@inline
def _change(a: Any, beta: Any, c: Any, spectrum: Any, variance: Any, weights: np.ndarray) -> Any:
    detail = if_less(ramp(), 1, 0, c * c)
    energy = c * c + weights[3] * (spectrum * total(detail) - detail)
    spread = weights[0] * (c - beta) * (c - beta) + weights[1] * energy
    drawn = beta + (a - beta) * (spread / (spread + variance))
    return drawn * (energy / (energy + weights[2] * variance)) - beta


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
    spectra: np.ndarray,
    weights: np.ndarray,
    window: np.ndarray,
    result: np.ndarray,
) -> None:
    depth, width = noisy.shape
    code, patch = np.empty(ATOMS, np.float32), np.zeros(PADDED + LANES, np.float32)
    for n in range(len(places)):
        z, x, k = places[n, 0], places[n, 1], chosen[n]
        a = b = c = splat(0)
        for dz in range(ROWS):
            for dx in range(COLUMNS):
                atoms = load(analysis, (k, dz * COLUMNS + dx, 0))
                a += peek(noisy, (z + dz, x + dx)) * atoms
                b += peek(similar, (z + dz, x + dx)) * atoms
                c += peek(last, (z + dz, x + dx)) * atoms
        v = peek(variance, (min(max(z + ROWS // 2, 0), depth - 1), min(max(x + COLUMNS // 2, 0), width - 1)))
        mean = if_less(ramp(), 1, b, 0)
        store(code, (0,), _change(a - mean, b - mean, c - mean, load(spectra, (k, 0)), v, weights))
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
