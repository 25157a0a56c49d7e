"""Wire version 1, from the daemon to its subscribers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from octstream.model.outputs import OUTPUTS, Outputs
from octstream.wire import messages

TOPICS = ("slice", "preview", "volume", "status")


@dataclass(frozen=True, eq=False)
class SliceMessage(Outputs):
    """A slice's outputs, and where it belongs."""

    volume: str
    path: str  # of the volume's store, relative to the store folder. Unlike the name, it is unique
    index: int
    spacing_um: tuple[float | None, float | None, float | None]  # slice, depth, A-scan; None where unknown

    def encode(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        header = {"volume": self.volume, "path": self.path, "index": self.index, "spacing_um": self.spacing_um}
        header |= {"shape": self.enhanced.shape, "dtype": messages.dtype_text(self.enhanced.dtype)}
        arrays = self.arrays()
        parts = [np.ascontiguousarray(array, _dtype(name, self.enhanced.dtype)) for name, array in arrays.items()]
        return header | {"outputs": list(arrays)}, parts

    @classmethod
    def decode(cls, header: Mapping[str, Any], parts: Sequence[Any]) -> Self:
        """Parts that a later release added are skipped."""
        arrays = {
            name: np.frombuffer(part, _dtype(name, header["dtype"])).reshape(OUTPUTS[name].shape(*header["shape"]))
            for name, part in zip(header.get("outputs", OUTPUTS), parts, strict=False)
            if name in OUTPUTS
        }
        return cls(header["volume"], header["path"], header["index"], tuple(header["spacing_um"]), **arrays)


def _dtype(name: str, frames: str | np.dtype) -> np.dtype:
    """The header gives the type of the pixels, and every other output is little-endian."""
    return np.dtype(own).newbyteorder("<") if (own := OUTPUTS[name].dtype) else np.dtype(frames)


@dataclass(frozen=True)
class PreviewMessage:
    volume: str
    index: int
    format: str
    enhanced: bool  # False for a raw frame, shown while no slice can be computed
    image: bytes


@dataclass(frozen=True)
class VolumeMessage:
    volume: str
    path: str
    state: str  # "complete" or "incomplete"
    count: int
    missing: int  # slices whose frame never came
    failed: int  # slices that stay raw


@dataclass(frozen=True)
class StatusMessage:
    healthy: bool
    problem: str | None
    received_fps: float
    enhanced_fps: float
    backlog: int  # slices that are stored raw and not yet enhanced
    open: int  # volumes
    free_bytes: int
    # Counts since the daemon started.
    received: int
    enhanced: int
    missing: int
    repeated: int
    refused: int
    failed: int


Published = SliceMessage | PreviewMessage | VolumeMessage | StatusMessage


def decode(header: Mapping[str, Any], parts: Sequence[Any] = ()) -> Published:
    if header["type"] == "slice":
        return SliceMessage.decode(header, parts)
    kinds: dict[str, Any] = {"preview": PreviewMessage, "volume": VolumeMessage, "status": StatusMessage}
    kind, known = kinds[header["type"]], {**header, "image": bytes(parts[0]) if parts else b""}
    return kind(**{field.name: known[field.name] for field in fields(kind)})
