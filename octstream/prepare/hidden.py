"""Pixels that show no tissue: padding, dead A-scans, NaN, and values far off the scale. They are marked with NaN."""

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import byte_image, sheet
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, peek, poke, ramp, splat, store, total

_LONG_RUN = 32  # equal pixels in a line that noise does not produce by chance
_FRINGE = 8  # JPEG rings within a block of the padding's edge


@kernel
def hide_outside(image: np.ndarray, low: float, high: float) -> tuple[int, float, float]:
    """Hide what is not within these limits. Returns the number of hidden pixels and the extremes of the others."""
    depth, width = image.shape
    count, least, most = 0, splat(np.inf), splat(-np.inf)
    for z in range(depth):
        # Most rows have nothing to hide, which the whole vectors' extremes and sum show more quickly.
        darkest, brightest, sum_ = least, most, splat(0)
        for x in range(0, width if width >= LANES else 0, LANES):
            value = load(image, (z, min(x, width - LANES)))
            darkest, brightest, sum_ = lower(value, darkest), higher(value, brightest), sum_ + value
        if width >= LANES and largest(higher(low - darkest, brightest - high)) <= 0 and np.isfinite(total(sum_)):
            least, most = darkest, brightest
            continue
        hidden = splat(0)
        for x in range(0, width, LANES):
            value = load(image, (z, x))
            value = if_less(value, low, np.nan, if_less(high, value, np.nan, value))
            store(image, (z, x), value)
            hidden += if_less(ramp() + x, width, if_less(value, np.inf, 0, 1), 0)
            value = if_less(ramp() + x, width, value, np.nan)
            least, most = lower(value, least), higher(value, most)
        count += int(total(hidden))
    return count, -largest(0 - least), largest(most)


def hide_markers(image: np.ndarray, low: float, high: float) -> None:
    """Hide an extreme value that lies far from all the others, such as 65535 among 12-bit pixels, or -999."""
    sample = image[::5, ::7]
    others = sample[(sample > low) & (sample < high)]
    if len(others) > sample.size // 10:
        least, most = float(others.min()), float(others.max())
        below, above = least - low > most - least, high - most > most - least
        if most > least and (below or above):
            hide_outside(image, low + 0.01 * (least - low) * below, high - 0.01 * (high - most) * above)


@kernel
def hide_padding(image: np.ndarray) -> None:
    """Hide the runs of one value that reach in from an edge, as a border, a wedge or a dead A-scan does."""
    depth, width = image.shape
    # Each side: its first pixel, the step along it, the step inward, its length, and the way across.
    sides = (
        (0, 0, 0, 1, 1, 0, width, depth),
        (depth - 1, 0, 0, 1, -1, 0, width, depth),
        (0, 0, 1, 0, 0, 1, depth, width),
        (0, width - 1, 1, 0, 0, -1, depth, width),
    )
    least, most = np.inf, -np.inf
    for z in range(0, depth, 1 + depth // 32):
        for x in range(0, width, 1 + width // 16):
            if np.isfinite(image[z, x]):
                least, most = min(least, image[z, x]), max(most, image[z, x])
    ripple = 0.1 * (most - least)
    runs = np.zeros((4, max(depth, width)), np.int64)
    for side in range(4):
        z0, x0, along_z, along_x, in_z, in_x, length, across = sides[side]
        for n in range(length):
            z, x, run = z0 + n * along_z, x0 + n * along_x, 1
            value = peek(image, (z, x))
            while run < across and peek(image, (z + run * in_z, x + run * in_x)) == value:
                run += 1
            if run >= _FRINGE:
                end = min(run + _FRINGE, across)
                while run < end and abs(peek(image, (z + run * in_z, x + run * in_x)) - value) < ripple:
                    run += 1
            runs[side, n] = run
    for side in range(4):
        z0, x0, along_z, along_x, in_z, in_x, length, _ = sides[side]
        for n in range(length):
            shared = runs[side, n]
            for near in range(max(n - 3, 0), min(n + 4, length)):
                shared = min(shared, runs[side, near])
            if shared >= 2 or runs[side, n] >= _LONG_RUN:
                for k in range(runs[side, n]):
                    poke(image, (z0 + n * along_z + k * in_z, x0 + n * along_x + k * in_x), np.nan)


@kernel
def fill_hidden(image: np.ndarray, floor: float) -> np.ndarray:
    """Give each hidden pixel the mean of the nearest others in its layer, or else the background's brightness.

    Returns which they were.
    """
    depth, width = image.shape
    hidden = byte_image(depth, width)
    rows = sheet(variable(2), width)  # this row and the one above, as they were
    store(rows, (0, -LANES), np.nan)
    store(rows, (1, -LANES), np.nan)
    for z in range(depth):
        for x in range(0, width + LANES, LANES):
            store(rows, (z % 2, x), if_less(ramp() + x, width, load(image, (z, x)), np.nan))
        for x in range(0, width, LANES):
            value = load(image, (z, x))
            gaps = if_less(value, np.inf, 0, 1)
            store(hidden, (z, x), gaps)
            if largest(gaps) > 0:
                sum_ = count = splat(0)
                for near in range(x - 3, x + 4):
                    other = load(rows, (z % 2, near))
                    sum_, count = sum_ + if_less(other, np.inf, other, 0), count + if_less(other, np.inf, 1, 0)
                between = (load(rows, (1 - z % 2, x)) + load(image, (z + 1, x))) / 2 if 0 < z < depth - 1 else value
                guess = if_less(0, count, sum_ / count, if_less(between, np.inf, between, floor))
                store(image, (z, x), if_less(0, gaps, guess, value))
    return hidden.view(np.bool_)
