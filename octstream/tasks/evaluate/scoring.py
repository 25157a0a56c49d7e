"""Run every method on a case, and measure each result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files import Scan, open_scan
from octstream.files.bscans import described, overlaid
from octstream.files.cases import Case
from octstream.measure.boxes import Boxes, find_boxes, read_boxes
from octstream.measure.image import Detail, bicubic, msr_and_cnr, peak_of, psnr
from octstream.model.errors import InputError
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack
from octstream.prepare.register import register
from octstream.store.reader import StoredVolume

MEASURES = ("psnr", "msr", "cnr", "axial", "lateral")


@dataclass(frozen=True)
class Trial:
    """What is compared, and how."""

    recipes: Mapping[str, Recipe]
    others: Mapping[str, str] = field(default_factory=dict)  # each other tool's name, and the pattern of its files
    upsample: int = 1
    regions: str | None = None  # the pattern of the boxes' files, or "auto"
    registered: bool = False
    slice: int | None = None
    layout: Mapping[str, Any] = field(default_factory=dict)  # keywords of `open_scan`
    declared: Mapping[str, Any] = field(default_factory=dict)  # fields of `Acquisition`

    @property
    def baseline(self) -> str:
        return "noisy" if self.upsample == 1 else "bicubic"

    @property
    def methods(self) -> list[str]:
        return [self.baseline, *self.recipes, *self.others]

    def regions_file(self, case: Case) -> Path | None:
        if self.regions == "auto":
            return None
        return case.find(self.regions) if self.regions else case.beside("regions.json")

    def files(self, case: Case) -> list[Path]:
        """All that a case reads. Raises InputError on one that is not there."""
        named = (case.average, self.regions_file(case), *map(case.find, self.others.values()))
        return [*case.noisy, *filter(None, named)]


@dataclass(frozen=True)
class Scored:
    case: str
    scores: dict[str, dict[str, float]]  # by method and measure; NaN for what needs a reference and has none
    images: dict[str, np.ndarray]  # by method
    reference: np.ndarray | None  # registered
    regions: Boxes
    automatic: bool  # the regions were found, not given
    cautions: Sequence[str]


def compared(given: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    """Each LABEL=NAME of `--compare`."""
    others: dict[str, str] = {}
    for each in given:
        label, _, name = each.partition("=")
        if not label or not name or label in (*taken, *others, "noisy", "bicubic", "reference"):
            raise InputError(f'--compare takes a new label and a name, such as "bm3d=out/{{case}}.png", not {each!r}')
        others[label] = name
    return others


def score(case: Case, trial: Trial) -> Scored:
    with _about(case), case.open_noisy(**trial.layout) as scan:
        index, factor = case.pictured(len(scan), trial.slice), trial.upsample
        noisy, average = _finite(scan[index], scan.path), case.read_average(**trial.layout)
        # A scan as wide as its reference has A-scans taken out. One that really skipped them is used as it is.
        step = 1 if average is not None and -(-average.shape[1] // factor) == noisy.shape[1] else factor
        shape = noisy.shape if step == factor or average is None else average.shape
        if average is not None and (average.shape != shape or len(average) != len(noisy)):
            raise InputError(
                f"the noisy slice is {described(noisy.shape)} and {case.average} is {described(average.shape)}. "
                "They must be of one size, or the average 2 or 4 times as wide with --upsample"
            )
        images = {trial.baseline: noisy if factor == 1 else bicubic(noisy[:, ::step], factor)[:, : shape[1]]}
        full = noisy if noisy.shape == shape else images[trial.baseline]
        if average is not None:
            _check_scale(_finite(average, case.average), full, case.average)
        path = trial.regions_file(case)
        given = read_boxes(path, shape) if path else None
        others = {name: _other(case.find(files), index, len(scan), full, trial) for name, files in trial.others.items()}
        for name, recipe in trial.recipes.items():
            images[name] = _enhanced(scan, index, step, recipe, trial)[:, : shape[1]]
        images |= others

    reference, valid, cautions = average, np.ones(shape, bool), list(scan.cautions)
    if average is not None and not trial.registered:
        moved = register(average, full)
        reference, valid = moved.image, moved.valid
    regions = given or find_boxes(full if reference is None else np.where(valid, reference, full))
    scores = {name: dict.fromkeys(MEASURES, np.nan) for name in images}
    for name, image in images.items():
        scores[name]["msr"], scores[name]["cnr"] = msr_and_cnr(image, regions)
    if average is not None and reference is not None:
        detail = Detail.of(full, reference, valid)
        peak = peak_of(average)
        for name, image in images.items():
            scores[name]["psnr"] = psnr(image, reference, peak, valid)
            scores[name]["axial"], scores[name]["lateral"] = detail.shares(image)
        cautions += [
            f"{name} detail is not measured, since the average shares too little of it with the noisy slice"
            + ". Try without --registered" * trial.registered
            for name in ("axial", "lateral")
            if np.isnan(scores[trial.baseline][name])
        ]
    return Scored(case.name, scores, images, reference, regions, given is None, cautions)


@contextmanager
def _about(case: Case) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"case {case.name}: {error}") from error


def _enhanced(scan: Scan, index: int, step: int, recipe: Recipe, trial: Trial) -> np.ndarray:
    acquisition = overlaid(scan.acquisition, upsample=trial.upsample, **trial.declared)
    between, depth, ascan = acquisition.spacing_um or (None, None, None)
    if ascan:
        acquisition = replace(acquisition, spacing_um=(between, depth, ascan * step))
    shape = (len(scan), scan.shape[1], -(-scan.shape[2] // step))
    thinned = Scan(scan.path, shape, scan.dtype, lambda n: scan[n][:, ::step])
    frames = scan.stored if scan.stored is not None and step == 1 else Stack(thinned)
    return Job(recipe, acquisition, frames).compute(index).enhanced


def _other(path: Path, index: int, count: int, noisy: np.ndarray, trial: Trial) -> np.ndarray:
    """Another tool's result: the one slice, or the whole stack."""
    with open_scan(path, axes=trial.layout.get("axes")) as scan:
        if len(scan) not in (1, count):
            raise InputError(f"{path} has {len(scan)} slices, and a result has 1 or, as the noisy scan does, {count}")
        index = index if len(scan) > 1 else 0
        image = scan.stored.plane("0", index) if isinstance(scan.stored, StoredVolume) else scan[index]
    if len(image) != len(noisy) or not 0 <= image.shape[1] - noisy.shape[1] < trial.upsample:
        raise InputError(f"{path} is {described(image.shape)}, and a result must be {described(noisy.shape)}")
    _check_scale(_finite(image, path), noisy, path)
    return image[:, : noisy.shape[1]]


def _finite(image: np.ndarray, path: Path | None) -> np.ndarray:
    if not np.isfinite(image).all():
        raise InputError(f"{path} has pixels that are NaN or infinite, and cannot be scored")
    return image


def _check_scale(image: np.ndarray, noisy: np.ndarray, path: Path | None) -> None:
    """An image saved as 0 to 1, or stretched to 16 bits, would get a PSNR that means nothing."""
    own, expected = image.mean(dtype=float), noisy.mean(dtype=float)
    if abs(own - expected) > noisy.std(dtype=float) or image.std(dtype=float) < noisy.std(dtype=float) / 30:
        raise InputError(
            f"{path} is on another intensity scale than the noisy slice: its mean is {own:.4g}, not about "
            f"{expected:.4g}. Save it without rescaling"
        )
