"""The non-local average (equations 8 and 9): each pixel becomes the weighted mean of those with similar patches."""

from functools import lru_cache
from typing import Any

import numpy as np

from octstream.denoise.settings import Search
from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import MARGIN_ROWS, Scratch, blur, mirror, plane
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, ramp, splat, store

_SHEARS, _SHEAR_STEP = 96, 1 / 48  # slopes of up to two rows for a column, either way
_BATCH = 4  # candidates compared at once, sharing the loads of the pixel's own patch

_GUIDE = Scratch()


def _grid(size: tuple[int, int], step: tuple[int, int]) -> np.ndarray:
    """(n, 2) offsets that cover `size` pixels around the origin."""
    axes = [[i for i in range(-(n // 2), n - n // 2) if i % by == 0] for n, by in zip(size, step, strict=True)]
    return np.array([(dz, dx) for dz in axes[0] for dx in axes[1]], np.int64)


@lru_cache(maxsize=32)
def _plan(settings: Search, sheared: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, int]]:
    """The candidates (shear, candidate, 2), their prior weights, the patch's taps, and how far all of them reach."""
    candidates, taps = _grid(settings.window, settings.step), _grid(settings.patch, settings.patch_step)
    nth = abs(candidates[:, 1]) // settings.step[1]
    candidates[:, 1] += np.sign(candidates[:, 1]) * np.rint(settings.widening * nth * (nth - 1) / 2).astype(int)
    candidates = candidates[abs(candidates[:, 1]) <= settings.window[1] // 2]
    priors = np.exp(-0.5 * ((candidates / (settings.falloff or np.inf)) ** 2).sum(axis=1))
    useful = candidates.any(axis=1) & (priors > 0.05)
    spare = -useful.sum() % _BATCH
    candidates, priors = np.pad(candidates[useful], ((0, spare), (0, 0))), np.pad(priors[useful], (0, spare))
    shears = np.arange(-_SHEARS, _SHEARS + 1) * _SHEAR_STEP if sheared else np.zeros(1)
    offsets = np.repeat(candidates[None], len(shears), axis=0)
    room = MARGIN_ROWS - abs(taps[:, 0]).max()
    offsets[..., 0] = np.clip(offsets[..., 0] + np.rint(shears[:, None] * candidates[:, 1]), -room, room)
    rows, columns = abs(offsets).max(axis=(0, 1), initial=0) + abs(taps).max(axis=0)
    return offsets, priors.astype(np.float32), taps, (int(rows), int(columns))


def nonlocal_average(
    image: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    settings: Search,
    strength: float,
    scratch: Scratch | None = None,
    slopes: np.ndarray | None = None,
) -> np.ndarray:
    """Average a plane over the similar patches in each pixel's search window. The planes are all of one size.

    A candidate's weight is (1 − d/4)⁴, close to exp(−d), where d is the mean squared difference of the two patches
    over `variance` · (tolerance · strength)², plus a penalty for each layer between them. The window is sheared to
    follow `slopes`, in rows for a column, which has an entry for each 16 columns of each row. Where `needed` is zero
    for all 16, they are left as they are. Time grows with the candidates times the pixels compared in a patch.
    """
    offsets, priors, taps, reach = _plan(settings, slopes is not None)
    if slopes is None:
        slopes = np.zeros((len(image), -(-image.shape[1] // LANES)), np.float32)
    guide = image if settings.blur == (0, 0) else blur(image, *settings.blur, _GUIDE)
    for each in (image, guide, labels):
        mirror(each, *reach)
    result, pitch = plane(image.shape, scratch), (image.strides[0] // 4, 1)
    sharpness = 0.25 / (len(taps) * (settings.tolerance * strength) ** 2)
    keep = settings.keep if settings.keep and settings.keep <= np.count_nonzero(priors) else 0
    _average(
        image, guide, variance, labels, needed, slopes, offsets @ pitch, priors, taps @ pitch,
        sharpness, 1 - settings.other_layer**0.25, keep, result,
    )  # fmt: skip
    return result


@inline
def _weight(distance: Any, sharpness: Any, layers: Any, penalty: Any, prior: Any) -> Any:
    weight = higher(1 - distance * sharpness - penalty * layers * layers, 0)
    weight *= weight
    return prior * weight * weight


@kernel
def _average(
    image: np.ndarray,
    guide: np.ndarray,
    variance: np.ndarray,
    labels: np.ndarray,
    needed: np.ndarray,
    slopes: np.ndarray,
    offsets: np.ndarray,
    priors: np.ndarray,
    taps: np.ndarray,
    sharpness: float,
    penalty: float,
    keep: int,
    result: np.ndarray,
) -> None:
    """`offsets` (shear, candidate) and `taps` are distances in memory, which the planes of one width share."""
    depth, width = image.shape
    pitch, level, count = image.strides[0] // 4, len(offsets) // 2, len(priors)
    weights, penalties = np.empty((count, LANES), np.float32), splat(penalty)
    for z in range(depth):
        for x in range(0, width, LANES):
            at = z * pitch + x
            value = load(image, (0, at))
            if largest(if_less(ramp() + x, width, load(needed, (z, x)), 0)) <= 0:
                store(result, (z, x), value)
                continue
            shear = np.uint64(min(max(peek(slopes, (z, x // LANES)) / _SHEAR_STEP + level + 0.5, 0), 2 * level))
            k, label, sum_ = sharpness / load(variance, (z, x)), load(labels, (0, at)), splat(1)
            for batch in range(count // _BATCH):
                n = batch * _BATCH
                at0, at1 = at + offsets[shear, np.uint64(n)], at + offsets[shear, np.uint64(n + 1)]
                at2, at3 = at + offsets[shear, np.uint64(n + 2)], at + offsets[shear, np.uint64(n + 3)]
                d0 = d1 = d2 = d3 = splat(0)
                for tap in taps:
                    own = load(guide, (0, at + tap))
                    e0, e1 = load(guide, (0, at0 + tap)) - own, load(guide, (0, at1 + tap)) - own
                    e2, e3 = load(guide, (0, at2 + tap)) - own, load(guide, (0, at3 + tap)) - own
                    d0, d1, d2, d3 = d0 + e0 * e0, d1 + e1 * e1, d2 + e2 * e2, d3 + e3 * e3
                w0 = _weight(d0, k, load(labels, (0, at0)) - label, penalties, peek(priors, (n,)))
                w1 = _weight(d1, k, load(labels, (0, at1)) - label, penalties, peek(priors, (n + 1,)))
                w2 = _weight(d2, k, load(labels, (0, at2)) - label, penalties, peek(priors, (n + 2,)))
                w3 = _weight(d3, k, load(labels, (0, at3)) - label, penalties, peek(priors, (n + 3,)))
                if keep:
                    store(weights, (n, 0), w0)
                    store(weights, (n + 1, 0), w1)
                    store(weights, (n + 2, 0), w2)
                    store(weights, (n + 3, 0), w3)
                else:
                    first = w0 * load(image, (0, at0)) + w1 * load(image, (0, at1))
                    value += first + w2 * load(image, (0, at2)) + w3 * load(image, (0, at3))
                    sum_ += w0 + w1 + (w2 + w3)
            if keep:
                least = _least_kept(weights, keep)
                for n in range(count):
                    weight = if_less(least, load(weights, (n, 0)), load(weights, (n, 0)), 0)
                    value += weight * load(image, (0, at + offsets[shear, np.uint64(n)]))
                    sum_ += weight
            store(result, (z, x), value / sum_)


@inline
def _least_kept(weights: np.ndarray, keep: int) -> Any:
    """In each lane, the weight that `keep` candidates exceed, the pixel itself being one. Found by bisection."""
    least, step = splat(0), np.float32(0.5)
    for _ in range(14):
        trial, a, b = least + step, splat(1), splat(0)
        for n in range(0, len(weights), 2):
            a = if_less(trial, load(weights, (n, 0)), a + 1, a)
            b = if_less(trial, load(weights, (n + 1, 0)), b + 1, b)
        least, step = if_less(a + b, keep, least, trial), step * np.float32(0.5)
    return least
