"""Wire version 1, from the daemon to its subscribers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from octstream.scan import BOUNDARIES
from octstream.stream import wire

TOPICS = ("slice", "preview", "volume", "status")


@dataclass(frozen=True, eq=False)
class SliceMessage:
    volume: str
    path: str  # of the volume's store, relative to the store folder. Unlike the name, it is unique
    index: int
    enhanced: np.ndarray  # (depth, A-scan)
    boundaries: np.ndarray  # (8, A-scan) float32 rows, NaN where not found
    labels: np.ndarray  # (depth, A-scan) uint8
    spacing_um: tuple[float | None, float | None, float | None]  # slice, depth, A-scan; None where unknown

    def encode(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        header = {"volume": self.volume, "path": self.path, "index": self.index, "spacing_um": self.spacing_um}
        header |= {"shape": self.enhanced.shape, "dtype": wire.dtype_text(self.enhanced.dtype)}
        planes = (self.enhanced, np.asarray(self.boundaries, "<f4"), self.labels)
        return header, [np.ascontiguousarray(plane) for plane in planes]

    @classmethod
    def decode(cls, header: Mapping[str, Any], parts: Sequence[Any]) -> Self:
        enhanced = np.frombuffer(parts[0], header["dtype"]).reshape(header["shape"])
        boundaries = np.frombuffer(parts[1], "<f4").reshape(len(BOUNDARIES), -1)
        labels = np.frombuffer(parts[2], np.uint8).reshape(header["shape"])
        where = header["volume"], header["path"], header["index"]
        return cls(*where, enhanced, boundaries, labels, tuple(header["spacing_um"]))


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
