"""A data set is a folder of scans, or of cases. What is known of a scan lies beside it, under the same name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files import folders, open_scan
from octstream.files.bscans import bare_name
from octstream.files.cases import Case, find_cases
from octstream.files.opening import format_of
from octstream.model.errors import InputError
from octstream.pipeline.offline import Result, enhance

Figures = dict[str, float]


@dataclass(frozen=True)
class Setting:
    """One way to enhance, which gets a row of the table."""

    keywords: Mapping[str, Any] = field(default_factory=dict)
    enhance: Callable[..., Result] = enhance

    @property
    def upsample(self) -> int:
        return self.keywords.get("upsample", 1)

    def run(self, scan: np.ndarray, **more: Any) -> Result:
        """With `upsample`, A-scans are first taken out."""
        return self.enhance(scan[..., :: self.upsample], **self.keywords, **more)

    def middle(self, scan: np.ndarray, **more: Any) -> np.ndarray:
        """The middle slice of a stack, or a lone image, enhanced and as float32."""
        slices = self.run(scan, **more).enhanced
        return slices[len(slices) // 2, :, : scan.shape[-1]].astype(np.float32)


@dataclass(frozen=True)
class Pair:
    case: Case
    noisy: np.ndarray  # an odd number of slices
    average: np.ndarray  # of the middle one


@dataclass(frozen=True)
class DataSet:
    folder: Path
    scans: Sequence[Path]  # empty in a set of cases
    cases: Sequence[Case]
    is_volume: bool  # the scans are numbered pictures, which are the slices of one volume

    @classmethod
    def at(cls, folder: Path, noisy: str | None = None, most: int | None = None) -> "DataSet":
        """`noisy` names a case's slices. Of a larger set, `most` evenly spread scans or cases are taken."""
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        paths = folders.in_order(folders.visible(folder))
        scans = [path for path in paths if format_of(path)]
        if len(scans) > 1 and all(path.stem.isdecimal() and path.suffix.lower() in folders.IMAGES for path in scans):
            return cls(folder, scans, (), True)
        cases = (
            [] if scans else [path for path in paths if path.is_dir() and Case("", path, (), None).beside("average")]
        )
        if not scans and not cases:
            raise InputError(
                f"{folder} holds no scans, and no folders with an average. For a folder of data sets, name each one"
            )
        return cls(folder, _spread(scans, most), find_cases(_spread(cases, most), noisy), False)

    def volume(self) -> np.ndarray:
        return read(self.scans)

    def pairs(self) -> Iterator[Pair]:
        for case in self.cases:
            noisy, average = read(case.noisy), case.read_average()
            if average is None or average.shape != noisy[case.pictured(len(noisy))].shape:
                raise InputError(f"case {case.name}: the average must have the size of the noisy slices")
            yield Pair(case, noisy, average)

    def images(self) -> Iterator[tuple[Path | None, np.ndarray]]:
        """The middle B-scan of each scan with its file, or each case's average."""
        for path in self.scans:
            with open_scan(path) as scan:
                yield path, scan[len(scan) // 2]
        for pair in self.pairs():
            yield None, pair.average


def read(source: Path | Sequence[Path]) -> np.ndarray:
    with open_scan(source) as scan:
        return np.asarray(scan)


def beside(scan: Path, folder: str, suffix: str) -> Path | None:
    path = scan.parent / folder / f"{bare_name(scan)}{suffix}"
    return path if path.is_file() else None


def means(rows: Sequence[Figures]) -> Figures:
    """Of each figure, over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    known = {name: [row[name] for row in rows if not np.isnan(row.get(name, np.nan))] for name in names}
    return {name: float(np.mean(values)) for name, values in known.items() if values}


def _spread(paths: list[Path], most: int | None) -> list[Path]:
    if most is None or len(paths) <= most:
        return paths
    return [paths[(2 * n + 1) * len(paths) // (2 * most)] for n in range(most)]
