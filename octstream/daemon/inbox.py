"""The buffer between a source and the disk, so that a burst is read off the socket faster than it is stored."""

import threading
import time
from collections import deque

from octstream.wire.messages import End, Frame

BUDGET = 32 * 2**20


def _weight(message: Frame | End) -> int:
    """Bytes. A small frame pins the 8 KiB block that ZeroMQ read it into, and `meta` swells when it is parsed."""
    if isinstance(message, End):
        return 2048 + len(message.volume)
    return 8192 + message.pixels.nbytes + len(message.volume) + (8 * len(repr(message.meta)) if message.meta else 0)


class Inbox:
    """A queue with a budget in bytes. A message counts against it until it is `done`."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[tuple[float, Frame | End]] = deque()
        self._bytes = 0
        self._bounded = True

    def put(self, message: Frame | End) -> None:
        with self._changed:
            self._queue.append((time.monotonic(), message))
            self._bytes += _weight(message)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._bytes < BUDGET or not self._bounded)

    def take(self, timeout: float) -> tuple[float, Frame | End | None]:
        """The next message and when it came, or the present time and None."""
        with self._changed:
            if self._changed.wait_for(lambda: self._queue, timeout):
                return self._queue.popleft()
            return time.monotonic(), None

    def done(self, message: Frame | End) -> None:
        with self._changed:
            self._bytes -= _weight(message)
            if self._bytes < BUDGET / 2 or not self._queue:  # waking the source for each message would cost more
                self._changed.notify_all()

    def unblock(self) -> None:
        """Let a source that waits for room go on to its end."""
        with self._changed:
            self._bounded = False
            self._changed.notify_all()
