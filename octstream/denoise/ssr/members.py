"""From a window to what the coder takes: two planes, and each patch's region and facts. The retina is upright."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from octstream.denoise.aligned import aligned_row, shift_runs
from octstream.denoise.cells import survey
from octstream.denoise.settings import Learned
from octstream.denoise.ssr.coder import FACTS, MEAN, OWN, SHARE, SIGMA, SKIPPED
from octstream.kernels.jit import kernel
from octstream.kernels.plane import Scratch, blurred, mirror, plane, sheet
from octstream.kernels.simd import LANES, higher, if_less, largest, load, lower, peek, ramp, store
from octstream.kernels.stages import stage
from octstream.kernels.taps import gaussian
from octstream.prepare.noise import probe
from octstream.prepare.speckle import Unskewed
from octstream.prepare.window import Window

_ROWS, _ONE = gaussian(1.4), gaussian(0.0)  # a neighbour is judged on a few rows of a strip
_ODD, _FOREIGN = 3.3, 5.2  # σ by which it departs from the window, when it begins to count less and counts for nothing
_HEAVIEST = 1.3  # of a neighbour that is an average of repeats: it is cleaner, but still another place

_MEAN = Scratch()


@dataclass(frozen=True)
class Members:
    own: np.ndarray  # the slice, as a mirrored plane
    window: np.ndarray  # the aligned window's mean, likewise; for a lone slice, `own` itself
    regions: np.ndarray  # of each patch of the grid, or `SKIPPED`
    facts: np.ndarray  # (row, column, fact)
    levels: np.ndarray  # a plane: what each patch is drawn on top of
    sigmas: np.ndarray  # a plane: one frame's noise in each patch


def members(
    window: Window, slices: Mapping[int, Unskewed], labels: np.ndarray, way: int, settings: Learned, strength: float
) -> Members:
    """`slices` are keyed by signed distance. `labels` has the B-scan's size. A `way` of −1 turns all upside down."""
    own = slices[0].turned(way)
    with stage("fuse"):
        mean, share = _mean(window, slices, settings)
    with stage("regions"):
        image, noise = own.image, own.noise
        mean = image if mean is slices[0].image else mean[::way]
        found = survey(own, mean, labels[::way], settings.cell, share, strength)
        planes, contrast = (found.busy, found.level, found.mean, found.own, found.sigma), noise.span
        facts = _facts(*planes, noise.floor, contrast, share, own.texture, found.regions)
    return Members(image, mean, found.regions, facts, found.level, found.sigma)


def _mean(window: Window, slices: Mapping[int, Unskewed], settings: Learned) -> tuple[np.ndarray, float]:
    """The weighted mean of the aligned slices, and its σ over that of the slice."""
    own = slices[0].image
    matches = window.trusted
    if not matches:
        return own, 1.0
    weights = np.array([min(found.weight, _HEAVIEST) * settings.falloff ** abs(at) for at, found in matches.items()])
    total, mean = 1 + weights.sum(), plane(own.shape, _MEAN)
    offset = weights @ [found.offset for found in matches.values()] / total
    # Always four, so that the kernel is compiled once: it reads only those that have shifts.
    images = (*(slices[at].image for at in matches), own, own, own)[:4]
    shifts = np.stack([found.shifts for found in matches.values()])
    _average(
        own,
        images,
        shifts,
        window.own.bscan.strip_width,
        (np.append(1, weights) / total).astype(np.float32),
        offset,
        mean,
    )
    bscan = window.own.bscan
    unit = 1 / (bscan.noise.typical * math.sqrt(_ROWS @ _ROWS / bscan.strip_width))
    for weight, (at, found) in zip(weights / total, matches.items(), strict=True):
        departure = found.difference, found.offset, bscan.strips, window.pooled, unit / math.sqrt(found.noise)
        _withdraw(*departure, slices[at].image, found.shifts, bscan.strip_width, own, weight, mean)
    mirror(mean, *settings.patch)
    expected = math.sqrt(1 + weights**2 @ [found.noise for found in matches.values()]) / total
    # Slices that overlap, or are copies, share their noise, and their mean removes less of it than it should.
    left, was = (float(np.sqrt(abs(probe(image, 1000)[0])).sum()) for image in (mean, own))
    return mean, min(max(expected, 0.92 * (left / was) ** 2 if was else 0), 0.999)


@kernel
def _average(
    own: np.ndarray,
    images: tuple[np.ndarray, ...],
    shifts: np.ndarray,
    strip_width: int,
    weights: np.ndarray,
    offset: float,
    result: np.ndarray,
) -> None:
    depth, width = own.shape
    runs, rows = [shift_runs(each, strip_width, width) for each in shifts], sheet(len(shifts), width)
    for z in range(depth):
        for t in range(len(shifts)):
            aligned_row(images[t], z, runs[t][0], runs[t][1], rows[t])
        for x in range(0, width, LANES):
            value = load(own, (z, x)) * peek(weights, (0,)) - offset
            for t in range(len(shifts)):
                value += load(rows, (t, x)) * peek(weights, (t + 1,))
            store(result, (z, x), value)


@kernel
def _withdraw(
    difference: np.ndarray,
    offset: float,
    own_strips: np.ndarray,
    pooled: np.ndarray,
    unit: float,
    image: np.ndarray,
    shifts: np.ndarray,
    strip_width: int,
    own: np.ndarray,
    weight: float,
    mean: np.ndarray,
) -> None:
    """Where a neighbour stands out from the window, put the slice in its place: a lesion there must not show here."""
    (count, depth), width = difference.shape, own.shape[1]
    departure = sheet(count, depth)
    for s in range(count):
        for z in range(0, depth, LANES):
            store(
                departure, (s, z), load(difference, (s, z)) - offset + load(own_strips, (s, z)) - load(pooled, (s, z))
            )
    energy = blurred(departure, _ONE, _ROWS, 1)
    for s in range(count):
        shift, left = int(np.rint(shifts[s])), s * strip_width
        right = min(left + strip_width, width)
        for top in range(0, depth, LANES):
            odd = (load(energy, (s, top)) * (unit * unit) - _ODD**2) * (1 / (_FOREIGN**2 - _ODD**2))
            odd = if_less(ramp() + top, depth, lower(higher(odd, 0), 1), 0)
            if largest(odd) > 0:
                store(energy, (s, top), odd)
                for z in range(max(top, -shift), min(top + LANES, depth, depth - shift)):
                    for x in range(left, right if peek(energy, (s, z)) > 0 else left, LANES):
                        change = (load(own, (z, x)) - load(image, (z + shift, x)) + offset) * peek(energy, (s, z))
                        store(mean, (z, x), load(mean, (z, x)) + if_less(ramp() + x, right, change * weight, 0))


@kernel
def _facts(
    busy: np.ndarray,
    level: np.ndarray,
    mean: np.ndarray,
    own: np.ndarray,
    sigma: np.ndarray,
    floor: float,
    contrast: float,
    share: float,
    texture: tuple[float, float, float],
    regions: np.ndarray,
) -> np.ndarray:
    """Also marks the patches that are not busy as skipped, in `regions`."""
    facts = np.empty((*regions.shape, FACTS), np.float32)
    for i in range(len(regions)):
        for j in range(regions.shape[1]):
            if not peek(busy, (i, j)) > 0:
                regions[i, j] = SKIPPED
                continue
            noise = peek(sigma, (i, j))
            facts[i, j, 0] = min(max((peek(level, (i, j)) - floor) / contrast, -0.5), 1.5) - 0.4
            facts[i, j, 1] = noise / (noise + 0.15 * contrast) - 0.5
            facts[i, j, 2] = share - 0.8
            facts[i, j, 3], facts[i, j, 4], facts[i, j, 5] = texture[0] - 0.9, texture[1] - 0.9, texture[2] - 0.9
            facts[i, j, SIGMA], facts[i, j, SHARE] = noise * share, share
            facts[i, j, MEAN], facts[i, j, OWN] = peek(mean, (i, j)), peek(own, (i, j))
    return facts
