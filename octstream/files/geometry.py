"""A scan's pattern, the step between its slices and their directions, from where they lie on the fundus picture."""

from dataclasses import dataclass, replace

import numpy as np

from octstream.files.bscans import Scan
from octstream.model.choices import HEADINGS

PARALLEL = 0.03  # radians: a star of 96 lines turns by more from one to the next
UNEVEN = "the distance between slices differs from slice to slice, so it is left unknown"


@dataclass(frozen=True)
class Course:
    """What the places of the slices say."""

    pattern: str = "raster"
    step: float | None = None  # between slices, in the unit of the places
    uneven: bool = False
    directions: str | None = None
    bidirectional: bool = False

    def apply(self, scan: Scan, between_um: float | None) -> None:
        """`between_um` is kept only for an even raster of several slices."""
        _, depth, ascan = scan.acquisition.spacing_um or (None, None, None)
        steps = (between_um if self.pattern == "raster" and not self.uneven and len(scan) > 1 else None, depth, ascan)
        scan.acquisition = replace(
            scan.acquisition,
            spacing_um=steps if any(steps) else None,
            pattern=self.pattern,
            directions=self.directions,
            bidirectional=self.bidirectional,
        )
        scan.cautions += [UNEVEN] * self.uneven


def of_lines(ends: np.ndarray, grain: float = 0) -> Course:
    """From each slice's (start, end) as (rightward, downward), rounded to `grain`. NaN or no length is not known."""
    with np.errstate(all="ignore"):
        ends = np.asarray(ends, float).reshape(-1, 2, 2)
        lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    if not len(known := np.flatnonzero(np.isfinite(lengths) & (lengths > 0))):
        return Course()
    ends = ends[known]
    ways = (ends[:, 1] - ends[:, 0]) / lengths[known, None]
    along, across = ways[0], np.array([-ways[0, 1], ways[0, 0]])
    if abs(ways @ across).max() > PARALLEL:
        return Course("radial")
    backward = ways @ along < 0
    if backward.any() and not np.array_equal(backward, (known - known[0]) % 2 == 1):
        return Course("unrelated")
    if backward.any() and known[0] % 2:
        along = -along  # that of the even slices
    offsets = ends.mean(axis=1) @ across
    ascans = _heading(along)
    sideways = np.array(HEADINGS["down" if ascans in ("left", "right") else "right"])
    moves = abs(offsets[-1] - offsets[0]) > max(grain, 1e-6 * lengths[known[0]])
    slices = _heading(sideways * np.sign((offsets[-1] - offsets[0]) * (across @ sideways)) if moves else sideways)
    step, uneven = even_step(offsets, known, grain)
    return Course("raster", step, uneven, f"{slices},{ascans}", bool(backward.any()))


def even_step(offsets: np.ndarray, indices: np.ndarray, grain: float = 0) -> tuple[float | None, bool]:
    """The step of the slices at `indices`, if they move evenly; and whether they move unevenly."""
    if len(offsets) < 2 or np.ptp(offsets) <= grain:
        return None, False
    steps = np.diff(offsets) / np.diff(indices)
    if abs(steps - np.median(steps)).max() > max(0.1 * abs(np.median(steps)), 1.001 * grain):
        return None, True
    return float(f"{abs(offsets[-1] - offsets[0]) / (indices[-1] - indices[0]):.9g}"), False


def of_ring(points: np.ndarray) -> Course | None:
    """From the (rightward, downward) place of each A-scan, if they go once round a circle."""
    if len(points) < 8 or not np.isfinite(points).all():
        return None
    spokes = (points - points.mean(axis=0)) @ [1, 1j]
    if not abs(spokes).min() > 0.7 * abs(spokes).max():
        return None
    turn = np.angle(spokes[1:] / spokes[:-1]).sum()
    if not 1.7 * np.pi < abs(turn) < 2.1 * np.pi:
        return None
    side = complex(*HEADINGS[_heading(np.array([spokes[0].real, spokes[0].imag]))])
    onward = side * 1j * np.sign(turn)
    return Course("circle", directions=",".join(_heading(np.array([way.real, way.imag])) for way in (side, onward)))


def _heading(way: np.ndarray) -> str:
    return max(HEADINGS, key=lambda name: float(way @ HEADINGS[name]))
