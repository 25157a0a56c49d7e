"""Whether a frame is of the scan that a store holds.

Frames with different ids never meet here. The rest is judged by all that they say and by when they come. A scan in two
stores can be put together and two scans in one cannot be told apart, so evidence of another scan starts a new store.
Where there is only doubt, the store is marked.
"""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np

from octstream.model.verdicts import runs
from octstream.store.chunks import DamagedError
from octstream.store.writer import VolumeWriter
from octstream.wire.messages import Frame

BREAK_S = 3.0  # no patient is changed in less
WARY_S = 10.0  # after a break, for the frames that were queued during it to come

# Keys of `meta` that say who or what was scanned, in lower case and with the keys above them in front.
_WHOSE = "patient|pat|subject|participant|person|animal|mouse|specimen|study|series|visit|exam|case|accession"
_WHICH = "id|uid|instanceuid|name|firstname|lastname|number|no|code|birthdate|sex"
_IDENTITY = re.compile(rf"(.*\.)?(({_WHOSE})s?\.?({_WHICH})?|mrn|dob|dateofbirth|surname|eye|(image)?laterality)")
_CLOCK = re.compile(r"\d:\d\d")
_NO_PIXELS = np.empty(0)


def _leaves(meta: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in meta.items():
        name = above + re.sub("[^a-z0-9]", "", key.lower())
        if isinstance(value, dict):
            yield from _leaves(value, f"{name}.")
        else:
            yield name, value


def _identity(meta: Mapping[str, Any]) -> dict[str, Any]:
    """A float or a list under such a key is a measurement, such as where the eye is."""
    return {key: value for key, value in _leaves(meta) if type(value) in (str, int) and _IDENTITY.fullmatch(key)}


class Evidence:
    """What the frames of one open store have shown."""

    def __init__(self, store: VolumeWriter, idle: float) -> None:
        self._store, self._idle, self._has_id = store, idle, store.attributes["scan_id"] is not None
        self._first = min(store.held(), default=0)
        ends = (store.frame_time_ns(index) for index in (self._first, store.extent - 1) if store.count(index))
        self._times = [time_ns for time_ns in ends if time_ns is not None]  # the earliest and the latest
        self._heard_at, self._wary_until = time.monotonic(), 0.0
        self._previous = (store.extent, 0) if store.held() else (-1, 0)  # the last frame's index and repeat
        self._rerun: list[tuple[Frame, bool]] = []  # since the sequence last went back, and whether each was new

    def interrupt(self) -> None:
        """The daemon was not listening for a while."""
        self._wary_until = time.monotonic() + WARY_S

    def conflict(self, bscan: Frame) -> str | None:
        """Why this frame cannot be of this scan."""
        return self._other_scan(bscan) or self._other_pixels(bscan)

    def _other_scan(self, bscan: Frame) -> str | None:
        store = self._store
        if bscan.pixels.shape != store.frame_shape or bscan.pixels.dtype.newbyteorder("=") != store.dtype:
            return "a frame had another shape or dtype"
        if bscan.acquisition != store.acquisition:
            for field, declared in asdict(bscan.acquisition).items():
                if declared is not None and declared != getattr(store.acquisition, field):
                    return f"a frame had another {field}"
        if bscan.meta and bscan.meta != store.meta:
            known = _identity(store.meta)
            if any(known.get(key, value) != value for key, value in _identity(bscan.meta).items()):
                return "a frame's meta named another patient, eye or study"
        if not self._has_id:
            if bscan.count and store.attributes["expected"] not in (None, 0, bscan.count):
                return "a frame had another count"
            if (apart := self._apart(bscan)) and apart > self._idle:
                return f"a frame was taken {apart:,.0f} s apart from the others"
        return None

    def _other_pixels(self, bscan: Frame) -> str | None:
        store = self._store
        if bscan.repeat in store.repeat_numbers(bscan.index):
            try:
                if store.frame(bscan.index, bscan.repeat).tobytes() != bscan.pixels.astype(store.dtype).tobytes():
                    return f"other pixels came for index {bscan.index}"
            except DamagedError:
                return f"the frame held at index {bscan.index} is damaged"
        return None

    def _apart(self, bscan: Frame) -> float | None:
        """Seconds from the other frames by the scanner's clock, if it gives one."""
        if bscan.time_ns is None or not self._times:
            return None
        return max(bscan.time_ns - max(self._times), min(self._times) - bscan.time_ns, 0) / 1e9

    def doubt(self, bscan: Frame) -> str | None:
        """Why a frame that is in no conflict may still be of another scan."""
        store, now = self._store, time.monotonic()
        if bscan.doubt or self._has_id or not store.held() or self._first <= bscan.index <= store.extent:
            return bscan.doubt
        apart = self._apart(bscan)
        had_break = now < self._wary_until or now - self._heard_at > BREAK_S if apart is None else apart > BREAK_S
        if had_break:
            return (
                f"after a break, the frames went on at index {bscan.index}, and nothing shows that it is the same scan"
            )
        return None

    def saw(self, bscan: Frame, is_new: bool) -> None:
        """Call this once the frame is stored, or has been found to be held."""
        position = bscan.index, bscan.repeat
        if position <= self._previous:
            self._rerun = []
        if self._rerun or position <= self._previous:
            self._rerun.append((replace(bscan, pixels=_NO_PIXELS), is_new))
        self._first = min(self._first, bscan.index) if len(self._store.held()) > 1 else bscan.index
        self._previous, self._heard_at = position, time.monotonic()
        if bscan.time_ns is not None:
            self._times = [min([*self._times, bscan.time_ns]), max([*self._times, bscan.time_ns])]

    def give_up(self, bscan: Frame) -> list[Frame]:
        """The frames, without their pixels, that began the scan of a frame that is in conflict.

        Until their pixels differed, they were taken for this scan's: as repeated if they equalled its own, as blank
        ones do, and as late if they fell into its gaps.
        """
        if not self._rerun or (bscan.index, bscan.repeat) <= self._previous or self._other_scan(bscan):
            return []
        frames = [frame for frame, _ in self._rerun]
        if late := sorted({frame.index for frame, is_new in self._rerun if is_new}):
            self._store.doubt(f"slices {runs(late)} came just before another scan's frames, and may be of that scan")
        indices = {frame.index for frame in (*frames, bscan)}
        return frames if (frames[0].index, frames[0].repeat) == (0, 0) and len(indices) == bscan.index + 1 else []

    def adopted(self, bscan: Frame) -> Frame:
        """A frame that another store gave up. Only a blank one is surely not that store's own, sent again."""
        if bscan.pixels.min() == bscan.pixels.max():
            return bscan
        return replace(bscan, doubt="its first frames were taken for the scan before, whose store also has them")


def doubts_from_meta(store: VolumeWriter) -> Iterator[str]:
    """Text that changes once for good, in a scan without an id, may name a patient under a key that is not known."""
    if store.attributes["scan_id"] is not None or not store.meta:
        return
    states = [(index, dict(_leaves(meta))) for meta, index in _changes(store.all_frame_meta())]
    for key in {key for _, leaves in states for key in leaves}:
        said = ((index, leaves[key]) for index, leaves in states if key in leaves)
        values = [next(run) for _, run in groupby(said, key=lambda pair: pair[1])]
        if len(values) == 2 < len(store.held()) and all(_may_name(key, value) for _, value in values):
            yield f"a value in meta changed for good at index {values[1][0]}"


def _changes(metas: Mapping[int, dict[str, Any]]) -> Iterator[tuple[dict[str, Any], int]]:
    return ((meta, next(run)) for meta, run in groupby(metas, key=metas.__getitem__))


def _may_name(key: str, value: object) -> bool:
    return not _CLOCK.search(value) if isinstance(value, str) else type(value) is int and key.endswith("id")
