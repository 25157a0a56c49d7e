"""The bytes of one connection to OCTproZ, as B-scans. Nothing is ever sent: OCTproZ would take it for a command."""

import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from octstream.model.errors import InputError
from octstream.model.scan import check_frame

MAGIC = (299_792_458).to_bytes(4, "big")
HEADER = struct.Struct(">4sIHHB")  # magic, bytes of payload, samples in an A-scan, A-scans in a B-scan, bit depth
STAMP = struct.Struct(">Q")  # milliseconds of the epoch, after the header if "Append send timestamp" is on
POLL_S = 0.1
SLOWEST_ASCANS_PER_S = 10_000  # the time to acquire the next buffer is not a pause
REMIND_S = 10.0
LAST_READS_S = 1.0  # after `stop`, for what has already reached this machine
KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # a pulled cable shows in half a minute
NO_HEADER = (
    'the stream from OCTproZ has no header where a buffer should begin: tick "Include header to data transfer" '
    "in its Socket Stream extension"
)


class Break(NamedTuple):
    """The B-scans before and after this may not be neighbours."""

    cause: str
    is_fault: bool = False


class Unwatched:
    """The next buffer may have waited while the daemon was held up, so a pause before it would not have been seen."""


def bscans(connection: socket.socket, pause: float, stop: threading.Event) -> Iterator[np.ndarray | Break | Unwatched]:
    """(depth, A-scan) frames, each as soon as it is whole. A Break comes last."""
    stream, previous = _Stream(connection, pause, stop), None
    stamped: bool | None = None
    sent_at, reminded = 0.0, -REMIND_S
    try:
        while True:
            while not stream.wait():
                yield Break("the stream paused")
                stamped = None
            try:
                shape, dtype, count = _read_header(stream.peek(HEADER.size))
            except InputError as error:
                if time.monotonic() - reminded > REMIND_S or previous:
                    reminded = time.monotonic()
                    yield Break(str(error), is_fault=True)
                stream.skip_to(MAGIC)
                previous = stamped = None
                continue
            stream.take(HEADER.size)
            before, sent_at = sent_at, STAMP.unpack(stream.peek(STAMP.size))[0] / 1000
            if stamped is None:  # no flag says so, but pixels do not spell today's date
                stamped = abs(sent_at - time.time()) < 86_400
            elif stamped and abs(sent_at - before) > stream.patience:
                yield Break("the stream paused")
            if not stamped and stream.is_behind():
                yield Unwatched()
            stream.take(STAMP.size * stamped)
            if previous and previous != (shape, dtype):
                yield Break("the frame size or bit depth changed")
            previous, stream.patience = (shape, dtype), pause + count * shape[0] / SLOWEST_ASCANS_PER_S
            for _ in range(count):
                yield stream.take(shape[0] * shape[1] * dtype.itemsize).view(dtype).reshape(shape).T
    except (OSError, EOFError):
        yield Break("the daemon stopped" if stop.is_set() else "the connection was lost")


def _read_header(header: bytes) -> tuple[tuple[int, int], np.dtype, int]:
    """The (A-scan, depth) shape and pixel type of a buffer's B-scans, and their number."""
    magic, size, depth, ascans, bits = HEADER.unpack(header)
    if magic != MAGIC:
        raise InputError(NO_HEADER)
    if not 1 <= bits <= 32:
        raise InputError(f"OCTproZ announced a bit depth of {bits}, and 1 to 32 can be read")
    dtype = np.dtype("u1" if bits <= 8 else "<u2" if bits <= 16 else "<u4")
    check_frame((depth, ascans), dtype)
    count, rest = divmod(size, depth * ascans * dtype.itemsize)
    if rest or not count:
        raise InputError(f"OCTproZ announced {size:,} bytes, which are not whole {depth}×{ascans} {dtype} B-scans")
    return (ascans, depth), dtype, count


class _Stream:
    """Reads raise EOFError once the connection is closed, or soon after `stop` is set."""

    def __init__(self, connection: socket.socket, patience: float, stop: threading.Event) -> None:
        self._connection, self._stop = connection, stop
        self.patience = patience  # a longer silence is a pause
        self._read_at = time.monotonic()  # or when the daemon last saw that the stream had paused
        self._behind_until = 0.0
        self._ahead = b""
        self._deadline: float | None = None
        connection.settimeout(POLL_S)
        with suppress(OSError, AttributeError):  # not every system has each option
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in KEEPALIVE.items():
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def wait(self) -> bool:
        """Whether a byte came before the silence was a pause. What came while the daemon was held up counts."""
        while not self._ahead:
            looked_at = time.monotonic()
            self._read_ahead(HEADER.size)
            if not self._ahead and looked_at - self._read_at > self.patience:
                self._read_at, self._behind_until = time.monotonic(), 0.0
                return False
        return True

    def is_behind(self) -> bool:
        return time.monotonic() < self._behind_until

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size:
            self._read_ahead(size - len(self._ahead))
        return self._ahead[:size]

    def take(self, size: int) -> np.ndarray:
        taken = np.empty(size, np.uint8)
        first, self._ahead = self._ahead[:size], self._ahead[size:]
        taken.data[: len(first)] = first
        rest = taken.data[len(first) :]
        while rest:
            rest = rest[self._receive(rest) :]
        return taken

    def skip_to(self, marker: bytes) -> None:
        """Drop at least a byte: up to the next `marker` if that has come, and else all that cannot begin one."""
        if marker not in self._ahead[1:]:
            self._read_ahead(2**18)
        found = self._ahead.find(marker, 1)
        self._ahead = self._ahead[found if found > 0 else 1 - len(marker) :]

    def _read_ahead(self, most: int) -> None:
        room = memoryview(bytearray(most))
        self._ahead += room[: self._receive(room)]

    def _receive(self, room: memoryview) -> int:
        if self._stop.is_set():
            self._deadline = self._deadline or time.monotonic() + LAST_READS_S
            if time.monotonic() > self._deadline:
                raise EOFError
        try:
            if size := self._connection.recv_into(room):
                before, self._read_at = self._read_at, time.monotonic()
                if (held_up := self._read_at - before) > self.patience + 3 * POLL_S:  # or `wait` would have seen it
                    # Frames are stored faster than they are made, so catching up takes no longer than that.
                    self._behind_until = max(self._behind_until, self._read_at) + held_up
                return size
        except TimeoutError as error:
            if error.errno is None and not self._stop.is_set():  # with an errno, the system has given the peer up
                return 0
        raise EOFError
