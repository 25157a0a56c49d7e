"""A folder as a source, for scanners that can only export files. The files are only ever read."""

import errno
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import structlog

from octstream.files import Scan, folders, open_scan
from octstream.files.bscans import as_declared, overlaid
from octstream.files.finding import series_in
from octstream.files.opening import needs_layout
from octstream.model.errors import InputError
from octstream.model.scan import axis_names
from octstream.sources import query
from octstream.sources.watch_exports import Exports
from octstream.sources.watch_files import Export
from octstream.sources.watch_ledger import MARK, Ledger
from octstream.wire.messages import End, Frame, Refusal

log = structlog.get_logger()

Message = Frame | End | Refusal

SETTLE_S = 2.0
REST = 50  # times as long as a look took, so that a large folder costs little
FINISH_S = 3.0  # after `stop`, for the scan in hand
OWN = {
    "settle": query.SECONDS,
    "repeats": query.REPEATS,
    "axes": query.WORD,
    "shape": query.numbers(int, "[SLICES,]ROWS,COLUMNS"),
    "dtype": (str, "a pixel type"),
    "offset": query.whole(0, 2**40),
}


class _Interrupted(Exception):
    """A scan could not be read to its end, and is to be taken again."""


class WatchedFolder:
    def __init__(self, url: str, store: Path) -> None:
        place, _, settings = url.partition("://")[2].partition("?")
        self._layout, self._described = query.read_query(settings, OWN)
        self._settle, self._repeats = self._layout.pop("settle", SETTLE_S), self._layout.pop("repeats", 1)
        _check_layout(**self._layout)
        folder = Path(place).expanduser()
        if not place or not folder.is_dir():
            raise InputError(f"{place!r} is not a folder. Write watch://FOLDER, such as watch://C:/exports")
        if folder.resolve().is_relative_to(store.resolve()):
            raise InputError(f"the watched folder {folder} must lie outside the store folder {store}")
        self._ledger = Ledger(store)
        separately = self._described.get("pattern") == "unrelated"
        self._exports = Exports(folder.resolve(), store.resolve(), self._settle, self._ledger, separately=separately)
        self._deadline: float | None = None

    def messages(self, stop: threading.Event) -> Iterator[Message]:
        while not stop.is_set():
            began = time.monotonic()
            ready = self._exports.look()
            rest = max(REST * (time.monotonic() - began), min(self._settle / 4, 1))
            for export in self._exports.among(ready):
                if stop.is_set():
                    return
                yield from self._take(export, stop)
            stop.wait(min(rest, 30))

    def close(self) -> None:
        pass

    def _take(self, export: Export, stop: threading.Event) -> Iterator[Message]:
        faults = []
        try:
            volumes = series_in(export.source)
            own, is_resumed = self._ledger.begin(export)
            for series in volumes:
                name = export.name + (f"_series{series}" if series else "")
                try:
                    with self._open(export, series) as scan:
                        yield from self._play(export, name, f"{own}-{series or 1}", scan, is_resumed, stop)
                except InputError as error:
                    faults.append(_lasting(error))
        except _Interrupted:
            self._exports.postpone(export)
        except Exception as error:  # most often a file that its writer has locked; no file may stop the daemon
            if self._exports.postpone(export):
                yield Refusal(f"{export.paths[0]} cannot be taken now, and will be tried again: {error}")
        else:
            if not faults:
                self._ledger.sent(export)
            elif export.is_unchanged():
                self._exports.set_aside(export)
                yield from faults

    def _open(self, export: Export, series: int | None) -> Scan:
        if not needs_layout(export.paths[0]):
            return open_scan(export.source, series=series, axes=self._layout.get("axes"))
        if not {"shape", "dtype"} <= self._layout.keys():
            raise InputError(f"{export.paths[0]} has no header, so add ?shape=ROWS,COLUMNS&dtype=TYPE to the source")
        return open_scan(export.source, series=series, **self._layout)

    def _play(
        self, export: Export, name: str, scan_id: str, scan: Scan, is_resumed: bool, stop: threading.Event
    ) -> Iterator[Message]:
        repeats, stored = self._repeats, scan.stored if self._repeats == 1 else None
        scan.check_grouping(repeats)
        count, rest = divmod(len(scan), repeats)
        if rest:
            raise InputError(f"{scan.path}: {len(scan)} B-scans do not divide into runs of {repeats} repeats")
        for caution in scan.cautions + folders.check_names(export.source):
            log.warning("a watched scan is odd", volume=name, cause=caution)
        acquisition = as_declared(scan, overlaid(scan.acquisition, **self._described)).acquisition
        meta = scan.store_meta | {MARK: export.mark}
        indices = sorted(stored.held()) if stored is not None else range(count)
        if is_resumed and self._ledger.is_stored(export, name, len(indices)):
            indices = []
        for index in indices:
            span = range(index * repeats, (index + 1) * repeats)
            try:
                run = dict(enumerate(map(scan.__getitem__, span))) if stored is None else stored.read(index)
            except InputError as error:
                run, fault = {}, _lasting(error)
            if not export.is_unchanged(scan.members[span.start : span.stop]):
                yield End(name, count, scan_id=scan_id)
                raise _Interrupted
            if not run:
                yield fault
            for repeat, pixels in sorted(run.items()):
                yield Frame(name, index, pixels, count, acquisition, repeat, max(run) + 1, meta=meta, scan_id=scan_id)
            self._check(stop)
        yield End(name, count, self._ledger.reply(export), scan_id=scan_id)

    def _check(self, stop: threading.Event) -> None:
        """A scan that is left without its `End` goes on in the same store at the next start."""
        if stop.is_set():
            self._deadline = self._deadline or time.monotonic() + FINISH_S
            if time.monotonic() > self._deadline:
                raise _Interrupted


def _lasting(error: InputError) -> Refusal:
    """For a fault of the file. One of its disk or network share may pass, and is raised."""
    if isinstance(cause := error.__cause__, OSError) and cause.errno not in (None, errno.EINVAL):  # a seek to nonsense
        raise cause
    return Refusal(str(error))


def _check_layout(axes: str = "depth,ascan", shape: Any = (1, 1), **_: object) -> None:
    axis_names(axes)
    if len(shape) not in (2, 3) or not all(side and side > 0 for side in shape):
        raise InputError(f"the source's shape must be {OWN['shape'][1]}")
