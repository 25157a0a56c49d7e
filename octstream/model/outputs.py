"""The table of a slice's outputs. The store, the wire, `Subscriber`, `enhance` and export all follow it."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np

from octstream.model.scan import BOUNDARIES, FLUIDS, REGIONS


@dataclass(frozen=True)
class Output:
    """One array that every slice has: a (depth, A-scan) image or, with `curves`, a row for each boundary."""

    node: str  # its path in a store
    dtype: str | None = None  # None for that of the frames
    curves: bool = False
    blank: float = 0  # the value of a slice that was not computed
    legend: tuple[str, ...] = ()  # for a label image, the name of each value

    def shape(self, depth: int, width: int) -> tuple[int, int]:
        return len(BOUNDARIES) if self.curves else depth, width

    def dtype_for(self, frames: np.dtype) -> np.dtype:
        return np.dtype(self.dtype or frames)


def _output(node: str, dtype: str | None = None, *, optional: bool = False, **traits: Any) -> Any:
    """An `optional` output is None where it comes from a store, or a daemon, that is older than it."""
    metadata = {"output": Output(node, dtype, **traits)}
    return field(default=None, metadata=metadata) if optional else field(metadata=metadata)


@dataclass(frozen=True, eq=False, kw_only=True)
class Outputs:
    """The arrays of a slice, at the output's width. New ones go last: this is their order on the wire."""

    enhanced: np.ndarray = _output("0")
    boundaries: np.ndarray = _output("boundaries", "float32", curves=True, blank=np.nan)
    labels: np.ndarray = _output("labels/layers/0", "uint8", legend=REGIONS)
    confidence: np.ndarray | None = _output("confidence", "float32", curves=True, optional=True)
    fluid: np.ndarray | None = _output("labels/fluid/0", "uint8", legend=FLUIDS, optional=True)

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that are there, by name."""
        return {name: array for name in OUTPUTS if (array := getattr(self, name)) is not None}


OUTPUTS: Mapping[str, Output] = {each.name: each.metadata["output"] for each in fields(Outputs)}
REQUIRED = tuple(each.name for each in fields(Outputs) if each.default is MISSING)


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice(Outputs):
    """One enhanced B-scan."""

    # JSON-ready facts to keep with the slice: "left_out" lists rejected repeats, "dictionary" is MSBTD's source.
    notes: dict[str, Any] = field(default_factory=dict)
