"""`octstream quality`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from octstream.cli import options


@click.command()
@click.argument("kind", type=click.Choice(["image", "known", "layers", "scanners", "verdicts"]), metavar="KIND")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True, type=options.PATH)
@click.option("--noisy", metavar="NAME[,NAME…]", help="A case's noisy scan, or its slices in order.")
@click.option("--most", type=click.IntRange(1), metavar="N", help="Take so many scans of each set, evenly spread.")
@click.option("--profile", multiple=True, metavar="NAME|PATH", help="May be repeated, as may the next five.")
@click.option("--method", multiple=True, type=options.METHODS)
@click.option("--upsample", multiple=True, type=options.FACTORS, help="Keep one A-scan in this many, and restore them.")
@click.option("--strength", multiple=True, type=float)
@click.option("--segmenter", multiple=True, metavar="MODEL", help="Your own model, in place of the built-in one.")
@click.option("--compare", multiple=True, metavar="LABEL=NAME", help="Another tool's results, for the image figures.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every digit, and no table.")
def quality(
    kind: str,
    folders: Sequence[Path],
    noisy: str | None,
    most: int | None,
    compare: Sequence[str],
    as_json: bool,
    **choices: Any,
) -> None:
    """Work out the figures of docs/quality.md, which also gives the layout of a FOLDER.

    \b
    KIND      What is measured
    image     The image, against averages of many repeats
    known     The image, with speckle or a structure added, so that the truth is exact
    layers    Boundaries, confidence and fluid, against drawings
    scanners  Whether the result changes with the pixel type, scale or sampling
    verdicts  The verdict on each scan, and on a volume that is spoiled in each way
    """
    from octstream.tasks.evaluate.scoring import compared
    from octstream.tasks.quality import table
    from octstream.tasks.quality.sets import DataSet

    tried = table.settings(choices)
    sets, others = [DataSet.at(folder, noisy, most) for folder in folders], compared(compare, tried)
    rows = dict(options.progress(table.rows(kind, sets, tried, others), unit="row"))
    if as_json:
        known = {label: {name: value for name, value in row.items() if value == value} for label, row in rows.items()}
        click.echo(json.dumps(known, indent=2, default=float))
    else:
        click.echo(table.printed(rows))
