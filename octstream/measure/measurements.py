"""The numbers of one eye. A number that the scan cannot support is NaN, and `causes` says why."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from octstream.measure.fovea import find_fovea
from octstream.measure.grid import AREAS_MM2, QUADRANTS, SECTORS, Grid, from_temporal, quadrant_means
from octstream.measure.volume import Volume
from octstream.model.errors import InputError
from octstream.model.scan import FLUIDS, LAYERS

MEASURED = ("retina", "gcc", *LAYERS)
FLUID_KEYS = tuple(f"fluid_{kind}_mm3" for kind in range(1, len(FLUIDS)))
FIGURES = (
    "fovea_slice",
    "fovea_ascan",
    *(key for layer in MEASURED for key in (*(f"{layer}_{sector}_um" for sector in SECTORS), f"{layer}_mm3")),
    *FLUID_KEYS,
    *(f"rnfl_{part}_um" for part in ("g", *QUADRANTS)),
)
KEYS = ("scan", "volume", "scan_id", "created", "eye", "verdict", "reasons", *FIGURES, "causes")

# The least share of each sector that must lie in the scan. One of 3 or 6 mm is never quite centred.
SCANNED = np.array([0.95, *[0.75] * 8])
CONFIDENT_SHARE = 0.8  # and of that, the least share that must have confident boundaries
SPARSEST_UM = 400  # between slices: at least two of them then cross the central sector


def unmeasured(scan: str | None, causes: Iterable[str] = ()) -> dict[str, Any]:
    return dict.fromkeys(KEYS) | dict.fromkeys(FIGURES, math.nan) | {"scan": scan, "reasons": [], "causes": [*causes]}


def measured(volume: Volume, fovea: Sequence[float] | None = None) -> dict[str, Any]:
    """A value for each of KEYS."""
    acquisition, about = volume.acquisition, volume.about
    row = unmeasured(about.get("scan"))
    row |= {"eye": acquisition.eye, "reasons": list(about.get("reasons") or ())}
    row |= {key: about.get(key) for key in ("volume", "scan_id", "created", "verdict")}
    causes: list[str] = []
    row["causes"] = causes
    centre = None if fovea is None else _checked(fovea, volume)
    if about.get("state") == "open":
        causes.append("The scan is not finished")
    if "confidence" not in volume.outputs:
        causes.append("This store's boundaries have no confidence. Run `octstream enhance` on it, and measure that")
    elif np.isnan(volume.boundaries).all():
        causes.append("No retina was found")
    elif acquisition.pattern == "circle":
        row |= _circle(volume, causes)
    elif acquisition.pattern == "raster":
        row |= _macula(volume, centre, causes)
    else:
        causes.append(f"The grid needs a raster, and this scan's pattern is {acquisition.pattern}")
    return row


def _checked(fovea: Any, volume: Volume) -> tuple[float, float]:
    if volume.acquisition.pattern != "raster":
        raise InputError(f"only a raster has a grid to centre, and this scan's pattern is {volume.acquisition.pattern}")
    count, _, width = volume.shape
    pair = isinstance(fovea, list | tuple | np.ndarray) and len(fovea) == 2 and all(isinstance(n, Real) for n in fovea)
    if not (pair and -0.5 <= fovea[0] <= count - 0.5 and -0.5 <= fovea[1] <= width - 0.5):
        raise InputError(
            f"fovea must be a slice from 0 to {count - 1} and an A-scan from 0 to {width - 1}, "
            f"not {reprlib.repr(fovea)}"
        )
    return float(fovea[0]), float(fovea[1])


def _lacks_spacing(volume: Volume, needed: Sequence[str], causes: list[str]) -> bool:
    spacing, fault = volume.believed
    steps = dict(zip(("slices", "rows", "A-scans"), spacing, strict=True))
    if unknown := [name for name in needed if not steps[name]]:
        which = f" of the {' and '.join(unknown)}" if any(spacing) else ""
        cause = fault or f"the spacing{which} is not known"
        causes.append(f"{cause[0].upper()}{cause[1:]}. Give the spacing")
    return bool(unknown)


def _circle(volume: Volume, causes: list[str]) -> dict[str, float]:
    if _lacks_spacing(volume, ["rows"], causes):
        return {}
    ring = from_temporal(fibres := volume.confident_thickness["nfl"], volume.acquisition)
    means, shares = quadrant_means(fibres if ring is None else ring)
    means[shares < CONFIDENT_SHARE] = np.nan
    if ring is None:
        causes.append("The eye is not known, so the circle's quadrants are not. Give the eye")
        return {"rnfl_g_um": round(float(means.mean()), 1)}
    if np.isnan(means).any():
        causes.append(f"Boundaries are doubtful or missing in quadrant {_named(QUADRANTS, np.isnan(means))}")
    parts = zip(("g", *QUADRANTS), (means.mean(), *means), strict=True)
    return {f"rnfl_{part}_um": round(float(um), 1) for part, um in parts}


def _macula(volume: Volume, fovea: tuple[float, float] | None, causes: list[str]) -> dict[str, float]:
    between, _, ascan = volume.spacing_um
    if (fovea := fovea or find_fovea(volume)) is None:
        causes.append("No foveal pit was found. Give the fovea's place")
    figures = {} if fovea is None else {"fovea_slice": round(fovea[0], 2), "fovea_ascan": round(fovea[1], 2)}
    if _lacks_spacing(volume, ["slices", "rows", "A-scans"], causes) or not (fovea and between and ascan):
        return figures
    if max(between, ascan) > SPARSEST_UM:
        causes.append(f"Steps of {max(between, ascan):g} µm are too far apart for the grid")
        return figures

    grid = Grid.at(fovea, volume.shape[::2], (between, ascan), volume.acquisition)
    sided = np.array([volume.acquisition.eye is not None or sector[0] not in "nt" for sector in SECTORS])
    names = [
        name if known else f"{'right' if 'n' in name else 'left'}{name[1]}"
        for name, known in zip(SECTORS, sided, strict=True)
    ]
    if not sided.all():
        causes.append("The eye is not known, so nasal and temporal are not. Give the eye")
    if (outside := grid.scanned < SCANNED).any():
        causes.append(f"The scan covers too little of sector {_named(names, outside)}")

    doubted = defaultdict(list)  # the layers, by the sectors in which they are doubtful
    for layer in MEASURED:
        means, shares = grid.means(volume.confident_thickness[layer])
        if (doubtful := (shares < CONFIDENT_SHARE) & ~outside).any():
            doubted[_named(names, doubtful)].append(layer)
        means[doubtful | outside] = np.nan
        figures |= {
            f"{layer}_{s}_um": round(float(um), 1) for s, um, known in zip(SECTORS, means, sided, strict=True) if known
        }
        figures[f"{layer}_mm3"] = round(float(means @ AREAS_MM2) / 1000, 4)
    causes += [
        f"Boundaries of {', '.join(some)} are doubtful or missing in sector {at}" for at, some in doubted.items()
    ]
    return figures if outside.any() else figures | _fluid(volume, grid, causes)


def _fluid(volume: Volume, grid: Grid, causes: list[str]) -> dict[str, float]:
    """Where a sector lacks a slice, the rest of the sector stands for it."""
    seen = np.isfinite(volume.boundaries).any(axis=0)
    if "fluid" not in volume.outputs or volume.notes(volume.done[len(volume.done) // 2]).get("no_fluid"):
        causes.append("The segmenter gave no fluid")
        return {}
    if (grid.means(np.where(seen, 0, np.nan))[1] < CONFIDENT_SHARE).any():
        causes.append("Too much of the retina is missing to measure fluid")
        return {}
    heights = np.where(seen, np.zeros((len(FLUID_KEYS), 1, 1), np.float32), np.float32("nan"))
    first, last = grid.pixels[[0, -1]] // volume.shape[2]
    for index in (index for index in volume.done if first <= index <= last):
        labels = volume.plane("fluid", index)
        if len(wet := labels[labels.max(axis=1) > 0]):
            heights[:, index] += [(wet == kind).sum(axis=0, dtype=np.uint16) for kind in range(1, len(FLUIDS))]
    mm3 = AREAS_MM2 * grid.scanned * (volume.spacing_um[1] or 0) / 1000  # for each row of height
    return {key: round(float(grid.means(rows)[0] @ mm3), 6) for key, rows in zip(FLUID_KEYS, heights, strict=True)}


def _named(names: Sequence[str], chosen: np.ndarray) -> str:
    return ", ".join(name for name, yes in zip(names, chosen, strict=True) if yes)
