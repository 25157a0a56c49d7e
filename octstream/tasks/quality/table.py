"""One kind of figures, for each data set and each setting."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from octstream.model.errors import InputError
from octstream.tasks.evaluate.tables import aligned, number
from octstream.tasks.quality import image, known, layers, scanners, verdicts
from octstream.tasks.quality.sets import DataSet, Figures, Setting

KINDS = {"image": image, "known": known, "layers": layers, "scanners": scanners, "verdicts": verdicts}


def settings(choices: Mapping[str, Sequence[Any]]) -> dict[str, Setting]:
    """Every combination of these keywords of `enhance`, named by those that vary."""
    choices = {key: values for key, values in choices.items() if values}
    combined = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return {
        ", ".join(f"{key} {value}" for key, value in each.items() if len(choices[key]) > 1): Setting(each)
        for each in combined
    }


def rows(
    kind: str, sets: Sequence[DataSet], tried: Mapping[str, Setting], others: Mapping[str, str]
) -> Iterator[tuple[str, Figures]]:
    """`others` has the label of each other tool, and the name of its results."""
    if others and kind != "image":
        raise InputError("--compare is for the image figures")
    for data in sets:
        for label, setting in tried.items():
            for part, figures in KINDS[kind].figures(data, setting):
                yield ", ".join(filter(None, (data.folder.as_posix(), label, part))), figures
        for label, name in others.items():
            yield f"{data.folder.as_posix()}, {label}", image.of_another_tool(data, name)


def printed(table: Mapping[str, Figures]) -> str:
    names = list(dict.fromkeys(name for figures in table.values() for name in figures))

    def cell(value: float | None) -> str:
        return "" if value is None else number(value, 0 if isinstance(value, int) else 2)

    return aligned(
        [["", *names], *([label, *(cell(each.get(name)) for name in names)] for label, each in table.items())]
    )
