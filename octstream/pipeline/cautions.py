"""What the operator must be told of a finished volume, because it is a fault of the set-up and not of the scan."""

from collections.abc import Mapping
from typing import Any

from octstream.model.scan import Acquisition, Frames
from octstream.prepare.sweeps import misdeclared


def cautions(frames: Frames, acquisition: Acquisition, notes: Mapping[int, Mapping[str, Any]]) -> list[str]:
    """`notes` are those of each slice that was enhanced."""
    found = [caution] if (caution := misdeclared(frames, acquisition)) else []
    if failed := sorted(index for index, each in notes.items() if "segmenter_failed" in each):
        found.append(
            f"the segmenter failed on {len(failed):,} of {len(notes):,} slices, which have no layers. "
            f"On slice {failed[0]}, {notes[failed[0]]['segmenter_failed']}"
        )
    if 0 < (older := sum("flags" not in each for each in notes.values())) < len(notes):
        found.append(
            f"{older:,} of {len(notes):,} slices were made by an earlier release, with another segmenter. "
            "`octstream enhance` makes a store in which all are alike"
        )
    return found
