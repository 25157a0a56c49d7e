"""A scanner's socket, and the messages that await the daemon's receipt."""

import secrets
import threading
import time
from dataclasses import dataclass
from itertools import count

import msgpack
import zmq

from octstream.kernels.scheduling import never_interrupt
from octstream.wire import messages
from octstream.wire.keys import KeyPath, attach, secure_client
from octstream.wire.sockets import is_readable

STEP_RECEIPTS, STEP_MESSAGES = 32, 3  # the work of one `step`, which an acquisition loop may have to wait for


@dataclass(frozen=True)
class Letter:
    parts: list[bytes]
    is_end: bool
    record: bool

    @property
    def size(self) -> int:
        return 512 + sum(map(len, self.parts))


class Outbox:
    """Any thread may call it."""

    def __init__(self, url: str, key: KeyPath | None) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.XPUB)
        self._socket.set(zmq.XPUB_NODROP, 1)
        self._socket.set(zmq.XPUB_VERBOSER, 1)
        self._socket.sndhwm, self._socket.maxmsgsize = 16, messages.MAX_HEADER
        try:
            secure_client(self._socket, key)
            attach(self._socket, url, bind=True)
        except BaseException:
            self._context.destroy(linger=0)
            raise
        zmq.Frame(bytes(zmq.COPY_THRESHOLD), copy=False)  # the first starts a thread of pyzmq's: not in a frame's time
        self._in_use = threading.RLock()  # guards the socket. The collector may close it from the thread that has it
        self._lock = threading.Lock()  # guards the rest, and is never held in a system call
        self._filled = threading.Event()
        self._letters: dict[int, Letter] = {}  # by receipt, in order
        self._unsent: dict[int, None] = {}  # likewise
        self._unrecorded: dict[int, float] = {}  # likewise, with the time of each
        self._listeners = 0  # of every topic: the daemon, and any plain SUB
        self.receipts = count(secrets.randbits(62))
        self.connected = False
        self.bytes = 0
        self.refusals: list[str] = []

    def __len__(self) -> int:
        return len(self._letters)

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    @property
    def unrecorded(self) -> int:
        return len(self._unrecorded)

    @property
    def closed(self) -> bool:
        return self._context.closed

    def put(self, receipt: int, letter: Letter) -> None:
        with self._lock:
            self._letters[receipt], self._unsent[receipt] = letter, None
            if not letter.record:
                self._unrecorded[receipt] = time.monotonic()
            self.bytes += letter.size
        self._filled.set()

    def drop_unrecorded(self) -> bool:
        """Take back the oldest unrecorded frame that has not left. False if there is none."""
        with self._lock:
            receipt = next((receipt for receipt in self._unrecorded if receipt in self._unsent), None)
            return receipt is not None and self._forget(receipt)

    def step(self, *, blocking: bool = True) -> bool:
        """Take in a few receipts, and send a few messages. Returns whether anything was done."""
        if not self._in_use.acquire(blocking):
            return False
        try:
            if self.closed:
                return False
            heard = 0
            while heard < STEP_RECEIPTS and is_readable(self._socket):
                message = self._socket.recv(copy=False)
                with self._lock:
                    self._hear(message)
                heard += 1
            return bool(sum(self._send_next() for _ in range(STEP_MESSAGES)) or heard)
        except zmq.ZMQError:
            if not self.closed:
                raise
            return False
        finally:
            self._in_use.release()

    def wait(self) -> None:
        """For a moment, or until there is something to do. ZeroMQ does not signal that there is room again."""
        with self._in_use:
            self._socket.poll(2 if self._unsent and self.connected else 50)

    def deliver(self) -> None:
        """Until it is closed, on a thread of its own, for a caller that cannot."""
        never_interrupt()
        while not self.closed:
            self._filled.clear()
            if not self.step():
                self._filled.wait(0.002 if self._letters and self.connected else 0.05)

    def close(self, linger_ms: int = 0) -> None:
        with self._in_use:
            self._context.destroy(linger=linger_ms)

    def _hear(self, message: zmq.Frame) -> None:
        kind, body = message.bytes[:1], message.bytes[1:]
        if kind == messages.RECEIPT:
            receipt, refusal = msgpack.unpackb(body)
            if self._forget(receipt) and refusal:
                self.refusals.append(refusal)
        elif body:  # a monitor of some topics
            pass
        elif kind == b"\x00":  # which listener has left is not told: if it was the daemon, no receipts will come
            self._listeners = max(self._listeners - 1, 0)
            self.connected &= self._listeners > 0
        elif kind == b"\x01":
            self._listeners += 1
            if message.get("Socket-Type") == "XSUB":  # a plain SUB is no daemon, since it can confirm nothing
                for receipt, since in list(self._unrecorded.items()):
                    if receipt not in self._unsent or time.monotonic() - since > messages.STALE_S:  # too old to aim by
                        self._forget(receipt)
                self.connected, self._unsent = True, dict.fromkeys(self._letters)

    def _send_next(self) -> bool:
        with self._lock:
            if not (self._unsent and self.connected):
                return False
            letter = self._letters[receipt := next(iter(self._unsent))]
            if letter.is_end and receipt != next(iter(self._letters)):
                return False  # a frame that is sent again after the seal would start a new store
        try:
            self._socket.send_multipart(letter.parts, zmq.DONTWAIT, copy=False)
        except zmq.Again:
            return False
        with self._lock:
            self._unsent.pop(receipt, None)
        return True

    def _forget(self, receipt: int) -> bool:
        self._unsent.pop(receipt, None)
        self._unrecorded.pop(receipt, None)
        if letter := self._letters.pop(receipt, None):
            self.bytes -= letter.size
        return letter is not None
