"""From the boundaries at each strip to those at each column, and to a label for each pixel."""

import numpy as np

from octstream.denoise.regions import CELL_ROWS
from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import sheet
from octstream.kernels.resample import between, strip_interpolator, widen_into
from octstream.kernels.simd import (
    LANES,
    higher,
    if_less,
    largest,
    load,
    lower,
    peek,
    poke,
    ramp,
    splat,
    store,
    store_bytes,
)
from octstream.model.scan import BRIGHT
from octstream.segment.gtdp import Layers


def labelled(
    brightness: np.ndarray, layers: Layers | None, rows: np.ndarray, width: int, row_bin: int, step: int, upsample: int
) -> tuple[np.ndarray, np.ndarray]:
    """The boundaries, and the labels of these rows, of an image `width` · `upsample` columns wide.

    `brightness` is above zero in the cells of the bright region. A strip is `step` of the image's columns before
    upsampling, and a strip's row is `row_bin` of its rows.
    """
    columns, count = width * upsample, brightness.shape[1]
    edges, seen = (layers.edges, layers.seen) if layers else (np.zeros((8, count)), np.zeros((8, count), bool))
    labels = np.empty(len(rows) * columns + LANES, np.uint8)[:-LANES].reshape(-1, columns)
    frame = (layers.depth, layers.flipped) if layers else (0, False)
    boundaries = _labelled(
        brightness, edges, seen, *frame, row_bin, *strip_interpolator(count, width, step, upsample), rows, labels
    )
    return boundaries, labels


@kernel
def _labelled(
    brightness: np.ndarray,
    edges: np.ndarray,
    seen: np.ndarray,
    depth: int,
    flipped: bool,
    row_bin: int,
    starts: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    count, columns = edges.shape[1], labels.shape[1]
    # Three blocks of eight rows: the boundaries, where each was found, and where the layer above each is known.
    curves, wide = sheet(variable(24), count), sheet(variable(24), columns)
    for s in range(count):
        last_found = last_seen = False
        for k in range(8):
            found = seen[k, s] and 1 <= edges[k, s] <= depth - 1
            poke(curves, (k, s), edges[k, s] * row_bin)
            poke(curves, (8 + k, s), found)
            poke(curves, (16 + k, s), last_seen and seen[k, s] and (found or last_found))  # it may run off the frame
            last_found, last_seen = found, seen[k, s]
    widen_into(curves, starts, weights, wide)

    tops, bottoms, boundaries = (
        sheet(variable(7), columns),
        sheet(variable(7), columns),
        np.empty((8, columns), np.float32),
    )
    for x in range(0, columns, LANES):
        for k in range(7):
            a, b = load(wide, (k, x)), load(wide, (k + 1, x))
            b = lower(a, b) if flipped else higher(a, b)  # rounding must not cross two that touch
            store(wide, (k + 1, x), b)
            store(tops, (k, x), lower(a, b))
            store(bottoms, (k, x), if_less(0.99, load(wide, (17 + k, x)), higher(a, b), lower(a, b)))
    for k in range(8):
        for x in range(columns):
            poke(boundaries, (k, x), peek(wide, (k, x)) if peek(wide, (8 + k, x)) > 0.99 else np.nan)

    wide = sheet(len(brightness), columns)
    widen_into(brightness, starts, weights, wide)
    label(wide, CELL_ROWS * row_bin, tops, bottoms, rows, labels)
    return boundaries


@kernel
def label(
    brightness: np.ndarray, cell_rows: int, tops: np.ndarray, bottoms: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> None:
    """Fill the uint8 `labels` of these rows of a B-scan. It must have room for a vector past its last row.

    `brightness` is a plane of cells, widened to columns, that is above zero in the bright region. Layer k + 1 takes
    the rows of each column from `tops[k]` up to `bottoms[k]`, which are planes.
    """
    first, last = splat(np.inf), splat(-np.inf)
    for k in range(len(tops)):
        for x in range(0, tops.shape[1], LANES):
            inside = if_less(ramp() + x, tops.shape[1], load(bottoms, (k, x)) - load(tops, (k, x)), 0)
            first = if_less(0, inside, lower(first, load(tops, (k, x))), first)
            last = if_less(0, inside, higher(last, load(bottoms, (k, x))), last)
    highest, lowest = -largest(0 - first), largest(last)
    for z in range(len(rows)):
        row = np.float32(rows[z] + 0.5)
        above, below, share = between(rows[z], cell_rows, len(brightness))
        for x in range(0, labels.shape[1], LANES):
            upper = load(brightness, (above, x))
            value = if_less(0, upper + share * (load(brightness, (below, x)) - upper), BRIGHT, 0)
            if highest <= row <= lowest:
                for k in range(BRIGHT - 1):
                    inside = if_less(row, load(bottoms, (k, x)), k + 1, value)
                    value = if_less(row, load(tops, (k, x)), value, inside)
            store_bytes(labels, (z, x), value)
