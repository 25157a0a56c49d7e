"""What is said of a finished volume. The daemon, the commands and `octstream.enhance` all get it here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from octstream.measure.spacing import believable
from octstream.measure.verdict import judge
from octstream.model.scan import Acquisition
from octstream.prepare.window import has_neighbours


@dataclass(frozen=True)
class Report:
    """Each field is an attribute of the store, and a field of the `volume` message."""

    state: str  # "complete" or "incomplete"
    missing: int  # slices whose frame never came
    failed: int  # slices that stay raw
    verdict: str  # "good", "review" or "repeat"
    reasons: list[str]  # empty when good
    flagged: dict[str, list[int]]  # the slices behind each reason
    false_spacing: str | None  # why the declared spacing cannot be true of this retina
    missing_repeats: int  # that were announced, and never came
    open_ended: bool  # neither a count nor an end came, so its last frames may be missing
    doubts: list[str]  # why it may hold more than one scan


def report(
    count: int,
    held: Collection[int],
    notes: Mapping[int, Mapping[str, Any]],
    acquisition: Acquisition,
    *,
    missing_repeats: int = 0,
    open_ended: bool = False,
    doubts: Sequence[str] = (),
) -> Report:
    """Of a volume of `count` slices. `held` are those that have a frame, and `notes` has each that was enhanced."""
    missing, failed = count - len(held), len(held) - len(notes)
    judged = judge(
        count,
        notes,
        raster=has_neighbours(acquisition),
        also=["missing"] * (open_ended or missing_repeats > 0) + ["uncertain"] * bool(doubts),
    )
    thicknesses = [each["retina_px"] for each in notes.values() if each.get("retina_px")]
    return Report(
        state="incomplete" if missing or failed or missing_repeats or open_ended else "complete",
        missing=missing,
        failed=failed,
        verdict=judged.verdict,
        reasons=list(judged.flagged),
        flagged=judged.flagged,
        false_spacing=believable(acquisition.output_spacing_um, median(thicknesses) if thicknesses else None, count)[1],
        missing_repeats=missing_repeats,
        open_ended=open_ended,
        doubts=list(doubts),
    )
