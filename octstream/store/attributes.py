"""The `octstream` attribute of a store."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypedDict, cast

from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS, REQUIRED
from octstream.model.scan import Acquisition
from octstream.store.chunks import DamagedError, checksum, read_node

FORMAT = 2


class Summary(TypedDict):
    """What the journal, the `volume` message and /api/volumes say of a store, besides its path."""

    uid: str  # the store's identity, which no other store has, wherever it is moved
    volume: str
    scan_id: str | None
    created: str  # ISO 8601
    count: int | None
    frames: int  # repeats included
    doubts: list[str]  # why it may hold more than one scan
    open_ended: bool  # neither a count nor an end came
    # These are final once the state is not "open". See `Report`.
    state: str
    missing: int
    missing_repeats: int
    failed: int
    verdict: str | None
    reasons: list[str]
    flagged: dict[str, list[int]]
    false_spacing: str | None
    warnings: list[str]


class OwnAttributes(Summary):
    format: int
    outputs: list[str]
    expected: int | None  # the count that the frames gave
    sealed: bool
    acquisition: dict[str, Any]
    meta: dict[str, Any]  # the first value of each key
    late_meta: list[str]  # those of its keys that the first frame lacked


class Attributes(OwnAttributes):
    """The recipe adds its own keys, of which these are always there."""

    profile: str
    method: str
    strength: float
    version: str


# People change these to take a patient's details out of a store, so the checksum leaves them out.
_PERSONAL = ("uid", "volume", "scan_id", "created", "meta")


def _unsaid() -> dict[str, Any]:
    """Of a store that has just been made. Format 1 has no other value for these."""
    lists: dict[str, Any] = {key: [] for key in ("doubts", "reasons", "warnings", "late_meta")}
    nothing = dict.fromkeys(("scan_id", "verdict", "false_spacing"))
    return lists | nothing | {"frames": 0, "missing_repeats": 0, "open_ended": False, "flagged": {}}


def new_attributes(
    volume: str,
    acquisition: Acquisition,
    recipe: Mapping[str, Any],
    *,
    scan_id: str | None = None,
    expected: int | None = None,
    meta: Mapping[str, Any] | None = None,
) -> Attributes:
    own = {
        "format": FORMAT,
        "uid": secrets.token_hex(8),
        "volume": volume,
        "scan_id": scan_id,
        "created": datetime.now(UTC).isoformat(timespec="microseconds"),
        "state": "open",
        "count": expected,
        "missing": 0,
        "failed": 0,
        "expected": expected,
        "sealed": False,
        "outputs": list(OUTPUTS),
        "acquisition": asdict(acquisition),
        "meta": dict(meta or {}),
    }
    return cast(Attributes, {**recipe, **_unsaid(), **own})


def _checksum(attributes: Mapping[str, Any]) -> str:
    covered = {key: value for key, value in attributes.items() if key not in _PERSONAL}
    return checksum(json.dumps(covered, sort_keys=True).encode()).hex()


def with_checksum(attributes: Attributes) -> dict[str, Any]:
    plain = json.loads(json.dumps(attributes))  # as a reader will have them
    return plain | {"checksum": _checksum(plain)}


def read_attributes(path: Path) -> Attributes:
    """In today's form, whatever the store's format."""
    attributes = read_node(path).get("attributes", {}).get("octstream")
    if not isinstance(attributes, dict):
        raise InputError(f"{path} is a Zarr store, but octstream did not write it")
    if attributes.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{path} has store format {attributes.get('format')}: upgrade octstream to read it")
    if attributes["format"] == 1 and "checksum" not in attributes:
        attributes = _unsaid() | {"outputs": list(REQUIRED)} | attributes
    elif attributes.pop("checksum", None) != _checksum(attributes):
        raise DamagedError(f"{path / 'zarr.json'} is damaged, or has been edited: its checksum is wrong")
    attributes = {"volume": "", "scan_id": None, "created": "", "meta": {}} | attributes
    return cast(Attributes, {"uid": derived_uid(attributes)} | attributes)


def derived_uid(summary: Mapping[str, Any]) -> str:
    """The identity of a store of format 1, from its attributes or its entry in the journal."""
    return hashlib.sha256(json.dumps([summary["volume"], summary["created"]]).encode()).hexdigest()[:16]
