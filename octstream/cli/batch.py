"""`octstream batch`."""

import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from octstream.cli import options
from octstream.model.errors import InputError
from octstream.model.verdicts import VERDICTS


@click.command()
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--format", "suffix", type=click.Choice(["ome.zarr", "tif", "npy", "nii", "nii.gz", "dcm"]), default="ome.zarr"
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see both folders.")
@click.option("--dry-run", is_flag=True, help="List each scan and its output, and stop.")
@options.recipe
@options.segmenter
@options.reading
@options.threads
@click.option("--overwrite", is_flag=True, help="Replace outputs whose input or settings have changed.")
def batch(
    source: Path,
    output: Path,
    suffix: str,
    scheduler: str | None,
    dry_run: bool,
    profile: str,
    method: str,
    reference: Path | None,
    strength: float | None,
    segmenter: str | None,
    segmenter_timeout: float | None,
    threads: int | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Enhance every scan under the folder INPUT, into the same tree under OUTPUT.

    Run it again to resume. A bad file does not stop it, but makes it exit 1 at the end. The numbered images of a
    folder are the slices of one volume, or with `--pattern unrelated` a scan each.
    """
    from octstream.files.opening import needs_layout
    from octstream.kernels.heap import keep_freed_memory
    from octstream.model.scan import Acquisition
    from octstream.pipeline.warm_up import warm_up
    from octstream.tasks.archive import find_scans
    from octstream.tasks.batch import Batch, run_here, run_on_cluster
    from octstream.tasks.reading import Reading

    options.stop_cleanly()
    start, reading = time.perf_counter(), Reading(**settings)
    if source.resolve().is_relative_to(output.resolve()):
        raise InputError(f"{output} is or holds the input folder, so outputs could replace inputs. Choose another")
    if scheduler and threads:
        raise InputError("--threads has no effect on a cluster, whose workers have their own. Leave it out")
    keep_freed_memory()
    recipe = options.load_recipe(profile, method, strength, reference, reading.axes)
    recipe = options.with_segmenter(recipe, segmenter, segmenter_timeout)
    recipe.check(reading.over(Acquisition()))
    root = source.absolute()  # a worker of a cluster runs in another folder
    scans, others = find_scans(root, output, separately=reading.pattern == "unrelated")
    if not scans:
        raise InputError(f"{source} holds no scan of a known format")
    if (reading.shape or reading.dtype or reading.offset) and not any(needs_layout(found.path) for found in scans):
        raise InputError(f"--shape, --dtype and --offset are for headerless files, and {source} holds none")
    work = Batch(
        output.absolute(), f".{suffix}", recipe.record(), reading, overwrite, recipe.segmenter if segmenter else None
    )

    def named(found: Any) -> str:
        return f"{source / found.path.relative_to(root)}{f' (series {found.series})' if found.series else ''}"

    if dry_run:
        for found in scans:
            click.echo(f"{named(found)} -> {output / work.output(found).relative_to(work.folder)}")
        return
    if not scheduler:
        warm_up(recipe, options.say_compiling)
    outcomes = []
    running: Any = run_on_cluster(work, scans, scheduler) if scheduler else run_here(work, scans, threads)
    with closing(running):
        for outcome in options.progress(running, len(scans), "scan"):
            outcomes.append(outcome)
            if outcome.state == "failed":
                options.say(f"Failed: {named(outcome.found)}")
            else:
                options.caution(outcome.messages, named(outcome.found))
                options.caution_no_retina(outcome.flagged, named(outcome.found))

    tally, slices = Counter(outcome.state for outcome in outcomes), sum(outcome.slices for outcome in outcomes)
    click.echo(
        f"{options.counted(len(scans), 'scan')} in {time.perf_counter() - start:.1f} s: {tally['enhanced']:,} enhanced "
        f"({options.counted(slices, 'slice')}), {tally['done before']:,} done before, {tally['failed']:,} failed"
    )
    if others:
        click.echo(f"Passed over {options.counted(len(others), 'file')} of no known format, such as {others[0].name}")
    outcomes.sort(key=lambda outcome: outcome.found.name)
    for outcome in outcomes:
        if outcome.state == "failed":
            click.echo(f"  {named(outcome.found)}: {outcome.messages[0]}")
    if verdicts := Counter(outcome.verdict for outcome in outcomes if outcome.verdict):
        click.echo("Verdicts: " + ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in VERDICTS))
    for outcome in outcomes:
        if outcome.flagged:
            lines = options.verdict_lines(outcome.verdict, outcome.flagged)
            click.echo(f"  {named(outcome.found)}: " + "\n    ".join(lines))
    if tally["failed"]:
        raise SystemExit(1)
