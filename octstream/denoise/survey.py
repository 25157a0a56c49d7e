"""Survey a slice cell by cell: where it is truly empty, and the smooth image that is drawn there."""

import math
from typing import NamedTuple

import numpy as np

from octstream.denoise.cells import cell_means
from octstream.kernels.jit import inline, kernel, variable
from octstream.kernels.plane import blurred, sheet
from octstream.kernels.simd import LANES, higher, if_less, load, lower, poke, ramp, splat, store, total
from octstream.kernels.taps import gaussian
from octstream.model.scan import BRIGHT, DARK
from octstream.prepare.noise import PROBE
from octstream.prepare.speckle import Unskewed

# A cell is not empty if it is this much brighter than the background, in σ of a pixel; or if it stands out from its
# surroundings, in σ of what is compared: as a spot or a membrane, within cells or astride them, or as a texture.
_BRIGHT, _SPOT, _LINE, _TEXTURE = 0.9, 4.5, 4.1, 1.35
_BRIDGED = 2  # cells on either side of one that stands out
_PER_SAMPLE = 1.1  # a little under the 1.25 that gives σ from a mean size, so that chance seldom raises it
_TISSUE = 1.8  # σ over the background, from which the noise is told by the brightness alone
_ONE = gaussian(0.0)
_NEAR, _BESIDE = gaussian(1.0), gaussian(1.5)
_WIDE_DOWN, _WIDE_ACROSS, _FAR = gaussian(2.2), gaussian(2.4), gaussian(7.0)


class Survey(NamedTuple):
    """Planes with an entry for each patch."""

    regions: np.ndarray  # the label at its centre; uint8, and so no plane
    busy: np.ndarray  # above zero where the patch must be coded
    joint: np.ndarray  # above zero where the slice may differ from the window's mean by more than its noise
    level: np.ndarray  # what is drawn before any code: the background where it is empty, else about its mean
    mean: np.ndarray  # the window's mean in it, less `level`
    own: np.ndarray  # the slice's mean in it, less the window's
    sigma: np.ndarray  # of one frame's noise


def survey(
    own: Unskewed,
    window: np.ndarray,
    labels: np.ndarray,
    cell: tuple[int, int],
    share: float = 1.0,
    strength: float = 1.0,
) -> Survey:
    """`window` is the aligned slices' mean, a mirrored plane on the slice's scale whose noise has `share` of its σ.

    A patch whose centre has a layer's label is busy, however empty it looks. A `strength` under 1 takes fainter
    things for busy.
    """
    # Noise that pixels share survives in a cell's mean even better than in the probe. In white noise the samples
    # count for less, since a faint membrane raises them too.
    trust = 1.6 - 0.9 * min(max((own.texture[0] * own.texture[1] - 0.4) / 0.45, 0), 1)
    unit, noise = min(strength, 1) / math.sqrt(cell[0] * cell[1]), own.noise
    planes, labels = (own.plain, own.image, window), np.ascontiguousarray(labels)  # or it would be compiled twice
    return _survey(*planes, own.zero, own.step, labels, *cell, noise.levels, noise.sigmas, trust, unit, share)


@kernel
def _roughness(image: np.ndarray, rows: int, columns: int, gain: float) -> np.ndarray:
    """A sample of the noise's σ at each cell, times `gain`.

    Brightness does not always tell it: in a Spectralis scan the vitreous is far noisier than a cyst that is as dark.
    """
    cells = sheet(-(-image.shape[0] // rows) + 2, -(-image.shape[1] // columns) + 2)
    probe = load(PROBE, (0, 0)) * (gain * _PER_SAMPLE)
    for i in range(len(cells)):
        z = min(max((i - 1) * rows, 0), len(image) - 3)
        for j in range(cells.shape[1]):
            x = max(min((j - 1) * columns - 2, image.shape[1] - LANES), 0)
            block = load(image, (z, x)) + load(image, (z + 1, x)) + load(image, (z + 2, x))
            poke(cells, (i, j), abs(total(block * probe)))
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


@inline
def _blocks(cells: np.ndarray, z: int, x: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sums of 1×1, 2×2, 1×3 and 2×5 cells of σ 1, each over the limit for a spot or a line of that shape."""
    here, left, up = load(cells, (z, x)), load(cells, (z, x - 1)), load(cells, (z - 1, x)) + load(cells, (z - 1, x - 1))
    row = here + left + load(cells, (z, x + 1))
    wide = row + up + load(cells, (z, x - 2)) + load(cells, (z, x + 2))
    wide += load(cells, (z - 1, x - 2)) + load(cells, (z - 1, x + 1)) + load(cells, (z - 1, x + 2))
    spot, line = 1 / _SPOT, 1 / _LINE
    return here * spot, (here + left + up) * (spot / 2), row * (line / 3**0.5), wide * (line / 10**0.5)


@kernel
def _mark(departures: np.ndarray, either_way: bool | np.bool_, ignored: np.ndarray, marks: np.ndarray) -> None:
    """Mark the cells that stand out as a texture, leaving out the `ignored` ones, or as a bright spot or line.

    `departures` are in units of their σ. With `either_way`, a dark spot or line counts too.
    """
    depth, width = marks.shape
    tamed = sheet(depth, width)
    for z in range(depth):  # a mirror image is no evidence
        store(departures, (z, 1 - LANES), 0)
        for x in range(0 if z in (0, depth - 1) else width - 1, width + LANES, LANES):
            store(departures, (z, x), 0)
        for x in range(0, width, LANES):
            squared = load(departures, (z, x)) * load(departures, (z, x))
            store(tamed, (z, x), if_less(0, load(ignored, (z, x)), 1, lower(squared, 9)))
    energy = blurred(tamed, _WIDE_DOWN, _WIDE_ACROSS, 0)
    for z in range(1, depth):
        for x in range(0, width, LANES):
            a, b, c, d = _blocks(departures, z, x)
            low, tall = higher(a, c), higher(b, d)
            if either_way:
                low, tall = higher(low, 0 - lower(a, c)), higher(tall, 0 - lower(b, d))
            most = higher(higher(low, tall), load(energy, (z, x)) * (1 / _TEXTURE**2))
            store(marks, (z, x), if_less(1, most, 1, load(marks, (z, x))))
            store(marks, (z - 1, x), if_less(1, tall, 1, load(marks, (z - 1, x))))


@kernel
def _bridge(busy: np.ndarray, bright: np.ndarray) -> None:
    """A membrane goes on where it is too faint to find, so the cells beside a dim one that is busy are too."""
    found = sheet(variable(1), busy.shape[1])
    store(found, (0, -LANES), 0)
    for z in range(len(busy)):
        for x in range(0, busy.shape[1] + LANES, LANES):
            store(found, (0, x), if_less(ramp() + x, busy.shape[1], load(busy, (z, x)) - load(bright, (z, x)), 0))
        for x in range(0, busy.shape[1], LANES):
            near = load(busy, (z, x))
            for dx in range(-_BRIDGED, _BRIDGED + 1):
                near = higher(near, load(found, (0, x + dx)))
            store(busy, (z, x), near)


@kernel
def _survey(
    plain_image: np.ndarray,
    own_image: np.ndarray,
    window: np.ndarray,
    zero: float,
    step: float,
    labels: np.ndarray,
    rows: int,
    columns: int,
    levels: np.ndarray,
    sigmas: np.ndarray,
    trust: float,
    unit: float,
    share: float,
) -> Survey:
    plain, own = cell_means(plain_image, rows, columns, 0.0, 1.0), cell_means(own_image, rows, columns, zero, step)
    rough = _roughness(own_image, rows, columns, trust * step)
    pooled = cell_means(window, rows, columns, zero, step) if share < 1 else own
    depth, width = own.shape
    cells, part, busy, scaled = sheet(depth, width), sheet(depth, width), sheet(depth, width), sheet(depth, width)
    differs = sheet(depth, width)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(differs, (z, x), 0)
            store(part, (z, x), load(own, (z, x)) - load(pooled, (z, x)))
            store(scaled, (z, x), load(plain, (z, x)) - load(pooled, (z, x)))
    # Neighbours, and the correction of the speckle, lend a slice their smoothness and not their brightness.
    brighter = blurred(scaled, _FAR, _FAR, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(cells, (z, x), load(pooled, (z, x)) + load(brighter, (z, x)))
            store(part, (z, x), load(part, (z, x)) - load(brighter, (z, x)))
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
    _mark(scaled, np.bool_(False), bright, busy)
    _bridge(busy, bright)
    if share < 1:  # what this slice alone shows, and where it differs from the rest
        for z in range(depth):
            for x in range(0, width, LANES):
                alone = load(cells, (z, x)) + load(part, (z, x)) - load(background, (z, x))
                store(scaled, (z, x), alone * load(soft, (z, x)))
                store(soft, (z, x), load(part, (z, x)) * load(soft, (z, x)))
        _mark(scaled, np.bool_(False), busy, busy)
        _mark(soft, np.bool_(True), differs, differs)
    background = _background(cells, busy)

    depth, width = depth - 1, width - 1
    coded, joint, level, mean = sheet(depth, width), sheet(depth, width), sheet(depth, width), sheet(depth, width)
    apart, sigma, beside = sheet(depth, width), sheet(depth, width), blurred(cells, _ONE, _BESIDE, 0)
    regions = np.empty((depth, width), np.uint8)
    for z in range(depth):
        row = np.uint64(min(z, depth - 2) * rows)
        for x in range(width):
            regions[z, x] = labels[row, np.uint64(min(x, width - 2) * columns)]
            poke(coded, (z, x), DARK < regions[z, x] < BRIGHT)
        for x in range(0, width, LANES):
            store(joint, (z, x), (load(coded, (z, x)) + _patch(differs, z, x)) * np.float32(share < 1))
            store(coded, (z, x), load(coded, (z, x)) + _patch(busy, z, x))
            here = _patch(cells, z, x)
            store(level, (z, x), if_less(0, _patch(bright, z, x), _patch(beside, z, x), _patch(background, z, x)))
            store(mean, (z, x), here - load(level, (z, x)))
            store(apart, (z, x), _patch(part, z, x))
            store(sigma, (z, x), higher(sigma_at(here, levels, sigmas), _patch(rough, z, x)))
    return Survey(regions, coded, joint, level, mean, apart, sigma)
