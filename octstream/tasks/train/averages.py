"""The averaged B-scans of users' cases, each read and made into an `Example` only when it is asked for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from octstream.denoise.ssr.method import REACH
from octstream.files import Scan
from octstream.files.bscans import described, overlaid
from octstream.files.cases import Case
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition
from octstream.prepare.window import has_neighbours
from octstream.tasks.train.examples import LEAST_CONTRAST, Example, Segmented, Unfit, contrast, paired, speckled


@dataclass(frozen=True)
class AverageOptions:
    """How the cases are to be read."""

    registered: bool = False
    averaged: bool = False  # scans without a partner are averages, however noisy they look
    slice: int | None = None
    layout: Mapping[str, Any] = field(default_factory=dict)  # keywords of `open_scan`
    declared: Mapping[str, Any] = field(default_factory=dict)  # fields of `Acquisition`


@dataclass(frozen=True)
class TrainingAverage:
    """One averaged B-scan."""

    case: Case
    reading: AverageOptions
    shape: tuple[int, int, int]  # of the file that holds it
    acquisition: Acquisition
    index: int = 0
    stack: Scan | None = None  # that file, kept open if it holds several
    corrected: np.ndarray | None = None  # (8, A-scan) boundaries, in place of those that are found

    @property
    def name(self) -> str:
        return self.case.name if self.stack is None else f"{self.case.name} slice {self.index}"

    def segmented(self) -> Segmented:
        frame = self.case.read_average(**self.reading.layout) if self.stack is None else self.stack[self.index]
        assert frame is not None
        found = Segmented.of(frame, self.acquisition)
        return found if self.corrected is None else replace(found, boundaries=self.corrected)

    def example(self, seed: Sequence[int]) -> Example:
        """Raises Unfit."""
        average, reading = self.segmented(), self.reading
        if self.case.noisy:
            with self.case.open_noisy(**reading.layout) as scan:
                at, said = self.case.pictured(len(scan), reading.slice), overlaid(scan.acquisition, **reading.declared)
                reach = REACH if has_neighbours(said) else 0
                frames = [scan[n] for n in range(max(at - reach, 0), min(at + reach + 1, len(scan)))]
                return paired(average, frames, min(at, reach), said, registered=reading.registered)
        example = speckled(average, np.random.default_rng(seed))
        if contrast(average.bscan.noise) < LEAST_CONTRAST and not reading.averaged:
            raise Unfit(
                "it is as noisy as a single frame. Name its average with --average, or give --averaged if it is one"
            )
        return example


class Examples(Sequence[Example]):
    """Made on demand, so that memory does not grow with their number."""

    def __init__(self, averages: Sequence[TrainingAverage], seed: int) -> None:
        self._averages, self._seed = averages, seed

    def __len__(self) -> int:
        return len(self._averages)

    def __getitem__(self, index: Any) -> Any:
        return self._averages[index].example([self._seed, index])


@contextmanager
def open_averages(cases: Sequence[Case], reading: AverageOptions) -> Iterator[list[TrainingAverage]]:
    """Every header is checked now, so that no work is spent before a case that cannot be read."""
    with ExitStack() as stacks:
        averages = []
        for case in cases:
            scan = case.open_average(**reading.layout)
            declared = reading.declared
            if len(scan) > 1:
                stacks.enter_context(scan)
            else:
                scan.close()
            if case.noisy:
                with case.open_noisy(**reading.layout) as noisy:
                    case.pictured(len(noisy), reading.slice)
                _check_sizes(case, noisy, scan)
                declared = declared if scan.dtype == noisy.dtype else {**declared, "range": None}
            acquisition, stack = overlaid(scan.acquisition, **declared), scan if len(scan) > 1 else None
            averages += [TrainingAverage(case, reading, scan.shape, acquisition, n, stack) for n in range(len(scan))]
        yield averages


def _check_sizes(case: Case, noisy: Scan, average: Scan) -> None:
    depth, width = average.shape[1:]
    if noisy.shape[1:] not in [(depth, -(-width // factor)) for factor in (1, 2, 4)]:
        raise InputError(
            f"case {case.name}: the noisy slice is {described(noisy.shape[1:])} and {case.average} is "
            f"{described(average.shape[1:])}. They must be of one size, or the average 2 or 4 times as wide"
        )
