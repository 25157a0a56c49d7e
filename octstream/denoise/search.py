"""The non-local average (equations 8 and 9): each patch becomes the weighted mean of the similar ones near it.

One search serves a cell: the middle of its patch, as large as the stride. So that a vector holds 16 cells, the planes'
columns are dealt into phases: with cells n wide, column x goes to place x // n of phase x % n.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from octstream.denoise.settings import Search
from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import Scratch, blur, plane
from octstream.kernels.ranks import TOP, count_over, store_ranks
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, poke, splat, store

_SHEARS, _SHEAR_STEP = 96, 1 / 48  # slopes of up to two rows for a column, either way
_MOST_ROWS = 22  # that a sheared candidate lies from its cell
_BATCH = 4  # candidates of one phase that are compared at once, sharing the loads of the cell's own patch
_BISECTIONS = 11  # find the J-th greatest weight to a part in 2,000, within which a second one seldom lies

_BLURRED, _PHASES = Scratch(), Scratch()


class _Plan(NamedTuple):
    """Places are distances in the memory of a dealt plane, from the first pixel of a cell."""

    candidates: np.ndarray  # (shear, batch, candidate): where it lies, less its phase
    phases: np.ndarray  # (batch,)
    priors: np.ndarray  # (candidate,)
    taps: np.ndarray  # (phase, tap): the pixels that are compared in the first of a patch's blocks, then its centre
    blocks: int  # in a patch. Each is the next cell's too, so its distance is found once
    pixels: np.ndarray  # (phase, pixel): those of a cell


def _grid(size: tuple[int, int], step: tuple[int, int] = (1, 1)) -> np.ndarray:
    """(n, 2) offsets that cover `size` pixels around the origin."""
    axes = [[i for i in range(-(n // 2), n - n // 2) if i % by == 0] for n, by in zip(size, step, strict=True)]
    return np.array([(dz, dx) for dz in axes[0] for dx in axes[1]], np.int64)


@lru_cache(maxsize=32)
def _candidates(settings: Search, sheared: bool) -> tuple[np.ndarray, np.ndarray]:
    """(shear, candidate, 2) offsets, in whole batches of one phase, and their prior weights."""
    offsets, phases = _grid(settings.window, settings.step), settings.stride[1]
    nth = abs(offsets[:, 1]) // settings.step[1]
    offsets[:, 1] += np.sign(offsets[:, 1]) * np.rint(settings.widening * nth * (nth - 1) / 2).astype(int)
    priors = np.exp(-0.5 * ((offsets / (settings.falloff or np.inf)) ** 2).sum(axis=1))
    useful = offsets.any(axis=1) & (priors > 0.05) & (abs(offsets[:, 1]) <= settings.window[1] // 2)
    groups = [np.flatnonzero(useful & (offsets[:, 1] % phases == phase)) for phase in range(phases)]
    order = np.concatenate([np.resize(each, -(-len(each) // _BATCH) * _BATCH) for each in groups])
    first = np.isin(np.arange(len(order)), np.unique(order, return_index=True)[1])  # the rest only fill a batch
    shears = np.arange(-_SHEARS, _SHEARS + 1) * _SHEAR_STEP if sheared else np.zeros(1)
    offsets = np.repeat(offsets[None, order], len(shears), axis=0)
    offsets[..., 0] = np.clip(offsets[..., 0] + np.rint(shears[:, None] * offsets[..., 1]), -_MOST_ROWS, _MOST_ROWS)
    return offsets, (priors[order] * first).astype(np.float32)


@lru_cache(maxsize=32)
def _plan(settings: Search, sheared: bool, strides: tuple[int, int]) -> _Plan:
    """`strides` lead to the next phase and to the next row."""
    (offsets, priors), cell = _candidates(settings, sheared), settings.stride
    phases = np.arange(cell[1])[:, None]

    def places(pixels: np.ndarray) -> np.ndarray:
        column, phase = np.divmod(pixels[:, 1] + cell[1] // 2 + phases, cell[1])
        return phase * strides[0] + (pixels[:, 0] + cell[0] // 2) * strides[1] + column

    taps, blocks = _grid(settings.patch, settings.patch_step), 1
    across = int(np.ptp(taps[:, 1])) + settings.patch_step[1]
    if not (across % cell[1] or cell[1] % settings.patch_step[1]) and across <= cell[1] * LANES // 2:
        taps, blocks = taps[taps[:, 1] < taps[0, 1] + cell[1]], across // cell[1]
    taps = np.pad(taps, ((0, 1), (0, 0)))
    batches = offsets.reshape(len(offsets), len(priors) // _BATCH, _BATCH, 2)
    columns, phase = np.divmod(batches[..., 1], cell[1])
    candidates = np.ascontiguousarray(batches[..., 0] * strides[1] + columns)
    return _Plan(candidates, phase[0, :, 0].astype(np.uint64), priors, places(taps), blocks, places(_grid(cell)))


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
    """Average a plane over the similar patches in each cell's search window. The planes are all of one size.

    A candidate's weight is (1 − d/4)⁴, close to exp(−d), where d is the mean squared difference of the two patches
    over `variance` · (tolerance · strength)², plus a penalty for each layer between their centres. The window is
    sheared to follow `slopes`, in rows for a column, which has an entry for each 16 columns of each row. Where `needed`
    is zero for a vector of cells, they are left as they are. Time grows with the cells, times the candidates, times the
    pixels compared in a patch.
    """
    (offsets, priors), cell = _candidates(settings, slopes is not None), settings.stride
    rows, columns = map(int, abs(offsets).max(axis=(0, 1), initial=0) + np.add(settings.patch, cell))
    (depth, width), columns = image.shape, columns // cell[1] + 1
    sources = [labels, image, *([] if settings.blur == (0, 0) else [blur(image, *settings.blur, _BLURRED)])]
    dealt = plane((len(sources), cell[1], depth + 2 * rows, -(-width // cell[1]) + 2 * columns + LANES), _PHASES)
    down, across = _reflected(depth, rows, dealt.shape[2]), _reflected(width, columns * cell[1], dealt[0, :, 0].size)
    for source, phases in zip(sources, dealt, strict=True):
        _deal(source, down, across, phases)
    labels, pixels, *guide = dealt[:, 0, rows:, columns:]
    plan = _plan(settings, slopes is not None, (dealt.strides[1] // 4, dealt.strides[2] // 4))
    result, slopes = plane(image.shape, scratch), np.zeros((1, 1), np.float32) if slopes is None else slopes
    result[...] = image
    sharpness = 0.25 / ((plan.taps.shape[1] - 1) * plan.blocks * (settings.tolerance * strength) ** 2)
    keep = settings.keep if settings.keep and settings.keep <= np.count_nonzero(priors) else 0
    _average(
        pixels, guide[0] if guide else pixels, labels, variance, needed, slopes, plan, cell,
        sharpness, 1 - settings.other_layer**0.25, keep, _vectors(len(priors)), result,
    )  # fmt: skip
    return result


def _vectors(count: int) -> np.ndarray:
    """(count, lane), each on a line of the cache, with room for one more after the last."""
    return np.asarray(plane((1, count * LANES))).reshape(count, LANES)


@lru_cache(maxsize=32)
def _reflected(size: int, before: int, count: int) -> np.ndarray:
    """`count` indices into an axis of that size, from `before` its start."""
    return np.pad(np.arange(size, dtype=np.uint64), (before, count - before - size), "symmetric")


@kernel
def _deal(image: np.ndarray, rows: np.ndarray, columns: np.ndarray, phases: np.ndarray) -> None:
    for z in range(len(rows)):
        for phase in range(len(phases)):
            for x in range(phases.shape[2]):
                poke(phases, (phase, z, x), peek(image, (rows[z], columns[np.uint64(x * len(phases) + phase)])))


@inline
def _batch(places: np.ndarray, batch: int, at: int) -> tuple[int, int, int, int]:
    return at + places[batch, 0], at + places[batch, 1], at + places[batch, 2], at + places[batch, 3]


@inline
def _weight(distance: Any, layers: Any, penalty: Any, priors: np.ndarray, n: int) -> Any:
    weight = higher(1 - distance - penalty * layers * layers, 0)
    weight *= weight
    return peek(priors, (n,)) * weight * weight


@kernel
def _average(
    image: np.ndarray,
    guide: np.ndarray,
    labels: np.ndarray,
    variance: np.ndarray,
    needed: np.ndarray,
    slopes: np.ndarray,
    plan: _Plan,
    cell: tuple[int, int],
    sharpness: float,
    penalty: float,
    keep: int,
    weights: np.ndarray,
    result: np.ndarray,
) -> None:
    """The first three planes are dealt, and laid out alike."""
    (depth, width), (rows, columns), (candidates, phases, priors, taps, blocks, pixels) = result.shape, cell, plan
    pitch, level, centre = image.strides[0] // 4, len(candidates) // 2, np.uint64(taps.shape[1] - 1)
    lanes, ranks = np.empty((2, LANES), np.float32), np.empty((len(priors), LANES), np.int16)
    penalties, cells = splat(penalty), LANES + 1 - blocks  # the other lanes lack some of their blocks
    for top in range(0, depth, rows):
        z = min(top + rows // 2, depth - 1)
        for left in range(0, width, cells * columns):
            for lane in range(LANES):
                x = min(left + min(lane, cells - 1) * columns + columns // 2, width - 1)
                poke(lanes, (0, lane), peek(needed, (z, x)))
                poke(lanes, (1, lane), peek(variance, (z, x)))
            if largest(load(lanes, (0, 0))) <= 0:
                continue
            slope = slopes[min(z, len(slopes) - 1), min((left + cells * columns // 2) // LANES, slopes.shape[1] - 1)]
            places = candidates[np.uint64(min(max(slope / _SHEAR_STEP + level + 0.5, 0), 2 * level))]
            at = top * pitch + left // columns
            k, label = sharpness / load(lanes, (1, 0)), load(labels, (0, at + taps[0, centre]))
            for batch in range(len(phases)):
                n, phase, (at0, at1, at2, at3) = batch * _BATCH, phases[batch], _batch(places, batch, at)
                d0 = d1 = d2 = d3 = splat(0)
                for t in range(centre):
                    own, tap = load(guide, (0, at + taps[0, t])), taps[phase, t]
                    e0, e1 = load(guide, (0, at0 + tap)) - own, load(guide, (0, at1 + tap)) - own
                    e2, e3 = load(guide, (0, at2 + tap)) - own, load(guide, (0, at3 + tap)) - own
                    d0, d1, d2, d3 = d0 + e0 * e0, d1 + e1 * e1, d2 + e2 * e2, d3 + e3 * e3
                store(weights, (n, 0), d0)
                store(weights, (n + 1, 0), d1)
                store(weights, (n + 2, 0), d2)
                store(weights, (n + 3, 0), d3)
            for batch in range(len(phases)):
                n, (at0, at1, at2, at3) = batch * _BATCH, _batch(places, batch, at + taps[phases[batch], centre])
                d0 = d1 = d2 = d3 = splat(0)
                for block in range(blocks):
                    d0, d1 = d0 + load(weights, (n, block)), d1 + load(weights, (n + 1, block))
                    d2, d3 = d2 + load(weights, (n + 2, block)), d3 + load(weights, (n + 3, block))
                store(weights, (n, 0), _weight(d0 * k, load(labels, (0, at0)) - label, penalties, priors, n))
                store(weights, (n + 1, 0), _weight(d1 * k, load(labels, (0, at1)) - label, penalties, priors, n + 1))
                store(weights, (n + 2, 0), _weight(d2 * k, load(labels, (0, at2)) - label, penalties, priors, n + 2))
                store(weights, (n + 3, 0), _weight(d3 * k, load(labels, (0, at3)) - label, penalties, priors, n + 3))

            scale = 1 / _keep_most(weights, ranks, keep)
            for p in range(min(rows, depth - top) * columns):
                a, b, c, d = load(image, (0, at + pixels[0, p])), splat(0), splat(0), splat(0)
                for batch in range(len(phases)):
                    n, (at0, at1, at2, at3) = batch * _BATCH, _batch(places, batch, at + pixels[phases[batch], p])
                    a += load(weights, (n, 0)) * load(image, (0, at0))
                    b += load(weights, (n + 1, 0)) * load(image, (0, at1))
                    c += load(weights, (n + 2, 0)) * load(image, (0, at2))
                    d += load(weights, (n + 3, 0)) * load(image, (0, at3))
                store(lanes, (0, 0), (a + b + c + d) * scale)
                for lane in range(min(cells, -(-(width - left) // columns))):
                    poke(result, (top + p // columns, left + lane * columns + p % columns), peek(lanes, (0, lane)))


@inline
def _keep_most(weights: np.ndarray, ranks: np.ndarray, keep: int) -> Any:
    """In each lane, zero all but the `keep` greatest weights, of which the cell's own 1 is one. Returns their sum."""
    least, sum_ = splat(0), splat(1)
    if keep:
        for n in range(len(weights)):
            store_ranks(ranks, n, load(weights, (n, 0)) * TOP)
        for turn in range(_BISECTIONS):
            trial = least + (TOP + 1 >> turn + 1)
            least = if_less(count_over(ranks, trial) + 1, keep, least, trial)
    least *= 1 / TOP
    for n in range(0, len(weights), 2):
        a, b = load(weights, (n, 0)), load(weights, (n + 1, 0))
        a, b = if_less(least, a, a, 0), if_less(least, b, b, 0)
        store(weights, (n, 0), a)
        store(weights, (n + 1, 0), b)
        sum_ += a + b
    return sum_
