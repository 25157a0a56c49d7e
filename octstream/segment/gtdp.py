"""GTDP segmentation (Chiu et al. 2010) of a B-scan's strips: the outline, the boundaries, and a second look."""

import math
from dataclasses import dataclass, replace

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.paths import quantile, smooth
from octstream.kernels.plane import Scratch, blurred, sheet
from octstream.kernels.resample import strips
from octstream.kernels.simd import LANES, higher, if_less, largest, load, peek, poke, ramp, splat, store, total
from octstream.kernels.taps import gaussian
from octstream.prepare.noise import Noise
from octstream.segment.boundaries import BRUCH, ILM, INL_OPL, IPL_INL, IS_OS, NEAR, OPL_ONL, first_look, second_look
from octstream.segment.outline import UNIT_UM, Outline, find_outline

_ACROSS, _DOWN = gaussian(1.0), gaussian(1.5)

_RETINA = Scratch()


@dataclass(frozen=True)
class Layers:
    """The boundaries at each strip."""

    rows: np.ndarray  # (8, strip) of the upright image, in order, and finite even where not found
    seen: np.ndarray  # (8, strip): the image supports it there, if it is within the frame
    depth: int
    flipped: bool  # the sclera is at the top of the B-scan
    unit: float
    gains: np.ndarray  # what brings each strip's outer band to 1

    @property
    def beyond(self) -> np.ndarray:
        return (self.rows < 0.5) | (self.rows > self.depth - 1.5)

    @property
    def edges(self) -> np.ndarray:
        """The rows of the B-scan itself, counted from its top edge and not from the first pixel's centre."""
        return self.depth - 0.5 - self.rows if self.flipped else self.rows + 0.5


def segment(ascans: np.ndarray, noise: Noise, samples: float, depth_um: float | None) -> Layers | None:
    """Find the layers in a (strip, depth) plane of means of `samples` pixels. None if it shows no retina."""
    floor, sigma = noise.floor, noise.typical / math.sqrt(samples)
    contrast, gains, tissue_rows = _measure(ascans, floor)
    if not contrast > max(1.5 * noise.typical, 2 * sigma):
        return None
    # Tissue a quarter as bright as the peak is about 85 units deep, choroid included.
    unit = UNIT_UM / depth_um if depth_um else tissue_rows / 85
    image = _normalised(ascans, floor, gains, False)
    outline = find_outline(image, gains, unit, sigma / contrast)
    if outline is None:
        return None
    if outline.flipped:
        image = _normalised(ascans, floor, gains, True)
    rows = first_look(image, outline, sigma / contrast)
    seen = np.array([outline.has_ilm, *[outline.has_band] * 7])
    seen[IPL_INL : OPL_ONL + 1] &= ~_in_fluid(image, rows, outline)
    return Layers(rows, seen, ascans.shape[1], outline.flipped, outline.unit, gains)


def _in_fluid(image: np.ndarray, rows: np.ndarray, outline: Outline) -> np.ndarray:
    """The strips of a swollen retina whose OPL was drawn through empty space, for want of one."""
    swollen = rows[IS_OS] - rows[ILM] > 66 * outline.unit
    if not swollen.any():
        return swollen
    places = np.rint(np.linspace(rows[INL_OPL], rows[OPL_ONL], 5)).astype(int).clip(0, image.shape[1] - 1)
    opl = smooth(image[np.arange(len(image)), places].mean(axis=0, dtype=float), 1.0)
    return swollen & (opl < outline.vitreous + 0.1)


def refine(layers: Layers, image: np.ndarray, strip_width: int) -> Layers:
    """Move each boundary to the best path close by in a cleaner plane of the same slice."""
    room, rows = 4 * NEAR * layers.unit, layers.rows
    top = min(max(int(rows[ILM].min() - room), 0), layers.depth - 2)
    retina = (image[::-1] if layers.flipped else image)[top : max(int(rows[BRUCH].max() + room), top + 1) + 1]
    ascans = _normalised(strips(retina, strip_width, _RETINA), 0.0, layers.gains, False)
    moved = second_look(ascans, rows - top, layers.unit) + top
    return replace(layers, rows=np.maximum.accumulate(np.where(layers.beyond, rows, moved)))


@kernel
def _measure(ascans: np.ndarray, floor: float) -> tuple[float, np.ndarray, float]:
    """The usual height of the brightest band, what brings each strip's to 1, and the usual depth of the tissue."""
    soft, (count, depth) = blurred(ascans, _ACROSS, _DOWN, 0), ascans.shape
    peaks, depths = np.empty(count), np.empty(count)
    for s in range(count):
        most = splat(-np.inf)
        for z in range(0, depth, LANES):
            most = higher(if_less(ramp() + z, depth, load(soft, (s, z)), most), most)
        peaks[s] = largest(most) - floor
    gains = smooth(peaks, 4.0)
    contrast = quantile(gains, 2 / 3)
    for s in range(count):
        peak, rows = min(max(gains[s], 0.4 * contrast), 1.3 * contrast), splat(0)
        for z in range(0, depth, LANES):
            rows += if_less(ramp() + z, depth, if_less(floor + peak / 4, load(soft, (s, z)), 1, 0), 0)
        gains[s], depths[s] = 1 / peak, total(rows)
    return contrast, gains, quantile(depths, 2 / 3)


@kernel
def _normalised(ascans: np.ndarray, floor: float, gains: np.ndarray, flipped: bool) -> np.ndarray:
    count, depth = ascans.shape
    image = sheet(count, depth)
    for s in range(count):
        for z in range(0, depth, LANES):
            store(image, (s, z), (load(ascans, (s, z)) - floor) * gains[s])
        for z in range(depth // 2 if flipped else 0):
            upper = peek(image, (s, z))
            poke(image, (s, z), peek(image, (s, depth - 1 - z)))
            poke(image, (s, depth - 1 - z), upper)
    return image
