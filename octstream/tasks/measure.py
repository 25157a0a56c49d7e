"""Measure the stores of a study into one table, or one eye into a page."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from natsort import natsorted

from octstream.files.bscans import is_store, overlaid
from octstream.files.folders import matching
from octstream.files.measuring import as_volume, opened
from octstream.files.outputs import whole
from octstream.files.sheets import as_text, write_sheet
from octstream.kernels.cores import cores
from octstream.measure.measurements import KEYS, measured, unmeasured
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition
from octstream.store.catalogue import find_stores

Row = dict[str, Any]


def stores_in(inputs: Sequence[Path]) -> list[Path]:
    """Each input that is a store, those under each folder, and those that a pattern matches. None is listed twice."""
    stores: dict[Path, Path] = {}
    for path in (match for given in inputs for match in ([given] if given.exists() else matching(given))):
        if path.is_dir() and not is_store(path):
            if not (found := natsorted(find_stores(path))):
                raise InputError(f"{path} holds no store. Make some with `octstream batch {path} FOLDER`")
        else:
            found = [""]
            if not is_store(path):
                opened(path)  # which says what it is
        for store in (path / name for name in found):
            stores.setdefault(store.resolve(), store)
    return list(stores.values())


def measure_stores(
    inputs: Sequence[Path],
    output: Path,
    *,
    fovea: Sequence[float] | None = None,
    overwrite: bool = False,
    progress: Callable[[Iterable[Any], int], Iterable[Any]] = lambda done, total: done,
    **declared: Any,
) -> tuple[list[Row], list[Row]]:
    """Write a .csv or an .html. Returns every row, and those of the stores that could not be read."""
    if (suffix := output.suffix.lower()) not in (".csv", ".html"):
        raise InputError(f"the last name is the output, which must end in .csv or .html, and {output} does not")
    overlaid(Acquisition(), **declared)
    stores, failed = stores_in(inputs), []
    if len(stores) > 1 and (fovea or suffix == ".html"):
        raise InputError(f"{'--fovea' if fovea else 'a report'} is for one eye, and there are {len(stores):,} stores")

    def row(store: Path) -> Row:
        try:
            return measured(as_volume(store, **declared), fovea)
        except (InputError, OSError) as error:
            if len(stores) == 1:
                raise
            failed.append(blank := unmeasured(store.as_posix(), [str(error)]))
            return blank

    with whole(output, stores, overwrite=overwrite) as path:
        if suffix == ".html":
            from octstream.measure.page import page

            rows = [measured(volume := as_volume(stores[0], **declared), fovea)]
            path.write_text(page(volume, rows[0]), encoding="utf-8", errors="backslashreplace")
        else:
            with ThreadPoolExecutor(min(cores(), 4)) as pool:
                rows = list(progress(pool.map(row, stores), len(stores)))
            write_sheet(path, [KEYS, *map(_cells, rows)])
    return rows, failed


def _cells(row: Mapping[str, Any]) -> list[str]:
    def cell(value: str | float | None) -> str:
        if isinstance(value, float):
            return "" if math.isnan(value) else f"{value:f}".rstrip("0").rstrip(".")
        return as_text(value or "")

    joined = {**row, "reasons": " ".join(row["reasons"]), "causes": ". ".join(row["causes"])}
    return [cell(joined[key]) for key in KEYS]
