"""The boundaries and the fluid, against people's drawings and against themselves. Distances are in rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from octstream.files import open_scan
from octstream.files.boundaries import read_boundaries
from octstream.model.errors import InputError
from octstream.tasks.quality.sets import DataSet, Figures, Setting, beside, means, read
from octstream.tasks.quality.shares import ratio

_MISSING = 20  # how far off a boundary counts as, where none was found
_GROSS, _JUMP = 8, 3
_NEAR_UM, _NEAR_ROWS = 15, 4  # what confidence is the probability of, with and without a spacing
_IS_OS = 5


def drawn(scan: Path, shape: Sequence[int], grader: str = "") -> np.ndarray | None:
    """The (8, A-scan) boundaries that lie beside a scan, or in the folder of another grader."""
    table = beside(scan, grader, ".csv")
    return None if table is None else read_boundaries(table, (1, *shape), strict=False)[0]


def figures(data: DataSet, setting: Setting) -> Iterator[tuple[str, Figures]]:
    if data.is_volume:
        rows = setting.run(data.volume()).boundaries
        steps = _apart(np.diff(rows[1:], axis=1), np.diff(rows[:-1], axis=1))
        yield "", {"found": np.isfinite(rows).mean(), "jumps": 100 * (steps > _JUMP).mean(axis=(0, 2)).max()}
    elif data.cases:
        repeats = []
        for pair in data.pairs():
            noisy, clean = setting.run(pair.noisy).boundaries, setting.run(pair.average).boundaries
            layers, margin = np.diff([noisy[len(noisy) // 2], clean[0]], axis=1), pair.average.shape[1] // 18
            repeats.append(
                {"found": np.isfinite(noisy).mean(), "repeat": _apart(*layers)[:, margin : -margin or None].mean()}
            )
        yield "", means(repeats)
    else:
        yield "", _against_drawings(data.scans, setting)


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.nan_to_num(abs(one - other), nan=_MISSING)


def _against_drawings(scans: Sequence[Path], setting: Setting) -> Figures:
    drawings = any(beside(path, "", ".csv") for path in scans)
    each: dict[str, list[np.ndarray]] = defaultdict(list)  # an array from each scan
    for path in scans:
        if drawings and not beside(path, "", ".csv"):
            continue
        with open_scan(path) as scan:
            image, spacing_um = scan[len(scan) // 2], scan.acquisition.spacing_um
        result, width = setting.run(image, spacing_um=spacing_um), image.shape[1]
        assert result.confidence is not None and result.fluid is not None
        rows = result.boundaries[0, :, :width]
        each["found"].append(np.isfinite(rows).ravel())
        if (wanted := drawn(path, image.shape)) is not None and (known := np.isfinite(wanted)).any():
            each["error"].append(error := _apart(rows, wanted)[known])
            each["confidence"].append(result.confidence[0, :, :width][known])
            each["near"].append(error <= (_NEAR_UM / spacing_um[1] if spacing_um and spacing_um[1] else _NEAR_ROWS))
            if (second := drawn(path, image.shape, "second")) is not None:
                each["second"].append(abs(second - wanted)[known & np.isfinite(second)])
        if (pools := _mask(path, "fluid", image.shape)) is not None:
            ours = np.isin(result.fluid[0, :, :width], (1, 2))
            each["overlap"].append(np.array([2 * (ours & pools).sum(), ours.sum() + pools.sum()]))
        if (canal := _mask(path, "canal", image.shape)) is not None:
            columns = np.flatnonzero(canal.any(axis=0))
            each["canal"].append(np.isfinite(rows[_IS_OS, columns[len(columns) // 5 : len(columns) * 4 // 5]]))

    every = {name: np.concatenate(arrays) for name, arrays in each.items()}
    found: Figures = {
        name: ratio(every[name].sum(), every[name].size)
        for name in ("found", "error", "second", "canal")
        if name in every
    }
    if "error" in every:
        doubted = every["confidence"] < np.percentile(every["confidence"], 10)
        found |= {
            "graders": ratio(found["error"], found.get("second", 0)),
            "worst": max(float(errors.mean()) for errors in each["error"]),
            "flagged": ratio(doubted[every["error"] > _GROSS].sum(), int((every["error"] > _GROSS).sum())),
            "calibration": abs(every["confidence"].mean() - every["near"].mean()),
        }
    if "overlap" in every:
        found["fluid"] = ratio(*np.sum(each["overlap"], axis=0))
    return means([found])


def _mask(scan: Path, folder: str, shape: Sequence[int]) -> np.ndarray | None:
    if (path := beside(scan, folder, ".png")) is None:
        return None
    if (mask := read(path)[0] > 0).shape != shape:
        raise InputError(f"{path} must have the size of {scan.name}")
    return mask
