"""OCTproZ's socket stream as a source.

The stream has no sequence numbers and no marks between volumes, so B-scans are counted off. Whatever could hide a
gap or a new patient (a lost connection, a pause, bytes that make no sense, another frame size) ends the volume and
starts the count again: a scan in two stores can be put together, and two scans in one store cannot be told apart.
"""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import structlog

from octstream.model.errors import InputError
from octstream.model.scan import MAX_SLICES, Acquisition
from octstream.sources import query
from octstream.sources.octproz_buffers import POLL_S, Break, Unwatched, bscans
from octstream.wire.messages import End, Frame, Refusal, new_scan_id

log = structlog.get_logger()

Message = Frame | End | Refusal

PAUSE_S = 3.0
CONNECT_S, RETRY_S = 2.0, 0.2
STALL_S = 5.0  # a daemon that takes no frame for this long has lost its disk
FORM = "octproz://HOST:PORT?count=N"
UNWATCHED = (
    "the daemon was held up while it came, so a pause between two scans may have gone unseen. "
    'Tick "Append send timestamp" in OCTproZ\'s Socket Stream extension'
)


class OCTproZ:
    def __init__(self, url: str) -> None:
        try:
            address = urlsplit(url)
            host, port = (address.hostname or "").encode("idna").decode(), address.port
        except ValueError as error:
            raise InputError(f"{url!r} is not of the form {FORM}: {error}") from None
        if not host or not port or address.path.strip("/"):
            raise InputError(f"{url!r} is not of the form {FORM}")
        own = {"count": query.whole(1, MAX_SLICES), "repeats": query.REPEATS, "pause": query.SECONDS}
        declared, described = query.read_query(address.query, own | {"record": query.FLAG})
        self._record = declared.get("record", True)
        if self._record and "count" not in declared:
            raise InputError(f"OCTproZ does not mark its volumes, so say how many B-scans make one: {FORM}")
        self._repeats, self._pause = declared.get("repeats", 1), declared.get("pause", PAUSE_S)
        self._slices, rest = divmod(declared.get("count", 0), self._repeats)  # 0: a stream without end
        if rest:
            raise InputError(f"{declared['count']} B-scans do not divide into runs of {self._repeats} repeats")
        self._address, self._acquisition = (host, port), Acquisition(**described)
        self._volume, self._scan_id, self._volumes, self._counted = "", "", 0, 0
        self._doubt: str | None = None  # of the next frame

    def messages(self, stop: threading.Event) -> Iterator[Message]:
        """The socket is read on a thread of its own, because OCTproZ keeps in memory all that a client leaves."""
        passed: queue.Queue[Message] = queue.Queue(4)
        closing = threading.Event()
        with ThreadPoolExecutor(1, "octproz") as pool:
            reader = pool.submit(self._drain, passed, closing)
            try:
                while not (reader.done() and passed.empty()):
                    if stop.is_set():
                        closing.set()
                    with suppress(queue.Empty):
                        yield passed.get(timeout=POLL_S)
            finally:
                closing.set()
            reader.result()

    def close(self) -> None:
        pass

    def _drain(self, passed: queue.Queue[Message], stop: threading.Event) -> None:
        """Wait for a disk that is slow. For one that has stopped, count on and leave out what finds no room."""
        dropped = 0
        for message in self._receive(stop):
            try:
                passed.put(message, timeout=0 if dropped else STALL_S)
            except queue.Full:  # a volume whose `End` goes this way is sealed when it has been idle
                if not dropped:
                    log.error("B-scans from OCTproZ are being lost, because the store takes none")
                dropped += 1
            else:
                if dropped:
                    log.warning("the store takes B-scans from OCTproZ again", messages_lost=dropped)
                dropped = 0

    def _receive(self, stop: threading.Event) -> Iterator[Message]:
        warned = False
        while not stop.is_set():
            try:
                connection = socket.create_connection(self._address, CONNECT_S)
            except OSError as error:
                if not warned:
                    hint = "start the server of its Socket Stream extension, in TCP/IP mode"
                    log.warning(f"waiting for OCTproZ: {hint}", cause=error.strerror or str(error))
                warned = True
            else:
                warned = False
                log.info("connected to OCTproZ")
                with connection:
                    for item in bscans(connection, self._pause, stop):
                        if isinstance(item, Unwatched):
                            self._doubt = UNWATCHED
                        else:
                            yield from self._cut(item) if isinstance(item, Break) else self._count(item)
            stop.wait(RETRY_S)

    def _count(self, pixels: np.ndarray) -> Iterator[Message]:
        if not self._counted:
            self._volumes += 1
            self._volume, self._scan_id = f"octproz-{time.strftime('%Y%m%d-%H%M%S')}-{self._volumes}", new_scan_id()
        index, repeat = divmod(self._counted, self._repeats)
        doubt, self._doubt = self._doubt if self._counted else None, None
        yield Frame(
            self._volume,
            index % self._slices if self._slices else index,
            pixels,
            self._slices or None,
            self._acquisition,
            repeat,
            self._repeats,
            time.time_ns(),
            scan_id=self._scan_id,
            record=self._record,
            doubt=doubt,
        )
        self._counted += 1
        if self._record and self._counted == self._slices * self._repeats:
            yield self._end()

    def _cut(self, gap: Break) -> Iterator[Message]:
        if gap.is_fault:
            yield Refusal(gap.cause)
        if self._counted:
            if self._record:
                log.warning("a volume from OCTproZ was cut short", volume=self._volume, cause=gap.cause)
            yield self._end()

    def _end(self) -> End:
        self._counted = 0
        return End(self._volume, self._slices or None, scan_id=self._scan_id, record=self._record)
