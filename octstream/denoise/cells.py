"""Survey a slice on cells of a few pixels: where it is truly empty, and the smooth image that is drawn there.

A patch is two cells each way, and one starts at every cell, so each pixel lies in four. The grid of cells has one
more all round than the image needs, which its mirrored margin fills.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.plane import blurred, sheet
from octstream.kernels.resample import interpolator, widen_into
from octstream.kernels.simd import LANES, higher, if_less, load, lower, poke, ramp, splat, store, total
from octstream.kernels.taps import gaussian
from octstream.model.scan import BRIGHT, DARK
from octstream.prepare.noise import PROBE
from octstream.prepare.speckle import Unskewed

# A cell is not empty if it is this much brighter than the background, in σ of a pixel; or if it stands out from its
# surroundings, in σ of what is compared: as a spot or a membrane, within cells or astride them, or as a texture.
_BRIGHT, _SPOT, _LINE, _TEXTURE = 0.9, 4.3, 3.9, 1.35
_SHAPES = np.array([(1, 1, _SPOT), (2, 2, _SPOT), (1, 3, _LINE), (2, 5, _LINE)])  # rows, columns and limit
_PER_SAMPLE = 1.1  # a little under the 1.25 that gives σ from a mean size, so that chance seldom raises it
_TISSUE = 1.8  # σ over the background, from which the noise is told by the brightness alone
_ONE = gaussian(0.0)
_NEAR, _BESIDE = gaussian(1.0), gaussian(1.5)
_WIDE_DOWN, _WIDE_ACROSS, _FAR = gaussian(2.2), gaussian(2.4), gaussian(7.0)


@dataclass(frozen=True)
class Survey:
    """Planes with an entry for each patch."""

    regions: np.ndarray  # the label at its centre; uint8, and so no plane
    busy: np.ndarray  # above zero where the patch must be coded
    level: np.ndarray  # what is drawn before any code: the background where it is empty, else about its mean
    mean: np.ndarray  # the window's mean in it, less `level`
    own: np.ndarray  # the slice's mean in it, less the window's
    sigma: np.ndarray  # of one frame's noise


def survey(
    own: Unskewed,
    window: np.ndarray | None,
    labels: np.ndarray,
    cell: tuple[int, int],
    share: float = 1.0,
    strength: float = 1.0,
) -> Survey:
    """`window` is the mean of the aligned slices, a mirrored plane whose noise has `share` of the slice's σ.

    A patch whose centre has a layer's label is busy, however empty it looks. A `strength` under 1 takes fainter
    things for busy.
    """
    cells, noise = cell_means(own.image, *cell), own.noise
    plain, pooled = (
        cells if image is None or image is own.image else cell_means(image, *cell) for image in (own.plain, window)
    )
    unit = min(strength, 1) / math.sqrt(cell[0] * cell[1])
    regions = np.empty((len(cells) - 1, cells.shape[1] - 1), np.uint8)
    regions[:-1, :-1] = labels[:: cell[0], :: cell[1]]
    regions[-1, :-1] = regions[-2, :-1]
    regions[:, -1] = regions[:, -2]
    # Noise that pixels share survives in a cell's mean even better than in the probe. In white noise the samples
    # count for less, since a faint membrane raises them too.
    trust = np.interp(own.texture[0] * own.texture[1], (0.4, 0.85), (1.35, 0.7))
    rough = _roughness(own.image, *cell, PROBE * np.float32(trust))
    return Survey(regions, *_survey(plain, cells, pooled, rough, noise.levels, noise.sigmas, unit, share, regions))


def drawn(levels: np.ndarray, cell: tuple[int, int], result: np.ndarray) -> np.ndarray:
    """Fill a plane with flat patches of these levels, tapered as coded ones are: that is, by linear interpolation."""
    _draw(levels, *interpolator(levels.shape[1], result.shape[1], cell[1], -0.5, False), cell[0], result)
    return result


def tapered(size: int) -> np.ndarray:
    """The weights along a patch of this even size, which sum to one where patches overlap by half."""
    return 1 - abs(np.arange(size) + 0.5 - size / 2) / (size / 2)


def sine_taper(size: int, stride: int) -> np.ndarray:
    """The same, for patches at any stride."""
    window = np.sin(np.pi * (np.arange(size) + 1) / (size + 1))
    return window / np.bincount(np.arange(size) % stride, window)[np.arange(size) % stride]


@kernel
def _draw(levels: np.ndarray, starts: np.ndarray, weights: np.ndarray, rows: int, result: np.ndarray) -> None:
    wide = sheet(len(levels), result.shape[1])
    widen_into(levels, starts, weights, wide)
    for z in range(len(result)):
        above, share = z // rows, np.float32((z % rows + 0.5) / rows)
        for x in range(0, result.shape[1], LANES):
            upper = load(wide, (above, x))
            store(result, (z, x), upper + share * (load(wide, (above + 1, x)) - upper))


@kernel
def cell_means(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Of a mirrored plane. A cell has at most 16 columns."""
    cells = sheet(-(-image.shape[0] // rows) + 2, -(-image.shape[1] // columns) + 2)
    sums = np.zeros(cells.shape[1] * columns + 2 * LANES, np.float32)
    for i in range(len(cells)):
        for x in range(0, cells.shape[1] * columns, LANES):
            value = splat(0)
            for z in range((i - 1) * rows, i * rows):
                value += load(image, (z, x - columns))
            store(sums, (x,), value * (1 / (rows * columns)))
        for j in range(cells.shape[1]):
            poke(cells, (i, j), total(if_less(ramp(), columns, load(sums, (j * columns,)), 0)))
    return cells


@kernel
def _roughness(image: np.ndarray, rows: int, columns: int, probe: np.ndarray) -> np.ndarray:
    """A sample of the noise's σ at each cell.

    Brightness does not always tell it: in a Spectralis scan the vitreous is far noisier than a cyst that is as dark.
    """
    cells = sheet(-(-image.shape[0] // rows) + 2, -(-image.shape[1] // columns) + 2)
    for i in range(len(cells)):
        z = min(max((i - 1) * rows, 0), len(image) - 3)
        for j in range(cells.shape[1]):
            x = max(min((j - 1) * columns - 2, image.shape[1] - LANES), 0)
            block = load(image, (z, x)) + load(image, (z + 1, x)) + load(image, (z + 2, x))
            poke(cells, (i, j), abs(total(block * load(probe, (0, 0)))) * _PER_SAMPLE)
    return cells


@inline
def sigma_at(level: np.ndarray, levels: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """A `Noise`'s σ at 16 brightnesses."""
    sigma = splat(sigmas[0])
    for k in range(1, len(levels)):
        share = (level - levels[k - 1]) * (1 / (levels[k] - levels[k - 1]))
        sigma += lower(higher(share, 0), 1) * (sigmas[k] - sigmas[k - 1])
    return sigma


@inline
def _patch(cells: np.ndarray, z: int, x: int) -> np.ndarray:
    return (load(cells, (z, x)) + load(cells, (z, x + 1)) + load(cells, (z + 1, x)) + load(cells, (z + 1, x + 1))) / 4


@kernel
def _background(cells: np.ndarray, busy: np.ndarray) -> np.ndarray:
    """Blur the cells that are not busy, so that none of the tissue's brightness bleeds out."""
    depth, width = cells.shape
    weights, weighted = sheet(depth, width), sheet(depth, width)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(weights, (z, x), if_less(0, load(busy, (z, x)), 1e-3, 1))
            store(weighted, (z, x), load(weights, (z, x)) * load(cells, (z, x)))
    weights, weighted = blurred(weights, _WIDE_DOWN, _WIDE_ACROSS, 0), blurred(weighted, _WIDE_DOWN, _WIDE_ACROSS, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(weighted, (z, x), load(weighted, (z, x)) / load(weights, (z, x)))
    return weighted


@kernel
def _mark(departures: np.ndarray, busy: np.ndarray) -> None:
    """Mark the cells that stand out. `departures` are in units of their σ."""
    depth, width = busy.shape
    tamed = sheet(depth, width)
    departures[0], departures[-1], departures[:, 0], departures[:, -1] = 0, 0, 0, 0  # a mirror image is no evidence
    for z in range(depth):
        for x in range(0, width, LANES):
            squared = load(departures, (z, x)) * load(departures, (z, x))
            store(tamed, (z, x), if_less(0, load(busy, (z, x)), 1, lower(squared, 9)))
    _mark_over(blurred(tamed, _WIDE_DOWN, _WIDE_ACROSS, 0), _TEXTURE**2, busy)
    for shape in _SHAPES:
        down, across = np.ones(int(shape[0]), np.float32), np.ones(int(shape[1]), np.float32)
        _mark_over(blurred(departures, down, across, 1), shape[0] * shape[1] * shape[2] ** 2, busy)


@kernel
def _mark_over(energy: np.ndarray, limit: float, busy: np.ndarray) -> None:
    for z in range(len(busy)):
        for x in range(0, busy.shape[1], LANES):
            store(busy, (z, x), if_less(limit, load(energy, (z, x)), 1, load(busy, (z, x))))


@kernel
def _survey(
    plain: np.ndarray,
    own: np.ndarray,
    pooled: np.ndarray,
    rough: np.ndarray,
    levels: np.ndarray,
    sigmas: np.ndarray,
    unit: float,
    share: float,
    regions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    depth, width = own.shape
    cells, part, busy, scaled = sheet(depth, width), sheet(depth, width), sheet(depth, width), sheet(depth, width)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(part, (z, x), load(own, (z, x)) - load(pooled, (z, x)))
            store(scaled, (z, x), load(plain, (z, x)) - load(pooled, (z, x)))
    # Neighbours, and the correction of the speckle, lend a slice their smoothness and not their brightness.
    brighter, apart = blurred(scaled, _FAR, _FAR, 0), blurred(part, _FAR, _FAR, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(cells, (z, x), load(pooled, (z, x)) + load(brighter, (z, x)))
            store(part, (z, x), load(part, (z, x)) - load(apart, (z, x)))
    soft, bright = blurred(cells, _NEAR, _NEAR, 0), sheet(depth, width)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(busy, (z, x), load(soft, (z, x)) - levels[0] - _TISSUE * sigmas[0])
    dim = _background(rough, busy)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(rough, (z, x), if_less(0, load(busy, (z, x)), 0, load(dim, (z, x))))
            store(
                busy,
                (z, x),
                if_less(levels[0] + _BRIGHT * higher(sigmas[0], load(rough, (z, x))), load(soft, (z, x)), 1, 0),
            )
            store(bright, (z, x), load(busy, (z, x)))
            usual = sigma_at(load(soft, (z, x)), levels, sigmas)
            store(soft, (z, x), 1 / (unit * higher(usual, load(rough, (z, x)))))

    background = _background(cells, busy)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(scaled, (z, x), (load(cells, (z, x)) - load(background, (z, x))) * load(soft, (z, x)) / share)
    _mark(scaled, busy)
    if share < 1:  # what this slice alone shows
        for z in range(depth):
            for x in range(0, width, LANES):
                store(
                    scaled,
                    (z, x),
                    (load(cells, (z, x)) + load(part, (z, x)) - load(background, (z, x))) * load(soft, (z, x)),
                )
        _mark(scaled, busy)
    background = _background(cells, busy)

    depth, width = depth - 1, width - 1
    coded, level, mean = sheet(depth, width), sheet(depth, width), sheet(depth, width)
    apart, sigma, beside = sheet(depth, width), sheet(depth, width), blurred(cells, _ONE, _BESIDE, 0)
    for z in range(depth):
        for x in range(width):
            poke(coded, (z, x), DARK < regions[z, x] < BRIGHT)
        for x in range(0, width, LANES):
            store(coded, (z, x), load(coded, (z, x)) + _patch(busy, z, x))
            here = _patch(cells, z, x)
            store(level, (z, x), if_less(0, _patch(bright, z, x), _patch(beside, z, x), _patch(background, z, x)))
            store(mean, (z, x), here - load(level, (z, x)))
            store(apart, (z, x), _patch(part, z, x))
            store(sigma, (z, x), higher(sigma_at(here, levels, sigmas), _patch(rough, z, x)))
    return coded, level, mean, apart, sigma
