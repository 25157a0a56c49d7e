"""`octstream enhance`."""

import time
from pathlib import Path
from typing import Any

import click

from octstream.cli import options


@click.command()
@click.argument("source", metavar="INPUT", type=options.PATH)
@click.argument("output", type=options.PATH)
@options.recipe
@options.segmenter
@options.reading
@options.series
@options.threads
@options.overwrite
def enhance(
    source: Path,
    output: Path,
    profile: str,
    method: str,
    reference: Path | None,
    strength: float | None,
    segmenter: str | None,
    segmenter_timeout: float | None,
    threads: int | None,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Segment and denoise a scan, from file to file.

    INPUT is TIFF, an image, a folder or pattern of images, DICOM, a vendor's file, NumPy, Zarr, MATLAB, HDF5, NIfTI,
    NRRD, MetaImage, AVI or .raw. OUTPUT ends in .ome.zarr, which also holds the raw frames and the layers, or in .tif,
    .npy, .nii, .nii.gz or .dcm.
    """
    from octstream.kernels.heap import keep_freed_memory
    from octstream.tasks.enhance import enhance_file
    from octstream.tasks.reading import Reading

    options.stop_cleanly()
    keep_freed_memory()
    start = time.perf_counter()
    recipe = options.load_recipe(profile, method, strength, reference, reading["axes"])
    done = enhance_file(
        source,
        output,
        options.with_segmenter(recipe, segmenter, segmenter_timeout),
        Reading(**reading),
        overwrite=overwrite,
        protected=[reference] if reference and reference.exists() else [],
        threads=threads,
        compiling=options.say_compiling,
        progress=options.progress,
    )
    options.caution(done.cautions, source)
    options.caution_no_retina(done.report.flagged, source)
    click.echo(f"Wrote {output}: {options.counted(done.slices, 'slice')} in {time.perf_counter() - start:.1f} s")
    click.echo("Verdict: " + "\n  ".join(options.verdict_lines(done.report.verdict, done.report.flagged)))
