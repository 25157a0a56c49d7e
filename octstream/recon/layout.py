"""Where things are in a slice: its layers and the regions outside them, found before and after it is denoised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octstream.recon.align import Match
from octstream.recon.bscan import BScan
from octstream.recon.jit import kernel
from octstream.recon.plane import as_plane, plane
from octstream.recon.regions import CELL_ROWS, Regions, find_regions, label, slopes
from octstream.recon.resample import deepen, strips, widen
from octstream.recon.segment import BRUCH, ILM, IS_OS, OPL_ONL, Layers, refine, segment
from octstream.recon.settings import Background
from octstream.recon.simd import LANES, higher, if_less, load, lower, peek, poke, store
from octstream.recon.stages import stage


@dataclass(frozen=True)
class Layout:
    """Its planes are this thread's scratch, and last until the thread's next `survey`."""

    bscan: BScan
    pooled: np.ndarray  # the strips of the aligned window's mean
    layers: Layers | None
    regions: Regions
    noisiness: float  # σ of the window's mean, over the tissue's contrast

    def across(self, values: np.ndarray) -> np.ndarray:
        """Interpolate a value of each strip to the columns of the B-scan."""
        width = self.bscan.strip_width
        return np.interp(np.arange(self.bscan.image.shape[1]), np.arange(len(values)) * width + (width - 1) / 2, values)

    def widened(self, cells: np.ndarray, upsample: int = 1, scratch: str = "wide cells") -> np.ndarray:
        """Interpolate a plane of cells to the columns of the B-scan, at `upsample` times its width."""
        return _widened(cells, self.bscan.image.shape[1], self.bscan.strip_width, upsample, scratch)

    def expand(self, cells: np.ndarray, rows: np.ndarray, result: np.ndarray, upsample: int = 1) -> np.ndarray:
        """Interpolate a plane of cells to these rows of the B-scan."""
        return deepen(self.widened(cells, upsample), rows, CELL_ROWS, result)

    def tissue_rows(self) -> np.ndarray:
        """The rows that have tissue, and a few around them, in order from the vitreous to the sclera."""
        busy = np.convolve(self.regions.tissue.max(axis=1) > 0, [True] * 3, "same")
        rows = np.flatnonzero(np.repeat(busy, CELL_ROWS)[: len(self.bscan.image)])
        return rows[::-1].copy() if self.layers and self.layers.flipped else rows

    def slopes(self, rows: np.ndarray) -> np.ndarray | None:
        """The layers' slope at each 16 columns of these rows, with the retina upright."""
        if self.layers is None:
            return None
        cells = np.empty((len(self.regions.tissue), -(-self.bscan.image.shape[1] // LANES)), np.float32)
        slopes(self.layers.rows[[ILM, OPL_ONL, IS_OS, BRUCH]], self.bscan.strip_width, cells)
        return cells[(self.layers.depth - 1 - rows if self.layers.flipped else rows) // CELL_ROWS]

    def labels(self, rows: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Fill a plane with the labels of these rows, for choosing dictionaries: any clear detail counts as bright."""
        clear = plane(self.regions.tissue.shape, "clear")
        np.greater(self.regions.brightness, 0, out=clear)
        if self.regions.tissue.min() < 1:
            np.maximum(clear, self.regions.tissue, out=clear)
        clear -= 0.5
        result[...] = _labelled(clear, self.layers, rows, result.shape[1], 1, self.bscan.strip_width, 1)[1]
        return result

    def finish(self, image: np.ndarray, upsample: int) -> tuple[np.ndarray, np.ndarray]:
        """Segment the enhanced plane again (section IV-I). Returns the frame's boundaries and labels."""
        bscan = self.bscan
        (depth, width), (row_bin, column_bin) = bscan.frame.shape, bscan.encoding.binning
        with stage("segment"):
            layers = self.layers and refine(self.layers, image, bscan.strip_width * upsample)
        with stage("regions"):
            step = bscan.strip_width * column_bin
            return _labelled(self.regions.brightness, layers, np.arange(depth), width, row_bin, step, upsample)


def survey(
    bscan: BScan, matches: Sequence[Match], background: Background | None, strength: float, depth_um: float | None
) -> Layout:
    """Segment a slice with the help of its aligned neighbours, whose mean is far cleaner than it is."""
    with stage("segment"):
        pooled, noise = as_plane(bscan.strips, "pooled"), bscan.noise
        total = 1 + sum(found.weight for found in matches)
        for found in matches:
            _add(found.difference, found.offset, found.weight / total, pooled)
        samples = bscan.strip_width * total**2 / (1 + sum(found.weight**2 * found.noise for found in matches))
        depth_um = depth_um and depth_um * bscan.encoding.binning[0]
        layers = segment(pooled, noise, samples, depth_um)
    with stage("regions"):
        extent = plane((2, len(pooled)), "extent")
        extent[...] = [[1e6], [-1e6]] if layers is None else layers.extent
        cells, own = strips(pooled, CELL_ROWS, "cells"), strips(bscan.strips, CELL_ROWS, "own cells")
        regions = find_regions(
            cells, own, (CELL_ROWS * samples, CELL_ROWS * bscan.strip_width), noise, extent, background, strength
        )
        sigma = noise.typical * (bscan.strip_width / samples) ** 0.5
        return Layout(bscan, pooled, layers, regions, sigma / (noise.peak - noise.floor))


@kernel
def _add(difference: np.ndarray, offset: float, share: float, pooled: np.ndarray) -> None:
    for s in range(len(pooled)):
        for z in range(0, pooled.shape[1], LANES):
            store(pooled, (s, z), load(pooled, (s, z)) + share * (load(difference, (s, z)) - offset))


def _widened(cells: np.ndarray, width: int, step: int, upsample: int, scratch: str) -> np.ndarray:
    return widen(cells, width * upsample, step * upsample, upsample * (step - 1) / 2, scratch=scratch)


def _labelled(
    brightness: np.ndarray, layers: Layers | None, rows: np.ndarray, width: int, row_bin: int, step: int, upsample: int
) -> tuple[np.ndarray, np.ndarray]:
    """The boundaries, and the labels of these rows, of an image `width` · `upsample` columns wide.

    A strip is `step` of its columns before upsampling, and a strip's row is `row_bin` of its rows.
    """
    columns = width * upsample
    spans, boundaries = plane((2, 7, columns), "spans"), np.full((8, columns), np.nan, np.float32)
    if layers is None:
        spans[...] = 0
    else:
        found, beyond = layers.found, layers.seen & layers.beyond
        known = found[1:] & (found | beyond)[:-1] | found[:-1] & beyond[1:]  # a layer may run off the frame
        curves = as_plane(np.concatenate([layers.edges * row_bin, found, known]), "curves")
        _spans(_widened(curves, width, step, upsample, "wide curves"), layers.flipped, boundaries, spans)
    labels = np.empty(len(rows) * columns + LANES, np.uint8)[:-LANES].reshape(-1, columns)
    brightness = _widened(brightness, width, step, upsample, "wide cells")
    label(brightness, CELL_ROWS * row_bin, spans[0], spans[1], rows, labels)
    return boundaries, labels


@kernel
def _spans(curves: np.ndarray, flipped: bool, boundaries: np.ndarray, spans: np.ndarray) -> None:
    """From 8 rows of boundaries, 8 of where they were found and 7 of where a layer is known: what `label` needs."""
    for x in range(0, curves.shape[1], LANES):
        for k in range(7):
            a, b = load(curves, (k, x)), load(curves, (k + 1, x))
            b = lower(a, b) if flipped else higher(a, b)  # rounding must not cross two that touch
            store(curves, (k + 1, x), b)
            store(spans, (0, k, x), lower(a, b))
            store(spans, (1, k, x), if_less(0.99, load(curves, (16 + k, x)), higher(a, b), lower(a, b)))
    for k in range(8):
        for x in range(curves.shape[1]):
            if peek(curves, (8 + k, x)) > 0.99:
                poke(boundaries, (k, x), peek(curves, (k, x)))
