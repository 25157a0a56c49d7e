"""Where things are in a slice: its layers and the regions outside them, found before and after it is denoised."""

from dataclasses import dataclass

import numpy as np

from octstream.denoise.regions import CELL_ROWS, Regions, find_regions
from octstream.denoise.settings import Background
from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import Scratch, plane, sheet
from octstream.kernels.resample import between, deepen_into, strip_interpolator, widen_into
from octstream.kernels.simd import LANES, higher, if_less, largest, load, ramp, splat, store
from octstream.kernels.stages import stage
from octstream.model.layers import upside_down
from octstream.prepare.bscan import BScan
from octstream.prepare.window import Window
from octstream.segment.anatomy import Anatomy

ILM, OPL_ONL, IS_OS, BRUCH = 0, 4, 5, 7
_LEADING = (ILM, OPL_ONL, IS_OS, BRUCH)  # the boundaries whose slopes the tissue between them follows

_SLICE = Scratch()


@dataclass(frozen=True)
class Survey:
    bscan: BScan
    pooled: np.ndarray  # the strips of the aligned window's mean
    edges: np.ndarray | None  # (8, strip) boundaries, with the retina upright
    flipped: bool
    labelled: np.ndarray
    regions: Regions
    noisiness: float  # σ of the window's mean, over the tissue's contrast

    def expand(self, cells: np.ndarray, rows: np.ndarray, result: np.ndarray, upsample: int = 1) -> np.ndarray:
        """Interpolate a plane of cells to these rows of the B-scan, at `upsample` times its width."""
        _expand(cells, *self._interpolator(upsample), rows, result)
        return result

    def tissue_rows(self) -> np.ndarray:
        """The rows that have tissue, and a few around them, in order from the vitreous to the sclera."""
        rows = _tissue_rows(self.regions.tissue, len(self.bscan.image))
        return rows[::-1].copy() if self.flipped else rows

    def slopes(self, rows: np.ndarray) -> np.ndarray | None:
        """The layers' slope at each 16 columns of these rows, with the retina upright."""
        if self.edges is None:
            return None
        upright = len(self.bscan.image) - 1 - rows if self.flipped else rows
        return slopes(self.edges, upright, self.bscan.image.shape[1], self.bscan.strip_width)

    def labels(self, rows: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Fill a plane with the labels of these rows."""
        result[...] = self.labelled[rows]
        return result

    def compose(self, rows: np.ndarray, estimate: np.ndarray, upsample: int) -> np.ndarray:
        """The whole slice as a plane: the estimate of these rows, over the background as far as they are tissue."""
        regions, (depth, width) = self.regions, self.bscan.image.shape
        with stage("regions"):
            result, cells = (
                plane((depth, width * upsample), _SLICE),
                (regions.background, regions.level, regions.tissue),
            )
            _compose(cells, *self._interpolator(upsample), rows, estimate if len(rows) else result, result)
        return result

    def _interpolator(self, upsample: int) -> tuple[np.ndarray, np.ndarray]:
        return strip_interpolator(len(self.pooled), self.bscan.image.shape[1], self.bscan.strip_width, upsample)


def survey(window: Window, anatomy: Anatomy, background: Background | None, strength: float) -> Survey:
    bscan = window.own.bscan
    with stage("regions"):
        pooled, noise, frames = window.pooled, bscan.noise, window.frames
        pixels = frames * bscan.strip_width, float(bscan.strip_width)
        (depth, width), (row_bin, column_bin) = bscan.image.shape, bscan.encoding.binning
        step = column_bin * anatomy.labels.shape[1] // bscan.frame.shape[1]
        centres = np.minimum((np.arange(len(pooled)) + 0.5) * bscan.strip_width, width - 1).astype(int)
        found = anatomy.boundaries[:, centres * step] / row_bin
        flipped, known = upside_down(found), np.isfinite(found)
        ends = found[::BRUCH] - 0.5
        extent = np.where(known[::BRUCH].all(axis=0), ends[::-1] if flipped else ends, [[1e6], [-1e6]]).astype(float)
        edges = None
        if known.any(axis=1).all():
            edges = np.array([np.interp(centres, centres[k], row[k]) for row, k in zip(found, known, strict=True)])
            edges = depth - edges if flipped else edges
        regions = find_regions(pooled, bscan.strips, pixels, noise, extent, background, strength)
        noisiness = noise.typical / frames**0.5 / (noise.peak - noise.floor)
        return Survey(bscan, pooled, edges, flipped, anatomy.labels[::row_bin, ::step], regions, noisiness)


@kernel
def _expand(cells: np.ndarray, starts: np.ndarray, weights: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    wide = sheet(len(cells), result.shape[1])
    widen_into(cells, starts, weights, wide)
    deepen_into(wide, rows, variable(CELL_ROWS), result)


@kernel
def _tissue_rows(tissue: np.ndarray, depth: int) -> np.ndarray:
    rows, count = np.empty(depth, np.int64), 0
    for cell in range(len(tissue)):
        most = splat(0)
        for z in range(max(cell - 1, 0), min(cell + 2, len(tissue))):
            for x in range(0, tissue.shape[1], LANES):
                most = higher(if_less(ramp() + x, tissue.shape[1], load(tissue, (z, x)), 0), most)
        for row in range(CELL_ROWS * cell, min(CELL_ROWS * (cell + 1), depth) if largest(most) > 0 else 0):
            rows[count] = row
            count += 1
    return rows[:count]


@kernel
def slopes(boundaries: np.ndarray, rows: np.ndarray, width: int, strip_width: int) -> np.ndarray:
    """(row, 16 columns): the slope of the layers, in rows for a column, from (8, strip) boundaries. `rows` rise."""
    last, result = boundaries.shape[1] - 1, np.empty((len(rows), -(-width // LANES)), np.float32)
    for vector in range(result.shape[1]):
        s = min((vector * LANES + LANES // 2) // strip_width, last)
        left, right, z = max(s - 3, 0), min(s + 3, last), 0
        for n in range(len(_LEADING) - 1):
            upper, lower = boundaries[_LEADING[n]], boundaries[_LEADING[n + 1]]
            run = max(right - left, 1) * strip_width
            above, below = (upper[right] - upper[left]) / run, (lower[right] - lower[left]) / run
            top, bottom = upper[s], lower[s] if n < len(_LEADING) - 2 else np.inf
            per_row = 1 / max(lower[s] - top, 1.0)
            while z < len(rows) and rows[z] <= bottom:
                result[z, vector] = above + (below - above) * min(max((rows[z] - top) * per_row, 0.0), 1.0)
                z += 1
    return result


@kernel
def _compose(
    cells: tuple[np.ndarray, np.ndarray, np.ndarray],
    starts: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    estimate: np.ndarray,
    result: np.ndarray,
) -> None:
    count, width = len(cells[0]), result.shape[1]
    background, level, tissue = sheet(count, width), sheet(count, width), sheet(count, width)
    for narrow, wide in ((cells[0], background), (cells[1], level), (cells[2], tissue)):
        widen_into(narrow, starts, weights, wide)
    places = np.full(len(result), -1)
    for place in range(len(rows)):
        places[rows[place]] = place
    for z in range(len(result)):
        above, below, share = between(z, CELL_ROWS, count)
        place, rest = places[z], np.float32(1) - share
        for x in range(0, width, LANES):
            value = load(background, (above, x)) * rest + load(background, (below, x)) * share
            if place >= 0:
                weight = load(tissue, (above, x)) * rest + load(tissue, (below, x)) * share
                value += weight * (load(estimate, (place, x)) - value)
            store(result, (z, x), value + load(level, (above, x)) * rest + load(level, (below, x)) * share)
