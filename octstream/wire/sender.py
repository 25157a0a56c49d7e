"""The scanner's end of the wire."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import count as numbers
from typing import Any, Self, TypeVar

import msgpack
import numpy as np
import zmq
from numpy.typing import ArrayLike

from octstream.model.errors import InputError
from octstream.wire import messages
from octstream.wire.keys import KeyPath, attach, secure_client

Item = TypeVar("Item")

WINDOW_MESSAGES, WINDOW_BYTES = 256, 64 * 2**20  # the most that may await a receipt


class DeliveryError(ConnectionError):
    """The daemon did not take a message in time, or refused it."""


def paced(items: Iterable[Item], rate: float | None) -> Iterator[Item]:
    """The items at `rate` a second, or as they come."""
    if rate is not None and not rate > 0:
        raise InputError(f"the rate must be above zero, not {rate}")
    due = time.perf_counter()
    for item in items:
        if rate:
            time.sleep(max(due - time.perf_counter(), 0))
            due = max(due + 1 / rate, time.perf_counter() - 0.1)  # no burst after a stall
        yield item


class Sender:
    """Sends frames to a daemon, and never drops one in silence. Use it from one thread at a time.

    Each message is kept until the daemon confirms that it is stored, and is sent again if the daemon restarts.
    A call blocks while there is no daemon, or while 64 MiB await confirmation, and raises DeliveryError after
    `timeout` seconds of that (None waits for ever). `key` is a client's file from `octstream keys`.
    """

    def __init__(
        self, url: str = messages.SOURCE_URL, *, timeout: float | None = 60, key: KeyPath | None = None
    ) -> None:
        self.url, self.timeout = url, timeout
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.XPUB)
        self._socket.set(zmq.XPUB_NODROP, 1)
        self._socket.set(zmq.XPUB_VERBOSER, 1)
        self._socket.sndhwm, self._socket.sndtimeo, self._socket.maxmsgsize = 16, 50, messages.MAX_HEADER
        try:
            secure_client(self._socket, key)
            attach(self._socket, url, bind=True)
        except BaseException:
            self._context.destroy(linger=0)
            raise
        self._subscriptions = 0
        self._confirms = False  # the daemon's XSUB socket sends receipts; a plain SUB cannot
        self._receipts = numbers(secrets.randbits(62))
        self._unconfirmed: dict[int, list[bytes]] = {}
        self._unsent: dict[int, None] = {}  # in order
        self._bytes = 0
        self._refusals: list[str] = []

    def wait(self) -> None:
        """Block until a daemon is connected. Sending does this by itself."""
        self._until(lambda: self._subscriptions > 0)

    def send(self, volume: str, index: int, frame: ArrayLike, **fields: Any) -> None:
        """Send a copy of one B-scan. `fields` are the header's optional fields, such as `count` and `spacing_um`.

        Raises InputError on a frame that the daemon would refuse.
        """
        pixels = np.asarray(frame)
        described = {
            "volume": volume,
            "index": index,
            "shape": pixels.shape,
            "dtype": messages.dtype_text(pixels.dtype),
        }
        self._post("bscan", fields | described, pixels.tobytes())

    def end(self, volume: str, count: int | None = None) -> None:
        """Seal a volume. When this returns, the daemon has all its frames on the disk."""
        self.flush()  # a frame that is sent again after the seal would start a new store
        self._post("end", {"volume": volume, "count": count})
        self.flush()

    def play(
        self,
        volume: str,
        bscans: Iterable[ArrayLike],
        *,
        rate: float | None = None,
        repeats: int = 1,
        **fields: Any,
    ) -> int:
        """Send B-scans in order, at `rate` a second or flat out, and then seal the volume. Returns its slices.

        Each run of `repeats` B-scans was taken at one position. Give `count` if the number of slices is known.
        """
        self.wait()
        sent = 0
        for frame in paced(bscans, rate):
            index, repeat = divmod(sent, repeats)
            marks = {"repeat": repeat, "repeats": repeats} if repeats > 1 else {}
            self.send(volume, index, frame, **fields, **marks)
            sent += 1
        slices = -(-sent // repeats)
        self.end(volume, max(slices, fields.get("count") or 0))
        return slices

    def flush(self) -> None:
        """Block until the daemon has stored all that was sent."""
        self._until(lambda: not self._unconfirmed)

    def close(self) -> None:
        """Flush, and release the port."""
        if self._context.closed:
            return
        try:
            self.flush()
        except BaseException:
            self._context.destroy(linger=0)
            raise
        began = time.monotonic()
        self._context.destroy(linger=0 if self._confirms else -1 if self.timeout is None else int(1000 * self.timeout))
        if not self._confirms and self.timeout and time.monotonic() - began > 0.99 * self.timeout:
            raise DeliveryError(f"the subscriber on {self.url} did not take the last frames in {self.timeout:g} s")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._context.destroy(linger=1000 if self._subscriptions else 0)

    def _post(self, kind: str, fields: dict[str, Any], *payload: bytes) -> None:
        receipt = next(self._receipts)
        try:
            parts = [*messages.pack(kind, fields | {"receipt": receipt}), *payload]
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the header cannot be encoded: {error}") from None
        messages.parse(messages.read_header(parts), payload)
        self._until(
            lambda: self._subscriptions > 0 and len(self._unconfirmed) < WINDOW_MESSAGES and self._bytes < WINDOW_BYTES
        )
        self._unconfirmed[receipt], self._unsent[receipt] = parts, None
        self._bytes += len(parts[-1])
        self._until(lambda: not self._unsent)

    def _until(self, done: Callable[[], bool]) -> None:
        since, awaited = time.monotonic(), len(self._unconfirmed)
        while True:
            self._listen()
            self._transmit()
            if self._refusals:
                refusals, self._refusals = self._refusals, []
                raise DeliveryError(f"the daemon refused {len(refusals)} message(s): {refusals[0]}")
            if done():
                return
            if len(self._unconfirmed) < awaited:
                since, awaited = time.monotonic(), len(self._unconfirmed)
            if self.timeout is not None and time.monotonic() - since > self.timeout:
                who = "the daemon stored nothing" if self._subscriptions else "no daemon connected"
                raise DeliveryError(f"{who} on {self.url} for {self.timeout:g} s; {awaited} message(s) are unconfirmed")
            if not (self._unsent and self._subscriptions):
                self._socket.poll(50)

    def _listen(self) -> None:
        while self._socket.poll(0):
            message = self._socket.recv(copy=False)
            kind, body = message.bytes[:1], message.bytes[1:]
            if kind == b"\x01":
                self._subscriptions += 1
                if message.get("Socket-Type") == "XSUB":
                    self._confirms, self._unsent = True, dict.fromkeys(self._unconfirmed)
            elif kind == b"\x00":
                self._subscriptions = max(self._subscriptions - 1, 0)
            elif kind == messages.RECEIPT:
                receipt, refusal = msgpack.unpackb(body)
                if refusal and receipt in self._unconfirmed:
                    self._refusals.append(refusal)
                self._forget(receipt)

    def _transmit(self) -> None:
        while self._unsent and self._subscriptions:
            receipt = next(iter(self._unsent))
            try:
                self._socket.send_multipart(self._unconfirmed[receipt], copy=False)
            except zmq.Again:
                return
            del self._unsent[receipt]
            if not self._confirms:
                self._forget(receipt)

    def _forget(self, receipt: int) -> None:
        self._unsent.pop(receipt, None)
        if parts := self._unconfirmed.pop(receipt, None):
            self._bytes -= len(parts[-1])
