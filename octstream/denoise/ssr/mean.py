"""The weighted mean of a window's aligned slices, in which nothing shows that one neighbour alone has."""

import math
from collections.abc import Mapping

import numpy as np

from octstream.kernels.jit import bare, inline, kernel
from octstream.kernels.plane import Scratch, mirror_in_place, plane, sheet
from octstream.kernels.resample import between
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, peek, ramp, splat, store
from octstream.kernels.taps import gaussian
from octstream.prepare.align import moved
from octstream.prepare.noise import typical_size
from octstream.prepare.speckle import MIRRORED, Unskewed
from octstream.prepare.window import MOST_NEIGHBOURS, Aligned, Window, padded

_ROWS = gaussian(1.4)  # a neighbour is judged on a few rows of a strip
_PASSED = float(_ROWS @ _ROWS)  # the share of white noise's variance that they leave
_ODD, _FOREIGN = 3.3, 5.2  # σ by which it departs from the window, when it begins to count less and counts for nothing
_HEAVIEST = 1.3  # of a neighbour that is an average of repeats: it is cleaner, but still another place

_MEAN = Scratch()


def window_mean(window: Window, slices: Mapping[int, Unskewed], falloff: float) -> tuple[np.ndarray, float]:
    """A mirrored plane on the scale of the slice's own, and its σ over that one's. There must be a neighbour."""
    own, bscan, mean = slices[0], window.own.bscan, plane(slices[0].image.shape, _MEAN, np.int16)
    others = padded(
        [(slices[at].image, slices[at].zero, slices[at].step, falloff ** abs(at)) for at in window.neighbours]
    )
    variance = bscan.noise.typical**2 * _PASSED / bscan.strip_width
    share = _fuse(
        own.image, own.zero, own.step, others, window.aligned, window.pooled, bscan.strip_width, variance, mean
    )
    return mean, share


@kernel
def _fuse(
    own: np.ndarray,
    zero: float,
    step: float,
    others: tuple[tuple[np.ndarray, float, float, float], ...],
    aligned: Aligned,
    pooled: np.ndarray,
    strip_width: int,
    variance: float,
    mean: np.ndarray,
) -> float:
    """`others` are each neighbour's image, zero, step and nearness. `variance` is that of the noise in `_oddness`."""
    # For each neighbour: its weight, and the gain and bias that bring it to the slice's scale.
    weights, gains, biases = np.zeros((3, MOST_NEIGHBOURS), np.float32)
    moves, whole, noise = np.zeros((MOST_NEIGHBOURS, -(-own.shape[1] // LANES)), np.int64), 1.0, 1.0
    for t in range(aligned.used):
        _, their_zero, their_step, nearness = others[t]
        weights[t], shifts = min(aligned.weights[t], _HEAVIEST) * nearness, aligned.shifts[t]
        gains[t], biases[t] = their_step / step, (their_zero - zero - aligned.offsets[t]) / step
        whole, noise = whole + weights[t], noise + weights[t] ** 2 * aligned.noises[t]
        for v in range(moves.shape[1]):  # whole rows, since interpolating between rows would blur the layers more
            left, right, share = between(min(v * LANES + LANES // 2, own.shape[1] - 1), strip_width, len(shifts))
            moves[t, v] = np.rint(shifts[left] + share * (shifts[right] - shifts[left]))
    weights /= whole

    images = others[0][0], others[1][0], others[2][0], others[3][0]
    _average(own, np.float32(1 / whole), images, moves, weights * gains, (weights * biases).sum(), mean)
    for t in range(aligned.used):
        odd = _oddness(aligned.strips[t], aligned.shifts[t], aligned.offsets[t], pooled, variance * aligned.noises[t])
        _withdraw(odd, strip_width, images[t], moves[t], gains[t], biases[t], weights[t], own, mean)
    mirror_in_place(mean, *MIRRORED)
    # Slices that overlap, or are copies, share their noise, and their mean removes less of it than it should.
    was = typical_size(own)
    return min(max(math.sqrt(noise) / whole, 0.92 * typical_size(mean) / was if was else 0), 0.999)


@inline
def _source(z: int, depth: int) -> int:
    """A row past either end is a reflected one."""
    return max(min(abs(z), 2 * depth - 2 - abs(z)), 0)


@kernel
def _average(
    own: np.ndarray,
    weight: np.float32,
    images: tuple[np.ndarray, ...],
    moves: np.ndarray,
    weights: np.ndarray,
    bias: np.float32,
    result: np.ndarray,
) -> None:
    depth, (a, b, c, d) = len(own), images
    wa, wb, wc, wd = peek(weights, (0,)), peek(weights, (1,)), peek(weights, (2,)), peek(weights, (3,))
    places, reach, pitch = np.empty_like(moves), np.abs(moves).max(), a.strides[0] // a.itemsize
    for z in range(depth):
        if not reach < z < depth - reach:  # in between, each row's sources lie where the last one's did
            for t in range(len(moves)):
                for v in range(moves.shape[1]):
                    places[t, v] = (_source(z + moves[t, v], depth) - z) * pitch + v * LANES
        for v in range(moves.shape[1]):
            value = load(own, (z, v * LANES)) * weight + bias
            value += wa * load(a, (z, places[0, v])) + wb * load(b, (z, places[1, v]))
            value += wc * load(c, (z, places[2, v])) + wd * load(d, (z, places[3, v]))
            store(result, (z, v * LANES), value)


@kernel
def _oddness(strips: np.ndarray, shifts: np.ndarray, offset: float, pooled: np.ndarray, variance: float) -> np.ndarray:
    """From 0 to 1, how far each row of each of a neighbour's strips stands out from the window."""
    (count, depth), reach, scale = pooled.shape, len(_ROWS) // 2, np.float32(1 / (_FOREIGN**2 - _ODD**2))
    result, gain = sheet(count + 1, depth), np.float32(scale / variance)
    for s in range(count + 1):  # each strip's departure is held one row on, until the turn after it is stored
        if s < count:
            shift = int(np.rint(shifts[s]))
            store(result, (s + 1, -LANES), 0)
            for z in range(0, depth + LANES, LANES):
                here = load(pooled, (s, z))
                departure = moved(strips, s, z, shift, np.float32(offset), here) - here
                store(result, (s + 1, z), if_less(ramp() + z, depth, departure, 0))
        if s:
            for z in range(0, depth, LANES):
                value = splat(0)
                for k in range(len(_ROWS)):
                    value += _ROWS[k] * load(result, (s, z + k - reach))
                store(result, (s - 1, z), lower(higher(value * value * gain - _ODD**2 * scale, 0), 1))
    return result[:count]


@bare
def _withdraw(
    odd: np.ndarray,
    strip_width: int,
    image: np.ndarray,
    moves: np.ndarray,
    gain: np.float32,
    bias: np.float32,
    weight: np.float32,
    own: np.ndarray,
    mean: np.ndarray,
) -> None:
    """Where a neighbour stands out from the window, put the slice in its place: a lesion there must not show here."""
    count, depth = odd.shape
    for v in range(len(moves)):
        x = v * LANES
        first, last = x // strip_width, min((x + LANES - 1) // strip_width, count - 1)
        for top in range(0, depth, LANES):
            most = splat(0)
            for s in range(first, last + 1):
                most = higher(most, load(odd, (s, top)))
            for z in range(top, min(top + LANES, depth) if largest(most) > 0 else top):
                share = splat(0)
                for s in range(first, last + 1):
                    share = if_less(ramp(), s * strip_width - x, share, peek(odd, (s, z)))
                theirs = load(image, (_source(z + moves[v], depth), x)) * gain + bias
                store(mean, (z, x), load(mean, (z, x)) + (load(own, (z, x)) - theirs) * share * weight)
