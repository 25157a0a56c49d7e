"""`octstream train`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from octstream.cli import options
from octstream.model.errors import InputError


@click.command()
@click.argument("paths", metavar="CASES...", nargs=-1, required=True, type=options.PATH)
@options.cases
@click.option("--averaged", is_flag=True, help="Scans without a partner are averages, however noisy they look.")
@click.option("--output", "-o", "folder", type=options.PATH, default="profile", help="Folder for the new profile.")
@click.option("--like", default="default", metavar="NAME|PATH", help="The profile to start from.")
@click.option(
    "--factors",
    type=options.Numbers(int, (1, 2, 3)),
    metavar="N[,N…]",
    help="1 is denoising; 2 and 4 restore skipped A-scans.  [default: all that --like has]",
)
@click.option("--write-boundaries", type=options.PATH, help="Do not train: write the segmentation to this folder.")
@click.option("--boundaries", type=options.PATH, help="A folder of corrected boundaries, with a CSV for each case.")
@click.option("--steps", type=click.IntRange(1, 1_000_000), help="Of training, for each factor.  [default: 1500]")
@click.option("--seed", type=click.IntRange(0), default=0, help="The same seed and cases give the same profile.")
@options.spacing
@options.intensity
@options.layout
@options.series
@options.threads
@options.overwrite
def train(
    paths: Sequence[Path],
    noisy: str | None,
    average: str | None,
    folder: Path,
    like: str,
    factors: Sequence[int] | None,
    write_boundaries: Path | None,
    boundaries: Path | None,
    steps: int | None,
    seed: int,
    threads: int | None,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Learn a profile from your own scans, for denoising and for restoring skipped A-scans.

    Each case is a noisy scan with an average of one of its slices, named as for `evaluate`, or averaged scans alone:
    an image, a stack, or a folder of them.

    \b
      octstream train study/* --noisy 1,2,test,3,4 -o mine
      octstream train averages --write-boundaries layers
      octstream train averages --boundaries layers -o mine
    """
    from octstream.files.bscans import listed
    from octstream.files.cases import find_training_cases
    from octstream.files.outputs import check_output
    from octstream.kernels.cores import cores
    from octstream.kernels.jit import on_compile
    from octstream.pipeline.profile import shipped
    from octstream.tasks.train import corrections, profiles
    from octstream.tasks.train.averages import AverageOptions, open_averages

    options.stop_cleanly()
    layout = {name: reading.pop(name) for name in ("axes", "shape", "dtype", "offset", "series")}
    declared = {name: reading.pop(name) for name in ("spacing_um", "scale", "range")}
    settings, threads = profiles.starting_settings(like, factors), threads or cores()
    cases = find_training_cases(paths, noisy, average)
    inputs = [path for case in cases for path in (*case.noisy, case.average, boundaries) if path]
    if write_boundaries is None:
        if str(folder).lower() in shipped():
            raise InputError(f"--profile {folder} would mean the shipped profile. Choose another name")
        check_output(folder, inputs, overwrite=overwrite, holds=profiles.FILES)
    elif click.get_current_context().get_parameter_source("folder") != click.core.ParameterSource.DEFAULT:
        raise InputError("--write-boundaries makes no profile, so leave out --output. Train next, with --boundaries")

    def progress(items: Iterable[Any], total: int, unit: str) -> Iterable[Any]:
        if unit == "dictionary":
            options.say(f"Learning {total} dictionaries, for {', '.join(f'{n}×' for n in settings.factors)}")
        elif unit == "step":
            options.say(f"Learning for {total:,} steps")
        return options.progress(items, total, unit)

    with (
        open_averages(cases, AverageOptions(layout=layout, declared=declared, **reading)) as averages,
        on_compile(options.say_compiling),
    ):
        if boundaries:
            averages, cautions = corrections.corrected(averages, boundaries)
            options.caution(cautions)
            taken = sum(each.corrected is not None for each in averages)
            options.say(
                f"Taking the boundaries of {taken:,} of {options.counted(len(averages), 'B-scan')} from {boundaries}"
            )
        options.say(f"Segmenting {options.counted(len(averages), 'averaged B-scan')}")
        if write_boundaries:
            blank = corrections.write_boundaries(
                averages, write_boundaries, inputs, overwrite=overwrite, threads=threads, progress=progress
            )
            options.caution([f"no retina is found in {listed(blank)}, so the cells are empty"] if blank else [])
            click.echo(
                f"Wrote {write_boundaries}. Correct its CSV files, then train with --boundaries {write_boundaries}"
            )
            return
        fit, faults = profiles.fit_to_learn(averages, threads, progress)
        options.caution(f"left out {fault}" for fault in faults)
        alone = sum(not each.case.noisy for each in fit)
        options.say(
            f"Taking patches from {options.counted(len(fit), 'B-scan')}"
            + f", {alone:,} with made-up speckle" * (alone > 0)
        )
        profiles.write_profile(
            fit,
            settings,
            folder,
            like=like,
            steps=steps,
            seed=seed,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
        )
    used = f"{len(fit):,} of {options.counted(len(averages), 'B-scan')}"
    click.echo(f"Wrote {folder}, from {used}. Use it with --profile {folder}")
