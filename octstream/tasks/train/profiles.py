"""From averaged B-scans to a profile's folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from octstream.denoise.settings import Learned, Published
from octstream.files.bscans import listed
from octstream.files.outputs import whole
from octstream.model.errors import InputError
from octstream.pipeline.profile import ARRAYS_FILE, SECTIONS, SETTINGS_FILE, Profile, Settings, array_shapes, named
from octstream.tasks.train.adapt import adapt
from octstream.tasks.train.averages import Examples, TrainingAverage
from octstream.tasks.train.dictionaries import Progress, train
from octstream.tasks.train.examples import Unfit
from octstream.tasks.train.pictures import atoms_picture

PICTURES = {factor: f"atoms_{section}.png" for factor, section in SECTIONS.items()}
FILES = (SETTINGS_FILE, ARRAYS_FILE, *PICTURES.values())


def starting_settings(like: str, factors: Sequence[int] | None) -> Settings:
    """Those of the profile `like`, for `factors` or else for all that it has."""
    settings = Settings.read(like)
    factors = factors or list(settings.factors) or [1]
    if absent := [factor for factor in factors if factor not in settings.factors]:
        raise InputError(
            f"profile {like} has no settings for the factor {listed(absent)}, only for "
            f"{listed(list(settings.factors)) or 'nothing'}. Change --factors or --like"
        )
    return settings.only({factor: settings.factors[factor] for factor in factors})


def fit_to_learn(
    averages: Sequence[TrainingAverage], threads: int, progress: Progress
) -> tuple[list[TrainingAverage], list[str]]:
    """Those that can be learned from, and why each of the others cannot."""

    def fault(average: TrainingAverage) -> str:
        try:
            average.example([0])
        except Unfit as error:
            return str(error)
        return ""

    by_fault = defaultdict(list)
    with ThreadPoolExecutor(threads) as pool:
        for average, found in zip(averages, progress(pool.map(fault, averages), len(averages), "B-scan"), strict=True):
            by_fault[found].append(average)
    fit = by_fault.pop("", [])
    faults = [f"{listed([each.name for each in unfit])}: {found}" for found, unfit in by_fault.items()]
    if not fit:
        raise InputError("\n  ".join(["no B-scan can be learned from", *faults]))
    return fit, faults


def write_profile(
    averages: Sequence[TrainingAverage],
    settings: Settings,
    folder: Path,
    *,
    like: str,
    steps: int | None,
    seed: int,
    overwrite: bool,
    threads: int,
    progress: Progress,
) -> None:
    # A profile is passed around, and copied into every store, so it says nothing of whose scans these were.
    pairs, drawn = sum(bool(each.case.noisy) for each in averages), sum(each.corrected is not None for each in averages)
    description = f"Trained with seed {seed}. Averaged B-scans: {len(averages)}; paired: {pairs}; corrected: {drawn}."
    settings = settings.model_copy(update={"description": description})
    with whole(folder, overwrite=overwrite, holds=FILES) as place:
        examples, arrays = Examples(averages, seed), dict[str, np.ndarray]()
        if published := {factor: each for factor, each in settings.factors.items() if isinstance(each, Published)}:
            arrays |= train(examples, published, seed, threads, progress)
        if learned := {factor: each for factor, each in settings.factors.items() if isinstance(each, Learned)}:
            for factor, found in adapt(examples, learned, _starts(like, learned), steps, seed, progress).items():
                arrays |= named(factor, found)
        profile = Profile.build(folder.name, settings, arrays)
        profile.save(place)
        for factor in settings.factors:
            atoms_picture(profile, factor).save(place / PICTURES[factor])


def _starts(like: str, settings: Mapping[int, Learned]) -> dict[int, dict[str, np.ndarray]]:
    """What training goes on from: the arrays of `like` or, if it has only settings, any of `default` that fit."""
    source = Profile.load("default")
    with suppress(InputError):
        source = Profile.load(like)
    return {
        factor: source.section(factor)
        for factor, each in settings.items()
        if factor in source.settings.factors
        and array_shapes(factor, each) == array_shapes(factor, source.settings.factors[factor])
    }
