"""What is said of a finished volume. The daemon, the commands and `octstream.enhance` all get it here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from octstream.model.scan import Acquisition


@dataclass(frozen=True)
class Report:
    """Each field is an attribute of the store, and a field of the `volume` message."""

    state: str  # "complete" or "incomplete"
    missing: int  # slices whose frame never came
    failed: int  # slices that stay raw


def report(
    count: int, held: Collection[int], notes: Mapping[int, Mapping[str, Any]], acquisition: Acquisition
) -> Report:
    """Of a volume of `count` slices. `held` are those that have a frame, and `notes` has each that was enhanced."""
    missing, failed = count - len(held), len(held) - len(notes)
    return Report("incomplete" if missing or failed else "complete", missing, failed)
