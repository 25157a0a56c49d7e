"""Wire version 1, from scanner to daemon. Messages become types here, and nothing behind this edge sees a dict."""

import base64
import math
import re
import reprlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

import msgpack
import numpy as np

from octstream.model.errors import InputError
from octstream.model.scan import MAX_REPEATS, MAX_SLICES, Acquisition, check_choice, check_frame

VERSION = 1
SOURCE_URL, PUBLISH_URL = "tcp://127.0.0.1:5555", "tcp://127.0.0.1:5556"
MAX_HEADER = 64 * 1024
MAX_META_DEPTH = 32
MAX_WHOLE = 2**63 - 1
STALE_S = 0.5  # an unrecorded frame that has waited so long, as for a daemon to start, is nothing to steer by
RECEIPT = b"R"  # opens a receipt; to ZeroMQ, a first byte of 0 or 1 would be a subscription

_DTYPE = re.compile(r"[<>=|]?[A-Za-z]{1,9}[0-9]{0,3}")  # NumPy would also parse records and subarrays
_ACQUISITION = tuple(each.name for each in fields(Acquisition))
OPTIONAL = ("scan_id", "count", "axes", *_ACQUISITION, "repeat", "repeats", "time_ns", "meta", "record")  # of a bscan

Reply = Callable[[str | None], None]  # called with None once a message is stored, or with the cause of its refusal


def _no_reply(refusal: str | None) -> None:
    pass


@dataclass(eq=False)
class Frame:
    volume: str
    index: int
    pixels: np.ndarray  # (depth, A-scan), with any strides and byte order; its source must not reuse the memory
    count: int | None = None
    acquisition: Acquisition = field(default_factory=Acquisition)
    repeat: int = 0
    repeats: int = 1
    time_ns: int | None = None
    meta: dict[str, Any] = field(default_factory=dict, repr=False)  # JSON-ready. May hold patient details: never log it
    reply: Reply = _no_reply
    scan_id: str | None = None  # unique to one acquisition
    record: bool = True
    doubt: str | None = None  # why its source cannot be sure that it is of the same scan as the frame before


@dataclass(eq=False)
class End:
    volume: str
    count: int | None = None
    reply: Reply = _no_reply
    scan_id: str | None = None
    record: bool = True
    frames: int | None = None  # how many of the scan's frames the sender has had confirmed


@dataclass(frozen=True)
class Refusal:
    """What a source yields in place of a message that it could not use. It is counted and logged."""

    cause: str


def new_scan_id() -> str:
    return secrets.token_hex(16)


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot travel in a header")


def pack(kind: str, fields: Mapping[str, Any]) -> list[bytes]:
    """The topic and the header of a message."""
    return [kind.encode(), msgpack.packb({"v": VERSION, "type": kind, **fields}, default=_plain)]


@cache  # NumPy takes 10 µs to name a type
def dtype_text(dtype: np.dtype) -> str:
    return dtype.name if dtype.itemsize == 1 else dtype.str


def read_header(parts: Sequence[Any], limit: int | None = MAX_HEADER) -> dict[Any, Any]:
    if len(parts) < 2:
        raise InputError("a message is [topic, header, pixels], and this has no header")
    if limit and len(parts[1]) > limit:
        raise InputError(f"a header has at most {limit:,} bytes, not {len(parts[1]):,}")
    try:
        header = msgpack.unpackb(parts[1], strict_map_key=False)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        # The error's own text may quote the header, and so its `meta`.
        raise InputError(f"the header is not valid msgpack ({type(error).__name__})") from None
    if not isinstance(header, dict):
        raise InputError(f"the header must be a map, not a {type(header).__name__}")
    check_choice("v", header.get("v"), (VERSION,))
    return header


def parse(header: Mapping[Any, Any], payload: Sequence[Any]) -> Frame | End:
    """Check a header and the parts after it. Raises InputError, and nothing else, on any fault."""
    check_choice("type", header.get("type"), ("bscan", "end"))
    volume = header.get("volume")
    if not isinstance(volume, str):
        raise InputError(f"volume must be text, not {reprlib.repr(volume)}")
    declared = {key: value for key, value in header.items() if value is not None}
    count = _whole(declared, "count", 0, MAX_SLICES) if "count" in declared else None
    scan_id, record = declared.get("scan_id"), declared.get("record", True)
    if scan_id is not None and not (isinstance(scan_id, str) and scan_id):
        raise InputError(f"scan_id must be text, and not empty, not {reprlib.repr(scan_id)}")
    if not isinstance(record, bool):
        raise InputError(f"record must be true or false, not {reprlib.repr(record)}")
    if header["type"] == "end":
        frames = _whole(declared, "frames", 0, MAX_WHOLE) if "frames" in declared else None
        return End(volume, count, scan_id=scan_id, record=record, frames=frames)

    repeats = _whole(declared, "repeats", 1, MAX_REPEATS) if "repeats" in declared else None
    repeat = _whole(declared, "repeat", 0, (repeats or MAX_REPEATS) - 1) if "repeat" in declared else 0
    if not isinstance(meta := declared.get("meta", {}), dict):
        raise InputError(f"meta must be a map, not a {type(meta).__name__}")
    return Frame(
        volume,
        _whole(declared, "index", 0, MAX_SLICES - 1 if record else MAX_WHOLE),
        _pixels(declared, payload),
        count,
        Acquisition(**{key: declared[key] for key in _ACQUISITION if key in declared}),
        repeat,
        repeats or repeat + 1,
        _whole(declared, "time_ns", 0, MAX_WHOLE) if "time_ns" in declared else None,
        _json_ready(meta, 0),
        scan_id=scan_id,
        record=record,
    )


def _whole(header: Mapping[Any, Any], name: str, low: int, high: int) -> int:
    value = header.get(name)
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {reprlib.repr(value)}")
    return value


def _pixels(header: Mapping[Any, Any], payload: Sequence[Any]) -> np.ndarray:
    shape, name, axes = header.get("shape"), header.get("dtype"), header.get("axes", "depth,ascan")
    check_choice("axes", axes, ("depth,ascan", "ascan,depth"))
    if not isinstance(shape, list) or len(shape) != 2 or any(type(side) is not int for side in shape):
        raise InputError(f"shape must be two whole numbers, not {reprlib.repr(shape)}")
    try:
        if not isinstance(name, str) or not _DTYPE.fullmatch(name):
            raise TypeError
        dtype = np.dtype(name)
    except (TypeError, ValueError):
        raise InputError(f"dtype must be a NumPy type such as 'uint8' or '<u2', not {reprlib.repr(name)}") from None
    check_frame(shape, dtype)
    if len(payload) != 1:
        raise InputError(f"a bscan has one part of pixels after its header, not {len(payload)}")
    if len(payload[0]) != (size := math.prod(shape) * dtype.itemsize):
        raise InputError(f"{shape[0]}×{shape[1]} pixels of {dtype} take {size:,} bytes, not {len(payload[0]):,}")
    pixels = np.frombuffer(payload[0], dtype).reshape(shape)
    return pixels if axes == "depth,ascan" else pixels.T


def _json_ready(value: Any, depth: int) -> Any:
    """msgpack holds more than JSON does: bytes become base64, and whatever else JSON lacks becomes text."""
    if depth > MAX_META_DEPTH:
        raise InputError(f"meta is nested more than {MAX_META_DEPTH} deep")
    match value:
        case dict():
            return {str(_json_ready(key, depth + 1)): _json_ready(item, depth + 1) for key, item in value.items()}
        case list():
            return [_json_ready(item, depth + 1) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case float() if math.isfinite(value):
            return value
        case None | int() | str():
            return value
    return str(value)
