"""Wire version 1, from the daemon to its subscribers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Self

import numpy as np

from octstream.model.outputs import OUTPUTS, Outputs, Slice
from octstream.store.chunks import is_blank
from octstream.store.reader import StoredVolume
from octstream.wire import messages

TOPICS = ("slice", "preview", "volume", "status")
RAW_TOPIC = "raw"  # the slices again, with their frames, for those who subscribe to it by its whole name


@dataclass(frozen=True, eq=False)
class SliceMessage(Outputs):
    """A slice's outputs, and where it belongs."""

    volume: str
    path: str | None  # of the volume's store, relative to the store folder. None for a stream that is not recorded
    index: int
    spacing_um: tuple[float | None, float | None, float | None]  # slice, depth, A-scan; None where unknown
    uid: str | None = None  # the store's identity, which stays with it wherever it is moved
    scan_id: str | None = None
    record: bool = True
    time_ns: int | None = None
    signal_db: float | None = None
    retina_row: float | None = None
    flags: list[str] = field(default_factory=list)
    raw: np.ndarray | None = None  # the frame as it came, for those who ask for it

    @classmethod
    def of(cls, done: Slice, volume: str, path: str | None, index: int, spacing_um: Any, **more: Any) -> Self:
        """The message for a slice. `more` are fields, such as `scan_id`."""
        more |= _among(done.notes, ("signal_db", "retina_row", "flags")) | done.arrays()
        return cls(volume, path, index, spacing_um, **more)

    @classmethod
    def stored(cls, store: StoredVolume, path: str, index: int, done: Slice, raw: np.ndarray | None = None) -> Self:
        identity = {"uid": store.uid, "scan_id": store.attributes["scan_id"], "time_ns": store.frame_time_ns(index)}
        return cls.of(done, store.volume, path, index, store.spacing_um, **identity, raw=raw)

    def encode(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        arrays = self.arrays() | ({} if self.raw is None else {"raw": self.raw})
        parts = {name: np.ascontiguousarray(array, _dtype(name, self.enhanced.dtype)) for name, array in arrays.items()}
        if "fluid" in parts and is_blank(parts["fluid"]):  # as in most slices. It would be a third of the message
            parts["fluid"] = parts["fluid"][:0]
        header = {name: getattr(self, name) for name in _SLICE_HEADER}
        header |= {"shape": self.enhanced.shape, "dtype": messages.dtype_text(self.enhanced.dtype)}
        return header | {"outputs": list(parts)}, list(parts.values())

    @classmethod
    def decode(cls, header: Mapping[str, Any], parts: Sequence[Any]) -> Self:
        """Parts that a later release added are skipped."""
        depth, width = header["shape"]
        shapes = {name: output.shape(depth, width) for name, output in OUTPUTS.items()} | {"raw": (depth, -1)}
        arrays: dict[str, Any] = {
            name: np.frombuffer(part, _dtype(name, header["dtype"])).reshape(shapes[name])
            if len(part)
            else np.zeros(shapes[name], _dtype(name, header["dtype"]))
            for name, part in zip(header.get("outputs", OUTPUTS), parts, strict=False)
            if name in shapes
        }
        known = _among(header, _SLICE_HEADER)
        known["spacing_um"] = tuple(known["spacing_um"])
        return cls(**known, **arrays)


_SLICE_HEADER = tuple(each.name for each in fields(SliceMessage) if each.name not in (*OUTPUTS, "raw"))


def _among(header: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: header[name] for name in names if name in header}


@cache
def _dtype(name: str, frames: str | np.dtype) -> np.dtype:
    """The header gives the type of the pixels, and every other output is little-endian."""
    own = OUTPUTS[name].dtype if name in OUTPUTS else None
    return np.dtype(own).newbyteorder("<") if own else np.dtype(frames)


@dataclass(frozen=True)
class PreviewMessage:
    volume: str
    index: int
    format: str
    enhanced: bool  # False for a raw frame, shown while no slice can be computed
    image: bytes
    uid: str | None = None
    record: bool = True


@dataclass(frozen=True)
class VolumeMessage:
    volume: str
    path: str
    state: str  # "complete" or "incomplete"
    count: int
    missing: int  # slices whose frame never came
    failed: int  # slices that stay raw
    uid: str | None = None
    scan_id: str | None = None
    missing_repeats: int = 0  # that were announced and never came, at slices that have a frame
    open_ended: bool = False  # neither a count nor an end came, so more may have been scanned
    doubts: list[str] = field(default_factory=list)  # why the store may hold frames of two scans
    verdict: str | None = None  # "good", "review" or "repeat"; None for a store that is older than verdicts
    reasons: list[str] = field(default_factory=list)
    flagged: dict[str, list[int]] = field(default_factory=dict)  # the slices behind each reason
    warnings: list[str] = field(default_factory=list)  # of the set-up, for the operator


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
    return kind(**_among(known, (each.name for each in fields(kind))))
