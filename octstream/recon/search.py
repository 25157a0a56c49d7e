"""The non-local average (equations 8 and 9): each pixel becomes the weighted mean of those with similar patches."""

from functools import lru_cache
from typing import Any

import numpy as np

from octstream.recon.jit import inline, kernel
from octstream.recon.plane import blur, mirror, plane
from octstream.recon.settings import Search
from octstream.recon.simd import LANES, higher, if_less, largest, load, ramp, splat, store

_BATCH = 4  # candidates compared at once, sharing the loads of the pixel's own patch


def _grid(size: tuple[int, int], step: tuple[int, int]) -> np.ndarray:
    """(n, 2) offsets that cover `size` pixels around the origin."""
    axes = [[i for i in range(-(n // 2), n - n // 2) if i % by == 0] for n, by in zip(size, step, strict=True)]
    return np.array([(dz, dx) for dz in axes[0] for dx in axes[1]], np.int64)


@lru_cache(maxsize=32)
def _plan(settings: Search) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]:
    candidates = _grid(settings.window, settings.step)
    candidates = candidates[candidates.any(axis=1)]
    priors = np.exp(-0.5 * ((candidates / (settings.falloff or np.inf)) ** 2).sum(axis=1))
    candidates, priors = candidates[priors > 0.05], priors[priors > 0.05]
    spare = -len(priors) % _BATCH
    taps = _grid(settings.patch, settings.patch_step)
    rows, columns = abs(candidates).max(axis=0, initial=0) + abs(taps).max(axis=0)
    candidates, priors = np.pad(candidates, ((0, spare), (0, 0))), np.pad(priors, (0, spare)).astype(np.float32)
    return candidates, priors, taps, (int(rows), int(columns))


def nonlocal_average(
    image: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    settings: Search,
    strength: float,
    scratch: str | None = None,
) -> np.ndarray:
    """Average a plane over the similar patches in each pixel's search window. All the arrays are planes of one size.

    A candidate's weight is (1 − d/4)⁴, close to exp(−d), where d is the mean squared difference of the two patches
    over `variance` · (tolerance · strength)². Vectors in which `needed` is nowhere above zero are left as they are.
    The time is proportional to the candidates times the pixels compared in a patch.
    """
    candidates, priors, taps, reach = _plan(settings)
    guide = image if settings.blur == (0, 0) else blur(image, *settings.blur, "guide")
    for each in (image, guide, labels):
        mirror(each, *reach)
    result = plane(image.shape, scratch)
    sharpness = 0.25 / (len(taps) * (settings.tolerance * strength) ** 2)
    keep = settings.keep if settings.keep and settings.keep <= np.count_nonzero(priors) else 0
    _average(
        image, guide, variance, labels, needed, candidates, priors, taps, sharpness, settings.other_layer, keep, result
    )
    return result


@inline
def _weight(distance: Any, sharpness: Any, label: Any, other: Any, prior: float, other_layer: Any) -> Any:
    w = higher(1 - distance * sharpness, 0)
    w *= w
    return w * w * if_less((label - other) * (label - other), 0.5, prior, prior * other_layer)


@kernel
def _average(
    image: np.ndarray,
    guide: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    candidates: np.ndarray,
    priors: np.ndarray,
    taps: np.ndarray,
    sharpness: float,
    other_layer: float,
    keep: int,
    result: np.ndarray,
) -> None:
    depth, width = image.shape
    weights = np.empty((len(priors), LANES), np.float32)
    other = np.float32(other_layer)
    for z in range(depth):
        for x in range(0, width, LANES):
            value = load(image, (z, x))
            if largest(if_less(ramp() + x, width, load(needed, (z, x)), 0)) <= 0:
                store(result, (z, x), value)
                continue
            k, label = sharpness / load(variance, (z, x)), load(labels, (z, x))
            for n in range(0, len(priors), _BATCH):
                z0, x0 = z + candidates[n, 0], x + candidates[n, 1]
                z1, x1 = z + candidates[n + 1, 0], x + candidates[n + 1, 1]
                z2, x2 = z + candidates[n + 2, 0], x + candidates[n + 2, 1]
                z3, x3 = z + candidates[n + 3, 0], x + candidates[n + 3, 1]
                d0 = d1 = d2 = d3 = splat(0)
                for t in range(len(taps)):
                    dz, dx = taps[t, 0], taps[t, 1]
                    own = load(guide, (z + dz, x + dx))
                    e0, e1 = load(guide, (z0 + dz, x0 + dx)) - own, load(guide, (z1 + dz, x1 + dx)) - own
                    e2, e3 = load(guide, (z2 + dz, x2 + dx)) - own, load(guide, (z3 + dz, x3 + dx)) - own
                    d0, d1, d2, d3 = d0 + e0 * e0, d1 + e1 * e1, d2 + e2 * e2, d3 + e3 * e3
                store(weights, (n, 0), _weight(d0, k, label, load(labels, (z0, x0)), priors[n], other))
                store(weights, (n + 1, 0), _weight(d1, k, label, load(labels, (z1, x1)), priors[n + 1], other))
                store(weights, (n + 2, 0), _weight(d2, k, label, load(labels, (z2, x2)), priors[n + 2], other))
                store(weights, (n + 3, 0), _weight(d3, k, label, load(labels, (z3, x3)), priors[n + 3], other))

            least = splat(0)
            if keep:  # bisect for the weight that `keep` candidates exceed, the pixel itself being one
                for bit in range(1, 15):
                    trial, count = least + 0.5**bit, splat(1)
                    for n in range(len(priors)):
                        count += if_less(trial, load(weights, (n, 0)), 1, 0)
                    least = if_less(count, keep, least, trial)
            sum_ = splat(1)
            for n in range(len(priors)):
                w = load(weights, (n, 0))
                w = if_less(least, w, w, 0)
                value += w * load(image, (z + candidates[n, 0], x + candidates[n, 1]))
                sum_ += w
            store(result, (z, x), value / sum_)
