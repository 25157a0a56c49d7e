"""Which segmenter is used, and what a store records of it. Only the operator's word ever loads code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from octstream.model.errors import InputError
from octstream.prepare.window import Position
from octstream.segment.builtin import BuiltIn
from octstream.segment.custom.segmenter import Absent, Custom, Named
from octstream.segment.protocol import Reduced, Segmentation, Segmenter


def chosen(model: Named | None, timeout: float | None = None) -> Segmenter:
    """The user's model, loaded, or else the built-in segmenter. Raises InputError."""
    if model is None and timeout is not None:
        raise InputError("segmenter_timeout is for a segmenter of your own. Name one, or leave the timeout out")
    return BuiltIn() if model is None else Custom(model, timeout)


def at_position(segmenter: Segmenter, position: Position) -> Segmenter:
    """A user's model answers alike in any window of a position, so it is asked only once."""
    return _Once(segmenter.name, segmenter, position) if isinstance(segmenter, Custom) else segmenter


@dataclass(frozen=True)
class _Once:
    name: str
    model: Custom
    position: Position

    def segment(self, frame: np.ndarray, reduced: Reduced) -> Segmentation:
        return self.position.answer.get(None, lambda: self.model.segment(frame, reduced))


def recorded(segmenter: Segmenter) -> dict[str, Any]:
    return {"segmenter": segmenter.name, "segmenter_sha256": getattr(segmenter, "digest", None)}


def restored(attributes: Mapping[str, Any], offered: Segmenter | None = None) -> Segmenter:
    """The segmenter to go on with a store. A user's model must be the one that is `offered`, down to its file."""
    name, digest = attributes.get("segmenter") or "", attributes.get("segmenter_sha256")
    if ":" not in name and not name.lower().endswith(".onnx"):
        return BuiltIn()
    absent = Absent(name, digest)
    return offered if offered and recorded(offered) == recorded(absent) else absent
