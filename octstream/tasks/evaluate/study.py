"""Score many cases, and write the tables and the report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from octstream.files.bscans import listed
from octstream.files.cases import Case
from octstream.files.outputs import check_output, whole
from octstream.files.sheets import write_sheet
from octstream.kernels.cores import cores
from octstream.pipeline.warm_up import warm_up
from octstream.tasks.evaluate.report import PICTURE_BYTES, illustrate, write_report
from octstream.tasks.evaluate.scoring import Trial, score
from octstream.tasks.evaluate.tables import Tables

REPORT = "report.html"
OUTPUTS = ("scores.csv", "summary.csv", "wilcoxon.csv", REPORT)


def evaluate(
    cases: Sequence[Case],
    trial: Trial,
    folder: Path,
    *,
    overwrite: bool = False,
    threads: int | None = None,
    compiling: Callable[[], object] = lambda: None,
    progress: Callable[[Iterable[Any], int], Iterable[Any]] = lambda done, total: done,
) -> tuple[Tables, list[str]]:
    """Write OUTPUTS into `folder`, and return the tables and any cautions."""
    inputs = [path for case in cases for path in trial.files(case)]
    for name in OUTPUTS:
        check_output(folder / name, inputs, overwrite=overwrite)
    for recipe in trial.recipes.values():
        warm_up(recipe, compiling)

    scores, shown, cautioned, room = {}, [], defaultdict(list), PICTURE_BYTES
    with ThreadPoolExecutor(threads or cores()) as pool:
        for scored in progress(pool.map(lambda case: score(case, trial), cases), len(cases)):
            scores[scored.case] = scored.scores
            for caution in scored.cautions:
                cautioned[caution].append(scored.case)
            shown.append(illustrate(scored, room))
            room -= shown[-1]["bytes"]

    tables = Tables(scores, trial.methods)
    with ExitStack() as stack:  # no file takes its name before all are written
        paths = {name: stack.enter_context(whole(folder / name, overwrite=overwrite)) for name in OUTPUTS}
        for name, rows in tables.sheets().items():
            write_sheet(paths[name], rows)
        write_report(paths[REPORT], shown, tables, trial)
    return tables, [f"case{'s' * (len(names) > 1)} {listed(names)}: {text}" for text, names in cautioned.items()]
