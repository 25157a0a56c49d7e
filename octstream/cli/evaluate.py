"""`octstream evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from octstream.cli import options


@click.command()
@click.argument("paths", metavar="CASES...", nargs=-1, required=True, type=options.PATH)
@options.cases
@click.option("--regions", metavar="NAME|auto", help="Boxes for MSR and CNR.  [default: regions.json, or else auto]")
@click.option("--profile", "profiles", multiple=True, default=["default"], metavar="NAME|PATH", help="May be repeated.")
@click.option("--method", "methods", multiple=True, default=["ssr"], type=options.METHODS, help="May be repeated.")
@click.option("--compare", multiple=True, metavar="LABEL=NAME", help="Another tool's results. May be repeated.")
@click.option("--upsample", type=options.FACTORS, default=1, help="Keep one A-scan in this many, and restore the rest.")
@click.option("--output", "-o", "folder", type=options.PATH, default="evaluation", help="Folder for tables and report.")
@options.strength
@options.spacing
@options.intensity
@options.pattern
@options.layout
@options.series
@options.threads
@options.overwrite
def evaluate(
    paths: Sequence[Path],
    noisy: str | None,
    average: str | None,
    profiles: Sequence[str],
    methods: Sequence[str],
    compare: Sequence[str],
    strength: float | None,
    folder: Path,
    threads: int | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Score profiles, methods and other tools' results: PSNR, MSR, CNR and surviving detail.

    Each case is a folder, or a noisy scan. A NAME is that of a file in the case's folder, or a path in which {case}
    stands for the case's name.

    \b
      octstream evaluate study/* --noisy 1,2,test,3,4 --profile default --profile mine
      octstream evaluate noisy/*.tif --average "clean/{case}.tif" --compare "bm3d=bm3d/{case}.png"
    """
    from octstream.files.bscans import overlaid
    from octstream.files.cases import find_cases
    from octstream.model.scan import Acquisition
    from octstream.pipeline.recipe import Recipe
    from octstream.tasks.evaluate.scoring import Trial, compared
    from octstream.tasks.evaluate.study import REPORT, evaluate
    from octstream.tasks.evaluate.tables import FEWEST_CASES, aligned

    options.stop_cleanly()
    layout = {name: settings.pop(name) for name in ("axes", "shape", "dtype", "offset", "series")}
    declared = {name: settings.pop(name) for name in ("spacing_um", "scale", "range", "pattern")}
    short = len({Path(profile).name for profile in profiles}) == len(set(profiles))
    recipes = {
        f"{method} {Path(profile).name if short else profile}": Recipe.load(profile, method, strength)
        for method in methods
        for profile in profiles
    }
    for recipe in recipes.values():
        recipe.check(overlaid(Acquisition(settings["upsample"]), **declared))
    others = compared(compare, recipes)

    cases = find_cases(paths, noisy, average)
    tables, cautions = evaluate(
        cases,
        Trial(recipes, others, layout=layout, declared=declared, **settings),
        folder,
        overwrite=overwrite,
        threads=threads,
        compiling=options.say_compiling,
        progress=lambda done, total: options.progress(done, total, "case"),
    )
    options.caution(cautions)
    click.echo(f"{options.counted(len(cases), 'case')}\n\n{aligned(tables.summary())}\n")
    if tests := tables.tests():
        few = f"With fewer than {FEWEST_CASES} cases, p cannot fall under 0.05.\n" * (len(cases) < FEWEST_CASES)
        click.echo(f"{aligned(tests)}\n{few}")
    if bare := sum(case.average is None for case in cases):
        click.echo(f"PSNR and detail need an average, and {options.counted(bare, 'case')} had none: see --average.")
    click.echo(f"Wrote {folder / REPORT}, and the tables as CSV beside it")
