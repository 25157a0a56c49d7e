"""GTDP segmentation (Chiu et al. 2010): each boundary is the best path through the band that earlier ones leave.

It works on strips. Distances are in units that scale with the retina's own thickness, about 4.5 µm whatever the
scanner's sampling. Brightness is 0 in the background and about 1 in the outer band.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from octstream.recon import taps
from octstream.recon.jit import kernel
from octstream.recon.noise import Noise
from octstream.recon.outline import THICKNESS, UNIT_UM, Outline, find_outline
from octstream.recon.paths import smooth, trace
from octstream.recon.plane import blur, plane
from octstream.recon.resample import strips
from octstream.recon.simd import LANES, higher, if_less, largest, load, ramp, splat, total

ILM, NFL_GCL, IPL_INL, INL_OPL, OPL_ONL, IS_OS, OS_RPE, BRUCH = range(8)


@dataclass(frozen=True)
class Look:
    """What a boundary looks like."""

    polarity: int  # 1 where the image gets brighter going down
    sharpness: float  # σ of the edge filter, in units
    across: float  # σ of the smoothing along the boundary, in strips
    stiffness: float  # cost of a step of one unit between strips
    pull: float = 0  # cost of lying one unit from where it is expected
    cap: float = 2.0  # more gain than this earns nothing, so that a stronger edge nearby does not draw it
    sides: tuple[tuple[float, float, float], ...] = ()  # (weight, from, to): gain from the mean brightness there


_SHARPER, _NEAR, _HOLD = 0.8, 2.0, 0.015  # the second look: its blurring, its reach, and its pull to the first
LOOKS = {
    ILM: Look(1, 0.8, 0.8, 0.03),
    NFL_GCL: Look(-1, 0.9, 1.3, 0.04, pull=0.0003),
    IPL_INL: Look(-1, 1.5, 2.0, 0.02, pull=0.0015, cap=0.2),
    INL_OPL: Look(1, 1.8, 2.5, 0.04, pull=0.004, cap=0.2),
    OPL_ONL: Look(-1, 1.9, 2.0, 0.02, pull=0.0006, cap=0.3, sides=((-0.6, 1, 10), (0.3, -4, -1))),
    IS_OS: Look(1, 0.9, 0.9, 0.02, sides=((-0.5, -10, -3),)),
    OS_RPE: Look(1, 1.0, 2.0, 0.08, pull=0.012),
    BRUCH: Look(-1, 1.4, 1.8, 0.1, sides=((0.3, -6, -1),)),
}
_SECOND_LOOKS = [(k, replace(look, sides=(), pull=_HOLD if k != ILM else 0.001)) for k, look in LOOKS.items()]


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
    def found(self) -> np.ndarray:
        return self.seen & ~self.beyond

    @property
    def edges(self) -> np.ndarray:
        """The rows of the B-scan itself, counted from its top edge and not from the first pixel's centre."""
        return self.depth - 0.5 - self.rows if self.flipped else self.rows + 0.5

    @property
    def extent(self) -> np.ndarray:
        """(2, strip): the retina's first and last row in the B-scan, the wrong way round where there is none."""
        return np.where(self.seen[BRUCH], np.sort(self.edges[[ILM, BRUCH]], axis=0) - 0.5, [[1e6], [-1e6]])


def segment(ascans: np.ndarray, noise: Noise, samples: float, depth_um: float | None) -> Layers | None:
    """Find the layers in a (strip, depth) plane of means of `samples` pixels. None if it shows no retina."""
    floor, sigma = noise.floor, noise.typical / math.sqrt(samples)
    soft = blur(ascans, 1.0, 1.5, "soft")
    peaks = smooth(_peaks(soft) - floor, taps.gaussian(4.0))
    contrast = float(np.sort(peaks)[len(peaks) * 2 // 3])
    if not contrast > max(1.5 * noise.typical, 2 * sigma):
        return None
    gains = 1 / np.clip(peaks, 0.4 * contrast, 1.3 * contrast)
    # Tissue a quarter as bright as the peak is about 85 units deep, choroid included.
    unit = (
        UNIT_UM / depth_um
        if depth_um
        else float(np.sort(_depths(soft, floor + 0.25 / gains))[len(gains) * 2 // 3]) / 85
    )
    image = _normalised(ascans, floor, gains, flipped=False)
    outline = find_outline(image, 1 / gains, unit, sigma / contrast)
    if outline is None:
        return None
    if outline.flipped:
        image = _normalised(ascans, floor, gains, flipped=True)
    rows = _boundaries(_Tracer(image, outline.unit, min(max(12 * sigma / contrast, 0.8), 2.5)), outline)
    seen = np.array([outline.has_ilm, *[outline.has_band] * 7])
    return Layers(rows, seen, ascans.shape[1], outline.flipped, outline.unit, gains)


def refine(layers: Layers, image: np.ndarray, strip_width: int) -> Layers:
    """Move each boundary to the best path close by in a cleaner plane of the same slice."""
    reach, rows = _NEAR * layers.unit, layers.rows
    top = min(max(int(rows[ILM].min() - 4 * reach), 0), layers.depth - 1)
    retina = (image[::-1] if layers.flipped else image)[top : max(int(rows[BRUCH].max() + 4 * reach), top) + 1]
    find = _Tracer(_normalised(strips(retina, strip_width, "retina"), 0, layers.gains, False), layers.unit, _SHARPER)
    old = rows - top
    low, high = old - reach, old + reach
    np.minimum(high[:-1], old[1:], out=high[:-1])
    high[ILM] = np.minimum(old[ILM] + 4 * reach, old[IS_OS] - 2 * reach)  # the first look saw the highest slice's ILM
    new = [find(look, smooth(old[k], taps.gaussian(1.0)), low[k], high[k], old[k]) for k, look in _SECOND_LOOKS]
    return replace(layers, rows=np.maximum.accumulate(np.where(layers.beyond, rows, np.add(new, top))))


def _normalised(ascans: np.ndarray, floor: float, gains: np.ndarray, flipped: bool) -> np.ndarray:
    image = np.subtract(ascans[:, ::-1] if flipped else ascans, np.float32(floor), out=plane(ascans.shape, "upright"))
    image *= gains.astype(np.float32)[:, None]
    return image


@kernel
def _peaks(soft: np.ndarray) -> np.ndarray:
    peaks = np.empty(len(soft))
    for s in range(len(soft)):
        most = splat(-np.inf)
        for z in range(0, soft.shape[1], LANES):
            most = higher(if_less(ramp() + z, soft.shape[1], load(soft, (s, z)), most), most)
        peaks[s] = largest(most)
    return peaks


@kernel
def _depths(soft: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How many rows of each strip are above its level."""
    depths = np.empty(len(soft))
    for s in range(len(soft)):
        count = splat(0)
        for z in range(0, soft.shape[1], LANES):
            count += if_less(ramp() + z, soft.shape[1], if_less(levels[s], load(soft, (s, z)), 1, 0), 0)
        depths[s] = total(count)
    return depths


@lru_cache(maxsize=1024)
def _depth_taps(look: Look, unit: float) -> np.ndarray:
    sides = [(weight, taps.mean(first * unit, last * unit)) for weight, first, last in look.sides]
    return taps.mixed((look.polarity, taps.edge(look.sharpness * unit)), *sides)


@dataclass(frozen=True)
class _Tracer:
    image: np.ndarray  # upright and normalised
    unit: float
    blurring: float  # more for a noisier image

    def __call__(
        self, look: Look, guide: np.ndarray, low: np.ndarray, high: np.ndarray, expected: np.ndarray
    ) -> np.ndarray:
        """The best path between `low` and `high`, in the image flattened on the curve `guide`."""
        unit = self.unit
        along, down = taps.gaussian(round(look.across * self.blurring, 1)), _depth_taps(look, round(unit, 1))
        costs = look.cap, look.pull / unit**2, look.stiffness / unit**2, int(3 * unit + 1)
        return trace(self.image, guide, low, high, expected, along, down, *costs, self.scratch)

    @cached_property
    def scratch(self) -> np.ndarray:
        return plane((3, len(self.image), 64 + 160 * math.ceil(self.unit)), "trace")


def _boundaries(find: _Tracer, outline: Outline) -> np.ndarray:
    u = outline.unit

    def soft(curve: np.ndarray, sigma: float) -> np.ndarray:
        return smooth(curve, taps.gaussian(sigma))

    guide = soft(outline.ilm, 1.0)
    ilm = find(LOOKS[ILM], guide, guide - 4 * u, guide + 3 * u, guide)
    # Above the frame the ILM is not reported, but the layers below it are placed by it.
    ilm = np.where(outline.ilm < u, np.minimum(outline.band - 0.9 * THICKNESS * u, -1), ilm)
    band = np.where(outline.has_band, outline.band, np.maximum(outline.band, ilm + 20 * u))

    guide = soft(band, 2.0)
    is_os = find(LOOKS[IS_OS], guide, np.maximum(guide - 22 * u, ilm + 2 * u), guide + u, guide)
    guide = soft(band, 6.0)  # Bruch's membrane runs on under drusen
    bruch = find(LOOKS[BRUCH], guide, is_os + 7 * u, is_os + 50 * u, guide)
    guide = soft(is_os, 1.5)
    expected = guide + 0.42 * np.minimum(soft(bruch - is_os, 3.0), 20 * u)
    os_rpe = find(LOOKS[OS_RPE], guide, is_os + 3 * u, np.minimum(bruch - 2.5 * u, is_os + 14 * u), expected)

    # The inner layers follow the ILM into the pit and thin to nothing there, as the ONL thickens.
    surface = soft(ilm, 1.5)
    height = soft(is_os, 4.0) - surface
    rim = np.minimum(np.maximum.accumulate(height), np.maximum.accumulate(height[::-1])[::-1])
    onl = 0.39 * np.minimum(rim, 60 * u) + 0.45 * np.clip(0.9 * rim - height, 0, 0.35 * rim)
    guide = surface + np.maximum(height - onl, 0.12 * height)
    opl_onl = find(LOOKS[OPL_ONL], guide, ilm + u, is_os - 6 * u, guide)

    def above(boundary: int, below: np.ndarray, share: float, usual: float) -> np.ndarray:
        """The top of the layer that ends at `below`: `usual` units thick, or that share of what is left."""
        room = np.maximum(soft(below, 2.5) - surface, 0)
        thickness, guide = np.minimum(share * room, usual * u), surface + room
        low = np.maximum(ilm, below - 2.5 * usual * u)
        return find(LOOKS[boundary], guide, low, below - 0.35 * thickness, guide - thickness)

    inl_opl = above(INL_OPL, opl_onl, 0.22, 6.0)
    ipl_inl = above(IPL_INL, inl_opl, 0.33, 7.5)
    room = np.maximum(soft(ipl_inl, 2.0) - surface, 0)
    low, high = ilm + np.minimum(0.3 * room, 1.5 * u), ipl_inl - 0.3 * room
    nfl_gcl = find(LOOKS[NFL_GCL], soft(ilm, 1.0), low, high, surface + 2 * u)
    return np.maximum.accumulate([ilm, nfl_gcl, ipl_inl, inl_opl, opl_onl, is_os, os_rpe, bruch])
