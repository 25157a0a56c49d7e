"""Where things are in a slice: its layers and the regions outside them, found before and after it is denoised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octstream.recon.align import Match
from octstream.recon.bscan import BScan
from octstream.recon.plane import as_plane, plane
from octstream.recon.regions import CELL_ROWS, Regions, find_regions, label, to_pixels
from octstream.recon.resample import deepen, strips, widen
from octstream.recon.segment import Layers, refine, segment
from octstream.recon.settings import Background
from octstream.recon.stages import stage


@dataclass(frozen=True)
class Layout:
    bscan: BScan
    layers: Layers | None
    regions: Regions  # in this thread's scratch planes

    def across(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Interpolate a value of each strip to columns of the B-scan."""
        width = self.bscan.strip_width
        return np.interp(columns, np.arange(len(values)) * width + (width - 1) / 2, values)

    def expand(self, cells: np.ndarray, rows: np.ndarray, result: np.ndarray, upsample: int = 1) -> np.ndarray:
        return to_pixels(cells, rows, self.bscan.strip_width, result, upsample)

    def tissue_rows(self) -> np.ndarray:
        """The rows that have tissue, and a few around them, in order from the vitreous to the sclera."""
        busy = np.convolve(self.regions.tissue.max(axis=1) > 0, [True] * 3, "same")
        rows = np.flatnonzero(np.repeat(busy, CELL_ROWS)[: len(self.bscan.image)])
        return rows[::-1].copy() if self.layers and self.layers.flipped else rows

    def labels(self, rows: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Fill a plane with the labels of these rows, for choosing dictionaries: any clear detail counts as bright."""
        clear = plane(self.regions.tissue.shape, "clear")
        clear[...] = self.regions.brightness > 0
        if self.regions.tissue.min() < 1:
            np.maximum(clear, self.regions.tissue, out=clear)
        clear -= 0.5
        self.expand(clear, rows, result)
        label(*_spans(self.layers, result.shape[1], 1, self.bscan.strip_width, 1)[1:], rows, result)
        return result

    def finish(self, image: np.ndarray, upsample: int) -> tuple[np.ndarray, np.ndarray]:
        """Segment the enhanced plane again (section IV-I). Returns the frame's boundaries and labels."""
        bscan = self.bscan
        (depth, width), (row_bin, column_bin) = bscan.frame.shape, bscan.encoding.binning
        step, rows = bscan.strip_width * column_bin, np.arange(depth)
        with stage("segment"):
            layers = self.layers and refine(self.layers, strips(image, bscan.strip_width * upsample, "enhanced strips"))
            boundaries, tops, bottoms = _spans(layers, width * upsample, row_bin, step, upsample)
        with stage("regions"):
            wide = widen(
                self.regions.brightness,
                width * upsample,
                step * upsample,
                upsample * (step - 1) / 2,
                scratch="wide cells",
            )
            labels = deepen(wide, rows, CELL_ROWS * row_bin, plane((depth, width * upsample), "labels"))
            label(tops, bottoms, rows, labels)
            return boundaries, labels.astype(np.uint8)


def survey(
    bscan: BScan, matches: Sequence[Match], background: Background | None, strength: float, depth_um: float | None
) -> Layout:
    """Segment a slice with the help of its aligned neighbours, whose mean is far cleaner than it is."""
    with stage("segment"):
        pooled = as_plane(bscan.strips, "pooled")
        trusts = np.array([1.0, *(found.trust for found in matches)])
        for found in matches:
            pooled += np.float32(found.trust / trusts.sum()) * found.difference
        samples = bscan.strip_width * float(trusts.sum() ** 2 / (trusts @ trusts))
        noise = bscan.noise
        layers = segment(
            pooled, noise.floor, noise.typical / samples**0.5, depth_um and depth_um * bscan.encoding.binning[0]
        )
    with stage("regions"):
        extent = plane((2, len(pooled)), "extent")
        extent[...] = [[1e6], [-1e6]] if layers is None else layers.extent
        cells, own = strips(pooled, CELL_ROWS, "cells"), strips(bscan.strips, CELL_ROWS, "own cells")
        return Layout(bscan, layers, find_regions(cells, own, CELL_ROWS * samples, noise, extent, background, strength))


def _spans(
    layers: Layers | None, width: int, row_bin: int, step: int, upsample: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each of `width` columns: the boundaries, and planes of the rows at which each layer begins and ends.

    A strip is `step` columns wide before upsampling, and its rows are `row_bin` rows high.
    """
    spans = plane((2, 7, width), "spans")
    if layers is None:
        spans[...] = 0
        return np.full((8, width), np.nan, np.float32), spans[0], spans[1]
    found, beyond = layers.found, layers.seen & layers.beyond
    known = found[1:] & (found | beyond)[:-1] | found[:-1] & beyond[1:]  # a layer may run off the frame
    curves = as_plane(np.concatenate([layers.edges * row_bin, found, known]), "curves")
    curves = widen(curves, width, step * upsample, upsample * (step - 1) / 2, scratch="wide curves")
    rows = curves[:8]
    np.minimum(rows[:-1], rows[1:], out=spans[0])
    spans[1] = np.where(curves[16:] > 0.99, np.maximum(rows[:-1], rows[1:]), spans[0])
    return np.where(curves[8:16] > 0.99, rows, np.float32(np.nan)), spans[0], spans[1]
