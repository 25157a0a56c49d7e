"""The regions outside the layers: dark and bright, and tissue and background.

All of it is worked out on cells, which are `CELL_ROWS` rows of one strip.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.denoise.background import separate
from octstream.denoise.settings import Background
from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import blurred, sheet, take_away
from octstream.kernels.resample import strips_into
from octstream.kernels.simd import LANES, higher, if_less, load, lower, poke, ramp, splat, store, total
from octstream.kernels.taps import gaussian
from octstream.prepare.noise import Noise

CELL_ROWS = 4
_DOWN, _ACROSS, _FAR = gaussian(1.0), gaussian(1.2), gaussian(8.0)


@dataclass(frozen=True)
class Regions:
    """Planes of cells."""

    variance: np.ndarray  # of one frame's noise
    retina: np.ndarray  # 1 in the layers, and on any lesion outside them that this slice alone shows; else 0
    brightness: np.ndarray  # above zero in the bright region
    tissue: np.ndarray  # 1 where the image is reconstructed, 0 where it is `background`
    background: np.ndarray
    level: np.ndarray  # what brings the window back to the slice's own brightness


def find_regions(
    pooled: np.ndarray,
    own: np.ndarray,
    pixels: tuple[float, float],
    noise: Noise,
    extent: np.ndarray,
    settings: Background | None,
    strength: float,
) -> Regions:
    """`pooled` are the window's strips and `own` the slice's, and `pixels` says how many each of those is the mean of.

    `extent` is the retina's first and last row in each strip, with the first below the last where there is none.
    """
    pixels = CELL_ROWS * pixels[0], CELL_ROWS * pixels[1]
    cells, own_part, level = _cells(pooled, own)
    floor = noise.floor + 0.08 * (noise.peak - noise.floor)  # the floor is that of the darkest rows
    span = max(noise.peak - floor, noise.typical) * min(strength, 1)  # a gentler hand takes dimmer things for tissue
    start, more = (span * share for share in (settings.dim if settings else (0, 1)))
    apart = 4 * float(noise.sigmas[0]) / math.sqrt(8 * pixels[0])
    variance, retina, brightness, tissue = _classify(
        cells, noise.levels, noise.sigmas, extent, floor + start, more, apart
    )
    if settings is None:
        tissue[...], cells[...] = 1, 0
        return Regions(variance, retina, brightness, tissue, cells, level)
    background = separate(cells, own_part, variance, pixels, settings, strength, retina, tissue)
    return Regions(variance, retina, brightness, tissue, background, level)


@kernel
def as_cells(strips: np.ndarray) -> np.ndarray:
    cells = sheet(-(-strips.shape[1] // CELL_ROWS), len(strips))
    strips_into(strips, variable(CELL_ROWS), cells)
    return cells


@kernel
def _cells(pooled: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The window's cells, and how the slice's differ from them: close by, and in level far around.

    Neighbours lend a slice their smoothness, and not their brightness.
    """
    cells, own_part = as_cells(pooled), as_cells(own)
    take_away(cells, own_part)
    level = blurred(own_part, _FAR, _FAR, 0)
    take_away(level, own_part)
    return cells, own_part, level


@kernel
def _classify(
    cells: np.ndarray, levels: np.ndarray, sigmas: np.ndarray, extent: np.ndarray, dim: float, span: float, apart: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The variance, retina, brightness and tissue of `Regions`. Tissue begins at `dim`, and is whole `span` higher."""
    soft, (depth, width) = blurred(cells, _DOWN, _ACROSS, 0), cells.shape
    variance, retina, tissue, ends = sheet(depth, width), sheet(depth, width), sheet(depth, width), sheet(depth, width)
    for s in range(width):
        poke(ends, (0, s), extent[0, s])
        poke(ends, (1, s), extent[1, s])
    for z in range(soft.shape[0]):
        row = CELL_ROWS * (z + 0.5) - 0.5
        for x in range(0, soft.shape[1], LANES):
            level, sigma = load(soft, (z, x)), splat(sigmas[0])
            for k in range(1, len(levels)):
                share = (level - levels[k - 1]) * (1 / (levels[k] - levels[k - 1]))
                sigma += lower(higher(share, 0), 1) * (sigmas[k] - sigmas[k - 1])
            store(variance, (z, x), sigma * sigma)
            inside = lower(row - load(ends, (0, x)), load(ends, (1, x)) - row) * (1 / CELL_ROWS) + 1
            inside = lower(higher(inside, 0), 1)
            store(retina, (z, x), inside)
            store(tissue, (z, x), higher(lower(higher((level - dim) * (1 / span), 0), 1), inside))
    split = min(_two_means(soft, retina, levels[0], levels[-1], apart), 1e30)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(soft, (z, x), load(soft, (z, x)) - split)
    return variance, retina, soft, tissue


@kernel
def _two_means(soft: np.ndarray, retina: np.ndarray, floor: float, peak: float, noise: float) -> float:
    """k-means with K=2 on the brightness of the patches outside the retina: the level that parts the two clusters.

    Infinite if the clusters are no further apart than `noise`.
    """
    dark, bright = floor, floor + 0.4 * (peak - floor)
    for _ in range(6):
        split = (dark + bright) / 2
        dark_sum = dark_count = bright_sum = bright_count = splat(0)
        for z in range(soft.shape[0]):
            for x in range(0, soft.shape[1], LANES):
                outside = if_less(ramp() + x, soft.shape[1], if_less(load(retina, (z, x)), 0.01, 1, 0), 0)
                level = if_less(0, outside, load(soft, (z, x)) - split, 0)
                below = if_less(level, 0, outside, 0)
                dark_sum, dark_count = dark_sum + lower(level, 0), dark_count + below
                bright_sum, bright_count = bright_sum + higher(level, 0), bright_count + outside - below
        if total(dark_count):
            dark = split + total(dark_sum) / total(dark_count)
        if total(bright_count):
            bright = split + total(bright_sum) / total(bright_count)
    return (dark + bright) / 2 if bright - dark > noise else np.inf
