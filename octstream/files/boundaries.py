"""Boundaries as a table with a row for each A-scan, which may have been through a spreadsheet since it was written."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from octstream.files.bscans import listed
from octstream.model.errors import InputError
from octstream.model.layers import boundary_steps, upside_down
from octstream.model.scan import BOUNDARIES

COLUMNS = tuple(f"{name}_px" for name in BOUNDARIES)
_PLACES = ("slice", "ascan")
_UNKNOWN = {"", "nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "–", "—", "?"}
_GROUPED = re.compile(r"([1-9]\d?)[.,\s'’](\d{3})([.,]\d*)?")  # noqa: RUF001 (thousands, as each locale marks them)
_HEADER_LINES = 100  # within which the header must come


def write_table(path: Path, columns: Sequence[str], planes: Iterable[np.ndarray]) -> None:
    """A row for each A-scan of each (column, A-scan) plane, with an empty cell for what was not found."""
    with path.open("w", encoding="ascii", newline="") as file:
        file.write(",".join([*_PLACES, *columns]) + "\n")
        for index, plane in enumerate(planes):
            line, cells = f"{index},%d{',%.2f' * len(columns)}\n", np.vstack([np.arange(plane.shape[1]), plane]).T
            file.write((line * len(cells) % tuple(cells.ravel().tolist())).replace("nan", ""))


def read_boundaries(path: Path, shape: Sequence[int], *, strict: bool = True) -> dict[int, np.ndarray]:
    """The (8, A-scan) boundaries of each slice that the table has, checked against a (slice, depth, A-scan) scan.

    Unless `strict` they may cross, as the graders' lines in a published data set do.
    """
    count, depth, width = shape
    planes: dict[int, np.ndarray] = {}
    lines: dict[int, np.ndarray] = {}  # that each A-scan is on, or 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        start, separator, header = _header(path, file)
        if count > 1 and not set(_PLACES) <= set(header):
            raise InputError(f"{path} is for a stack of {count} B-scans, so it needs the columns slice and ascan")
        rows, taken = csv.reader(file, delimiter=separator, skipinitialspace=True), 0
        try:
            for cells in rows:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise ValueError("it has more cells than the header. Beside decimal commas, separate cells with ;")
                row = {key: cell.strip() for key, cell in zip(header, cells, strict=False) if key}
                if not any(row.values()) or _key(row.get(BOUNDARIES[0], "")) == BOUNDARIES[0]:
                    continue
                index = _place(row, "slice", count) if count > 1 or row.get("slice") else 0
                ascan = _place(row if "ascan" in header else {"ascan": str(taken)}, "ascan", width)
                if index not in planes:
                    planes[index], lines[index] = np.empty((len(BOUNDARIES), width), np.float32), np.zeros(width, int)
                if lines[index][ascan]:
                    raise ValueError(f"A-scan {ascan} is already on line {lines[index][ascan]}")
                planes[index][:, ascan] = [_row(name, row.get(name, ""), depth) for name in BOUNDARIES]
                lines[index][ascan], taken = start + rows.line_num, taken + 1
        except (ValueError, csv.Error) as error:
            raise InputError(f"{path}, line {start + rows.line_num}: {error}") from None
    if not planes:
        raise InputError(f"{path} has no rows under its header")
    for index, plane in planes.items():
        if absent := np.flatnonzero(lines[index] == 0).tolist():
            raise InputError(
                f"{path} has no row for A-scan {listed(absent)}{f' of slice {index}' * (count > 1)}. Keep one for each "
                f"of the scan's {width}, and leave a cell empty where a boundary is not known"
            )
        if strict:
            _check_order(path, plane, lines[index])
    return planes


def _key(heading: str) -> str | None:
    """The column that a heading names, whether it is `nfl_gcl_px` or `NFL/GCL (px)`."""
    letters = re.sub(r"[\W_]", "", heading.casefold()).removesuffix("px")
    return next((name for name in (*_PLACES, *BOUNDARIES) if name.replace("_", "") == letters), None)


def _header(path: Path, lines: Iterable[str]) -> tuple[int, str, list[str | None]]:
    """Read up to the header. Returns its line, its separator, and what each column is."""
    for number, line in zip(range(1, _HEADER_LINES), lines, strict=False):
        for separator in ",;\t|":
            keys = [_key(cell) for cell in next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True))]
            if sum(key is not None for key in keys) < 3:
                continue
            if twice := sorted({key for key in keys if key and keys.count(key) > 1}):
                raise InputError(f"{path}, line {number}: there are two columns for {listed(twice)}. Keep one")
            if absent := [column for name, column in zip(BOUNDARIES, COLUMNS, strict=True) if name not in keys]:
                raise InputError(f"{path}, line {number}: there is no column {listed(absent)}. Add it, even if empty")
            return number, separator, keys
    raise InputError(f"{path} has no header that names {', '.join((*_PLACES, *COLUMNS))}. Save it as CSV in UTF-8")


def _number(name: str, cell: str) -> float:
    if grouped := _GROUPED.fullmatch(cell):
        cell = "".join(grouped.groups(""))
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise ValueError(f"{name} is {cell[:40]!r}, which is no number") from None


def _place(row: dict[str, str], name: str, count: int) -> int:
    value = _number(name, cell := row.get(name, ""))
    if not (0 <= value < count and value.is_integer()):
        raise ValueError(f"{name} is {cell}, and this scan's go from 0 to {count - 1}. Is the file for another scan?")
    return int(value)


def _row(name: str, cell: str, depth: int) -> float:
    if cell.casefold() in _UNKNOWN:
        return math.nan
    value = _number(name, cell)
    if re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell):  # thousands, or three decimals
        if value <= depth:
            raise ValueError(f"{name} is {cell}, which is {value:g} or {value / 1000:g}. Write it with two decimals")
        value /= 1000
    if not 0 <= value <= depth:
        raise ValueError(
            f"{name} is {cell}, outside the scan's rows 0 to {depth}. Give pixels from the top, or an empty cell"
        )
    return value


def _check_order(path: Path, plane: np.ndarray, lines: np.ndarray) -> None:
    before, steps = boundary_steps(plane)
    ascans, layers = np.nonzero((-steps if upside_down(plane) else steps).T < 0)
    if len(ascans):
        x, k, more = ascans[0], layers[0], len(set(ascans)) - 1
        one, other = (f"{BOUNDARIES[n]} ({plane[n, x]:g})" for n in (before[k, x], k + 1))
        elsewhere = f", and some cross at {more:,} more" if more else ""
        raise InputError(
            f"{path}, line {lines[x]}: {one} and {other} cross at A-scan {x}{elsewhere}. "
            "Boundaries may touch, and must keep their order from ilm to bruch"
        )
