"""Options and messages that the commands on files share."""

import re
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from octstream.model.choices import DIRECTIONS, EYES, PATTERNS

if TYPE_CHECKING:
    from octstream.pipeline.recipe import Recipe

PATH = click.Path(path_type=Path, readable=False)


class Numbers(click.ParamType):
    """Numbers between commas, or between the signs of a size such as 450x900."""

    name = "numbers"

    def __init__(self, kind: type, counts: tuple[int, ...], *, gaps: bool = False) -> None:
        self._kind, self._counts, self._gaps = kind, counts, gaps

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple:
        parts = [part.strip() for part in re.split("[,xX×]", value)]
        try:
            if len(parts) in self._counts:
                return tuple(None if self._gaps and part in ("", "?") else self._kind(part) for part in parts)
        except ValueError:
            pass
        self.fail(f"expected {param.metavar if param else 'numbers'}, not {value!r}", param, ctx)


def together(*options: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


METHODS = click.Choice(["ssr", "msbtd"], case_sensitive=False)
FACTORS = click.Choice([1, 2, 4])

overwrite = click.option("--overwrite", is_flag=True, help="Replace an output that exists. An input is never replaced.")
threads = click.option("--threads", type=click.IntRange(1), help="Threads to use.  [default: every core]")
strength = click.option("--strength", type=float, help="Above 1 is smoother; below 1 keeps more detail and noise.")
series = click.option("--series", type=click.IntRange(1), help="Which volume to read, from a file that holds several.")
spacing = click.option(
    "--spacing",
    "spacing_um",
    type=Numbers(float, (3,), gaps=True),
    metavar="SLICE,DEPTH,ASCAN",
    help="Steps in µm, as acquired. Leave one empty to keep what the file says.",
)
recipe = together(
    click.option("--profile", default="default", metavar="NAME|PATH", help="A shipped profile, or one from `train`."),
    click.option("--method", type=METHODS, default="ssr", help="SSR for retina; MSBTD for any tissue, or lone slices."),
    click.option("--reference", type=PATH, help="An averaged B-scan, or a stack of repeats, for MSBTD to learn from."),
    strength,
)
segmenter = together(
    click.option(
        "--segmenter", metavar="MODEL", help="Your own model: FILE.onnx, MODULE:FUNCTION or FILE.py:FUNCTION."
    ),
    click.option("--segmenter-timeout", type=float, metavar="SECONDS", help="When it is taken to hang.  [default: 30]"),
)
intensity = together(
    click.option("--scale", type=click.Choice(["log", "linear"]), help="Intensity scale.  [default: from the data]"),
    click.option(
        "--range", type=Numbers(float, (2,)), metavar="LOW,HIGH", help="Intensity range.  [default: likewise]"
    ),
)
pattern = click.option(
    "--pattern",
    type=click.Choice(PATTERNS, case_sensitive=False),
    help="Only the neighbours of a raster are taken for nearby tissue.  [default: raster, or as the file says]",
)
eye = click.option("--eye", type=click.Choice(EYES, case_sensitive=False), help="OD is the right eye, OS the left.")
directions = click.option(
    "--directions",
    type=click.Choice(DIRECTIONS, case_sensitive=False),
    metavar="SLICES,ASCANS",
    help="Which way each runs across the fundus picture: down, up, right or left.  [default: down,right]",
)
bidirectional = click.option(
    "--bidirectional/--no-bidirectional", default=None, help="Every second B-scan was swept backward."
)
layout = together(
    click.option(
        "--axes",
        metavar="NAMES",
        help="An array's axes in order, such as depth,ascan,slice; or ascan,depth for pictures whose rows are A-scans.",
    ),
    click.option("--shape", type=Numbers(int, (2, 3)), metavar="[SLICES,]ROWS,COLUMNS", help="Size of a .raw file."),
    click.option("--dtype", metavar="TYPE", help="Pixel type of a .raw file, such as uint16, '>u2' or float32."),
    click.option("--offset", type=click.IntRange(0), default=0, metavar="BYTES", help="Bytes before a .raw's pixels."),
)
# With `series`, the fields of `tasks.reading.Reading`.
reading = together(
    click.option("--upsample", type=FACTORS, help="Restore the A-scans that the scanner skipped.  [default: 1]"),
    click.option("--repeats", type=int, default=1, metavar="N", help="Each run of N B-scans is of one position."),
    spacing,
    intensity,
    pattern,
    eye,
    directions,
    bidirectional,
    layout,
)

# The arguments of `files.cases.find_cases` and `Case.pictured`, and whether to register.
cases = together(
    click.option("--noisy", metavar="NAME[,NAME…]", help="A case's noisy scan, or its slices in order."),
    click.option("--average", metavar="NAME", help="A case's averaged B-scan.  [default: average]"),
    click.option("--slice", type=int, metavar="N", help="The slice that it shows, from 0.  [default: the middle one]"),
    click.option("--registered", is_flag=True, help="The averages are already registered to their noisy slices."),
)


def load_recipe(
    profile: str, method: str, strength: float | None, reference: Path | None, axes: str | None
) -> "Recipe":
    from octstream.pipeline.recipe import Recipe

    pixels = None
    if reference is not None:
        import numpy as np

        from octstream.files import open_scan

        with open_scan(reference, axes=axes) as scan:
            pixels = np.asarray(scan)
    recipe = Recipe.load(profile, method, strength, pixels)
    caution(filter(None, [recipe.profile.caution]))
    return recipe


def with_segmenter(recipe: "Recipe", model: str | None, timeout: float | None) -> "Recipe":
    from dataclasses import replace

    from octstream.segment.choice import chosen

    return replace(recipe, segmenter=chosen(model, timeout))


def say(message: str) -> None:
    """To standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(message, file=sys.stderr)


def say_compiling() -> None:
    say("Compiling the kernels for this machine. This happens once, and takes up to a minute.")


def caution(messages: Iterable[str], about: object = "") -> None:
    for message in messages:
        say(f"Warning: {about}{': ' if about else ''}{message}")


def verdict_lines(verdict: str, flagged: Mapping[str, Sequence[int]]) -> list[str]:
    """The verdict with its reasons by their names, and then each reason in words."""
    from octstream.model.verdicts import explained

    return [f"{verdict} ({', '.join(flagged)})" if flagged else verdict, *explained(flagged)]


def caution_no_retina(flagged: Mapping[str, Sequence[int]], about: object) -> None:
    if "no_retina" in flagged:
        advice = "If the scan shows one, check --axes. For other tissue, use --method msbtd"
        caution([f"no retina was found in {counted(len(flagged['no_retina']), 'slice')}. {advice}"], about)


def progress(items: Iterable[Any], total: int | None = None, unit: str = "slice") -> Iterable[Any]:
    """A bar on a terminal, and nothing in a log."""
    from tqdm import tqdm

    return tqdm(items, total=total, unit=unit, disable=None, leave=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def stop_cleanly() -> None:
    """Treat SIGTERM as Ctrl-C while this command runs, so that half an output is cleared away."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
