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
    "--layer", default="retina", metavar="NAME", help="For a thickness map: nfl, gcl_ipl, inl, opl, onl_is, os or rpe."
)
@options.spacing
@options.overwrite
def export(store: Path, output: Path, what: str | None, **settings: Any) -> None:
    """Turn a store into DICOM, OME-TIFF, tables or maps.

    \b
    Content     OUTPUT ends in
    enhanced    .dcm .tif .npy
    raw         .dcm .tif .npy
    labels      .tif .npy
    boundaries  .csv
    enface      .png .tif .npy
    thickness   .csv (every layer), .png .tif .npy (a map of one)
    """
    from octstream.files.export import export

    options.stop_cleanly()
    options.caution(export(store, output, what, progress=options.progress, **settings), store)
    click.echo(f"Wrote {output}")
