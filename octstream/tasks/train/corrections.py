"""Write the segmentation out for correction, and take the corrected boundaries back."""

import re
import stat
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from octstream.files import folders
from octstream.files.boundaries import COLUMNS, read_boundaries, write_table
from octstream.files.bscans import listed
from octstream.files.outputs import whole
from octstream.model.errors import InputError
from octstream.tasks.train.averages import TrainingAverage
from octstream.tasks.train.dictionaries import Progress
from octstream.tasks.train.pictures import overlay

_SHEETS = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".xlsm", ".ods", ".numbers")


def write_boundaries(
    averages: Sequence[TrainingAverage],
    folder: Path,
    inputs: Sequence[Path],
    *,
    overwrite: bool,
    threads: int,
    progress: Progress,
) -> list[str]:
    """A table for each case and a picture of each B-scan. Returns the names of those in which no retina is found."""
    holds = {name for each in averages for name in (f"{each.case.name}.csv", f"{each.name}.png")}
    with whole(folder, inputs, overwrite=overwrite, holds=holds) as place, ThreadPoolExecutor(threads) as pool:

        def draw(average: TrainingAverage) -> np.ndarray:
            found = average.segmented()
            overlay(found.bscan.image, found.boundaries).save(place / f"{average.name}.png", compress_level=1)
            return found.boundaries

        place.mkdir()
        place.chmod(place.stat().st_mode & ~stat.S_IRWXO)  # patient data, as in a store
        drawn = list(zip(averages, progress(pool.map(draw, averages), len(averages), "B-scan"), strict=True))
        for name, group in groupby(drawn, lambda each: each[0].case.name):
            write_table(place / f"{name}.csv", COLUMNS, (boundaries for _, boundaries in group))
    return [average.name for average, boundaries in drawn if np.isnan(boundaries).all()]


def corrected(averages: Sequence[TrainingAverage], folder: Path) -> tuple[list[TrainingAverage], list[str]]:
    """The averages with the boundaries of the tables in `folder`, and a caution if some tables are for no case."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. --boundaries takes the folder that holds a CSV file for each case")
    cases = {each.case.name.casefold(): each for each in averages}
    tables: dict[str, Path] = {}
    strays = []
    for path in folders.visible(folder):
        if path.suffix.lower() not in _SHEETS or path.name.startswith("~$"):  # Excel's mark of an open file
            continue
        stem = path.stem.casefold()
        if stem in cases and stem not in tables and path.suffix.lower() == ".csv":
            tables[stem] = path
            continue
        # A workbook or a renamed copy beside the table as it was written is where the corrections are.
        starts = [stem, *(stem[: gap.start()] for gap in re.finditer(r"[\W_]+(?![\W_]|\d+$)", stem))]
        if near := next((cases[start].case.name for start in starts if start in cases), None):
            raise InputError(
                f"{path} looks like the boundaries of case {near}, which are read only from {near}.csv. "
                "Save it as CSV under that name, and take it out of the folder"
            )
        strays.append(path.name)
    if not tables:
        raise InputError(
            f"no table in {folder} is for any of the cases: it holds {listed(strays) or 'no CSV file'}, and they are "
            f"looked for as {listed([f'{each.case.name}.csv' for each in cases.values()])}"
        )
    planes = {name: read_boundaries(path, cases[name].shape) for name, path in tables.items()}
    averages = [replace(each, corrected=planes.get(each.case.name.casefold(), {}).get(each.index)) for each in averages]
    return averages, [f"these in {folder} are for none of the cases: {listed(strays)}"] if strays else []
