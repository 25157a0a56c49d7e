"""The ETDRS grid about the fovea, and the quadrants of a circle round the disc."""

import math
from dataclasses import dataclass

import numpy as np

from octstream.model.scan import Acquisition

RADII_UM = 500, 1500, 3000
SECTORS = ("c", "s1", "n1", "i1", "t1", "s2", "n2", "i2", "t2")
QUADRANTS = ("t", "s", "n", "i")  # in the order that a circle passes them, from the middle of the first
_RINGS_MM2 = np.diff(np.pi * (np.array([0, *RADII_UM]) / 1000) ** 2)
AREAS_MM2 = np.repeat(_RINGS_MM2 / (1, 4, 4), (1, 4, 4))

_FINEST_UM = 20  # a pixel that is larger is divided, so that each sector gets its share of it


@dataclass(frozen=True)
class Grid:
    """Points of equal area that lie both in the grid and in the scan."""

    pixels: np.ndarray  # of each, in a flattened (slice, A-scan) map
    sectors: np.ndarray  # of each, as an index of SECTORS
    point_mm2: float

    @classmethod
    def at(
        cls, fovea: tuple[float, float], shape: tuple[int, int], steps_um: tuple[float, float], scan: Acquisition
    ) -> "Grid":
        """An eye whose side is not known is laid out as a right one."""
        (slices, along, tall), (ascans, across, wide) = map(_points, fovea, shape, steps_um)
        (slices_right, slices_down), (ascans_right, ascans_down) = scan.headings
        right = along[:, None] * slices_right + across * ascans_right
        down = along[:, None] * slices_down + across * ascans_down
        nasal = -right if scan.eye == "OS" else right
        ring = np.searchsorted(np.square(RADII_UM), right**2 + down**2).astype(np.int8)
        side = np.where(abs(down) > abs(nasal), np.where(down < 0, 0, 2), np.where(nasal > 0, 1, 3))
        inside = ring < len(RADII_UM)
        pixels, sectors = slices[:, None] * shape[1] + ascans, np.where(ring, 4 * ring - 3 + side, 0)
        return cls(pixels[inside], sectors[inside], tall * wide / 1e6)

    @property
    def scanned(self) -> np.ndarray:
        """The share of each sector that lies in the scan."""
        return np.bincount(self.sectors, minlength=len(SECTORS)) * self.point_mm2 / AREAS_MM2

    def means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a map in each sector, and the share of the sector's scanned part in which the map is not NaN."""
        return _means(values.take(self.pixels), self.sectors, len(SECTORS))


def from_temporal(values: np.ndarray, scan: Acquisition) -> np.ndarray | None:
    """A circle's (slice, A-scan) map, running from temporal through superior. None if that needs an unknown eye."""
    if scan.directions is None:
        return values
    if scan.eye is None:
        return None
    temporal = -1 if scan.eye == "OD" else 1
    start, onward = (round(math.atan2(-down, right * temporal) / (math.pi / 2)) for right, down in scan.headings)
    places = np.arange(width := values.shape[1]) - round(start * width / 4)
    return values[:, (places if (onward - start) % 4 == 1 else -places) % width]


def quadrant_means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `Grid.means`, of what `from_temporal` gives."""
    quadrants = (np.arange(values.shape[1]) / values.shape[1] * 4 + 0.5).astype(int) % 4
    return _means(values.ravel(), np.tile(quadrants, len(values)), len(QUADRANTS))


def _means(values: np.ndarray, regions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(values)
    total, some, every = (np.bincount(regions, each, count) for each in (np.where(known, values, 0), known, None))
    with np.errstate(invalid="ignore"):
        return total / some, some / np.maximum(every, 1)


def _points(centre: float, count: int, step_um: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Along one axis: the pixel that each point lies in, its distance from the centre, and the step between points."""
    parts, reach = math.ceil(step_um / _FINEST_UM), RADII_UM[-1] / step_um
    first, end = math.floor((centre + 0.5 - reach) * parts), math.ceil((centre + 0.5 + reach) * parts)
    points = np.arange(max(first, 0), min(end, count * parts))
    return points // parts, (((points + 0.5) / parts - 0.5 - centre) * step_um).astype(np.float32), step_um / parts
