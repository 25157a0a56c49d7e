"""`octstream export`."""

from pathlib import Path
from typing import Any

import click

from octstream.cli import options


@click.command()
@click.argument("store", type=options.PATH)
@click.argument("output", type=options.PATH)
@click.option("--what", metavar="CONTENT", help="One of the contents above.  [default: the first that suits OUTPUT]")
@click.option(
    "--layer",
    metavar="LAYER|TOP:BOTTOM",
    help="For enface or thickness: retina, gcc, nfl, gcl_ipl, inl, opl, onl_is, os or rpe, or two boundaries with any "
    "offsets in µm or px, such as ilm+10:ipl_inl.",
)
@click.option("--projection", type=click.Choice(["mean", "max", "min"]), help="For enface.  [default: mean]")
@options.spacing
@options.overwrite
def export(store: Path, output: Path, what: str | None, **settings: Any) -> None:
    """Turn a store into DICOM, OME-TIFF, NIfTI, tables or maps.

    \b
    Content     OUTPUT ends in
    enhanced    .dcm .tif .npy .nii .nii.gz
    raw         .dcm .tif .npy .nii .nii.gz
    labels      .tif .npy .nii .nii.gz
    fluid       .tif .npy .nii .nii.gz
    boundaries  .csv .npy
    confidence  .csv .npy
    enface      .png .tif .npy (the whole depth, or a layer)
    thickness   .csv (every layer), .png .tif .npy (a map of one)
    """
    from octstream.files.export import export

    options.stop_cleanly()
    options.caution(export(store, output, what, progress=options.progress, **settings), store)
    click.echo(f"Wrote {output}")
