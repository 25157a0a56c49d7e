"""`octstream measure`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from octstream.cli import options

_MOST_CAUSES = 8


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=options.PATH)
@click.argument("output", type=options.PATH)
@click.option(
    "--fovea",
    type=options.Numbers(float, (2,)),
    metavar="SLICE,ASCAN",
    help="The grid's centre, for one eye.  [default: it is found]",
)
@options.eye
@options.spacing
@options.pattern
@options.directions
@options.overwrite
def measure(inputs: Sequence[Path], output: Path, **settings: Any) -> None:
    """Measure ETDRS sectors, volumes, fluid and the nerve fibre layer.

    Each INPUT is a store, or a folder with stores at any depth. An OUTPUT that ends in .csv gets a row for each.
    One that ends in .html is a printable report of one eye.

    \b
      octstream measure scans study.csv
      octstream measure scans/eye-17.ome.zarr eye-17.html --eye OD
    """
    from octstream.tasks.measure import measure_stores

    options.stop_cleanly()
    rows, failed = measure_stores(
        inputs, output, progress=lambda done, total: options.progress(done, total, "scan"), **settings
    )
    unread = {row["scan"] for row in failed}
    causes = Counter(cause for row in rows if row["scan"] not in unread for cause in row["causes"])
    for cause, count in causes.most_common(_MOST_CAUSES):
        options.caution([cause], options.counted(count, "scan") if len(rows) > 1 else "")
    for row in failed:
        options.say(f"Failed: {row['scan']}: {row['causes'][0]}")
    verdicts = Counter(row["verdict"] or "with no verdict" for row in rows)
    tally = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    click.echo(f"Wrote {output}: {options.counted(len(rows), 'scan')} ({tally})")
    if failed:
        raise SystemExit(1)
