"""What is said of a finished volume. The daemon, the commands and `octstream.enhance` all get it here."""

from collections.abc import Collection, Mapping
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


def report(
    count: int,
    held: Collection[int],
    notes: Mapping[int, Mapping[str, Any]],
    acquisition: Acquisition,
    *,
    short: Collection[int] = (),
    ended: bool = True,
) -> Report:
    """Of a volume of `count` slices. `held` are those that have a frame, and `notes` has each that was enhanced.

    `short` slices lack some of the repeats that were announced. A volume has `ended` if its length is known.
    """
    missing, failed = count - len(held), len(held) - len(notes)
    lacking = {index for index in range(count) if index not in notes}.union(short)
    judged = judge(count, notes, lacking, ended=ended, raster=has_neighbours(acquisition))
    thicknesses = [each["retina_px"] for each in notes.values() if each.get("retina_px")]
    _, false_spacing = believable(acquisition.output_spacing_um, median(thicknesses) if thicknesses else None, count)
    state = "complete" if ended and not lacking else "incomplete"
    return Report(state, missing, failed, judged.verdict, list(judged.flagged), judged.flagged, false_spacing)
