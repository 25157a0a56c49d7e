"""A label for each pixel: its layer or, outside the layers, whether its region is dark or bright."""

import math

import numpy as np

from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import blurred, byte_image, sheet
from octstream.kernels.resample import between, strip_interpolator, strips_into, widen_into
from octstream.kernels.simd import LANES, higher, if_less, load, lower, poke, ramp, splat, store, total
from octstream.kernels.taps import gaussian
from octstream.model.scan import BRIGHT
from octstream.prepare.window import Window

_CELL_ROWS = 4  # regions are worked out on cells, which are this many rows of a strip
_DOWN, _ACROSS = gaussian(1.0), gaussian(1.2)


def labelled(window: Window, boundaries: np.ndarray, upsample: int = 1, flipped: bool = False) -> np.ndarray:
    """The uint8 labels of a window's frame, `upsample` times as wide, as are the `boundaries` of its segmentation.

    `flipped` says that those are upside down.
    """
    bscan, noise = window.own.bscan, window.own.bscan.noise
    (depth, width), (row_bin, column_bin) = bscan.frame.shape, bscan.encoding.binning
    labels = byte_image(depth, width * upsample)
    apart = 4 * float(noise.sigmas[0]) / math.sqrt(8 * _CELL_ROWS * window.frames * bscan.strip_width)
    across = strip_interpolator(len(bscan.strips), width, bscan.strip_width * column_bin, upsample)
    edges, levels = boundaries[::-1] if flipped else boundaries, (noise.floor, noise.peak, apart)
    _label(window.pooled, np.ascontiguousarray(edges), flipped, levels, row_bin, *across, labels)
    return labels


@kernel
def _label(
    strips: np.ndarray,
    edges: np.ndarray,
    flipped: bool,
    levels: tuple[float, float, float],
    row_bin: int,
    starts: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
) -> None:
    """`edges` are in the order of their rows. `labels` must have room for a vector past its last row."""
    depth, width = labels.shape
    rows, highest, lowest = sheet(len(edges), width), np.inf, -np.inf
    for k in range(len(edges)):
        for x in range(width):
            poke(rows, (k, x), edges[k, x])
            if not np.isnan(edges[k, x]):
                highest, lowest = min(highest, edges[k, x]), max(lowest, edges[k, x])

    cells = sheet(-(-strips.shape[1] // _CELL_ROWS), len(strips))
    strips_into(strips, variable(_CELL_ROWS), cells)
    cells, ends = blurred(cells, _DOWN, _ACROSS, 0), sheet(variable(2), len(strips))
    for s in range(len(strips)):
        x = (2 * s + 1) * width // (2 * len(strips))
        poke(ends, (0, s), edges[0, x] / (_CELL_ROWS * row_bin) - 1.5)
        poke(ends, (1, s), edges[-1, x] / (_CELL_ROWS * row_bin) + 0.5)
    split, wide = _two_means(cells, ends, levels[0], levels[1], levels[2]), sheet(len(cells), width)
    widen_into(cells, starts, weights, wide)

    for z in range(depth):
        row = np.float32(z + 0.5)
        above, below, share = between(z, _CELL_ROWS * row_bin, len(wide))
        for x in range(0, width, LANES):
            upper = load(wide, (above, x))
            value = if_less(split, upper + share * (load(wide, (below, x)) - upper), BRIGHT, 0)
            if highest <= row <= lowest:
                for k in range(BRIGHT - 1):
                    inside = if_less(row, load(rows, (k + 1, x)), BRIGHT - 1 - k if flipped else k + 1, value)
                    value = if_less(load(rows, (k, x)), row + 1e-3, inside, value)
            store(labels, (z, x), value)


@kernel
def _two_means(cells: np.ndarray, ends: np.ndarray, floor: float, peak: float, noise: float) -> float:
    """k-means with K=2 on the cells that are not between the retina's `ends`: the level that parts the two clusters.

    Infinite if the clusters are no further apart than `noise`.
    """
    dark, bright = floor, floor + 0.4 * (peak - floor)
    for _ in range(6):
        split = (dark + bright) / 2
        dark_sum = dark_count = bright_sum = bright_count = splat(0)
        for z in range(cells.shape[0]):
            for x in range(0, cells.shape[1], LANES):
                outside = if_less(load(ends, (0, x)), z, if_less(z, load(ends, (1, x)), 0, 1), 1)
                outside = if_less(ramp() + x, cells.shape[1], outside, 0)
                level = if_less(0, outside, load(cells, (z, x)) - split, 0)
                below = if_less(level, 0, outside, 0)
                dark_sum, dark_count = dark_sum + lower(level, 0), dark_count + below
                bright_sum, bright_count = bright_sum + higher(level, 0), bright_count + outside - below
        if total(dark_count):
            dark = split + total(dark_sum) / total(dark_count)
        if total(bright_count):
            bright = split + total(bright_sum) / total(bright_count)
    return (dark + bright) / 2 if bright - dark > noise else np.inf
