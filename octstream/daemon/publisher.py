"""The daemon's PUB socket. A slow subscriber loses messages, and costs neither time nor much memory."""

import select
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import zmq

from octstream.store.folder import StoreFolder, journal_size
from octstream.wire import messages
from octstream.wire.history import is_request
from octstream.wire.keys import AllowList, attach
from octstream.wire.published import RAW_TOPIC, TOPICS, SliceMessage
from octstream.wire.sockets import is_readable

QUEUE_BYTES = 64 * 2**20  # for all subscribers together
TRACKED_BYTES = 4 * 2**20  # of a topic, between two messages whose departure is watched


class Publisher:
    """Any thread may publish."""

    def __init__(self, context: zmq.Context, url: str, stores: StoreFolder, allow: AllowList | None) -> None:
        self._lock = threading.Lock()
        self._socket = context.socket(zmq.XPUB)  # a PUB that shows what is subscribed to
        self._socket.set(zmq.XPUB_MANUAL, 1)  # so that a subscription to everything gets no one else's answers
        self._socket.linger, self._socket.maxmsgsize = 500, 4096
        if allow:
            allow.secure(self._socket)
        attach(self._socket, url, bind=True)
        self._port = urlsplit(self._socket.get_string(zmq.LAST_ENDPOINT)).port
        self._stores, self._journal = stores, journal_size(stores.folder)
        self._subscriptions: Counter[str] = Counter()
        self._requests: deque[bytes] = deque(maxlen=1024)
        self._connections: set[int] = set()  # file descriptors, some of them long closed
        self._queued: list[tuple[zmq.MessageTracker, int]] = []
        self._queued_bytes = 0
        self._untracked: Counter[bytes] = Counter()  # by topic

    def wants(self, topic: str) -> bool:
        with self._lock:
            return self._wants(topic)

    def slice(self, message: SliceMessage, raw: Callable[[], np.ndarray]) -> None:
        """`raw` gives the slice's frame, and is called only if someone wants it."""
        with self._lock:
            wants_raw = self._wants(RAW_TOPIC)
            if self._subscriptions["slice"]:
                self._post(b"slice", "slice", *message.encode())
        if wants_raw:
            framed = replace(message, raw=raw()).encode()
            with self._lock:
                self._post(RAW_TOPIC.encode(), "slice", *framed)

    def next_request(self) -> bytes | None:
        with self._lock:
            self._listen()
            return self._requests.popleft() if self._requests else None

    def answer(self, request: bytes, fields: Mapping[str, Any], payload: Sequence[Any]) -> None:
        with self._lock:
            self._post(request, "answer", fields, payload)

    def volume(self, fields: Mapping[str, Any], entry: tuple[int, int]) -> None:
        """`entry` is where the volume's line begins and ends in the journal."""
        with self._lock:
            self._journal = entry[0]
            self._send("volume", fields, ())
            self._journal = entry[1]

    def send(self, topic: str, fields: Mapping[str, Any], payload: Sequence[Any] = ()) -> None:
        with self._lock:
            self._send(topic, fields, payload)

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _wants(self, topic: str) -> bool:
        self._listen()
        return self._subscriptions[topic] > 0

    def _listen(self) -> None:
        while not self._socket.closed and is_readable(self._socket):
            change = self._socket.recv(copy=False)
            kind, prefix = change.bytes[:1], change.bytes[1:]
            if kind not in (b"\x00", b"\x01"):
                continue
            option, step = (zmq.SUBSCRIBE, 1) if kind == b"\x01" else (zmq.UNSUBSCRIBE, -1)
            if is_request(prefix):
                self._socket.set(option, prefix)
                self._requests.extend([prefix] * (step > 0))
            named = [RAW_TOPIC] if prefix == RAW_TOPIC.encode() else []
            for topic in named or (topic for topic in TOPICS if topic.encode().startswith(prefix)):
                self._socket.set(option, topic.encode())
                self._subscriptions[topic] = max(self._subscriptions[topic] + step, 0)
            if step > 0:
                with suppress(zmq.ZMQError):
                    self._connections.add(int(change.get(zmq.SRCFD)))

    def _send(self, topic: str, fields: Mapping[str, Any], payload: Sequence[Any]) -> None:
        if self._wants(topic):
            self._post(topic.encode(), topic, fields, payload)

    def _post(self, topic: bytes, kind: str, fields: Mapping[str, Any], payload: Sequence[Any]) -> None:
        if self._socket.closed:
            return
        if self._queued_bytes > QUEUE_BYTES:
            self._shed()
        place = {"store": str(self._stores.folder), "store_id": self._stores.identity, "journal": self._journal}
        *parts, last = topic, messages.pack(kind, {**fields, **place, "answers": True})[1], *payload
        size = self._untracked.pop(topic, 0) + 1024 + sum(memoryview(part).nbytes for part in payload)
        # A part that is lent to ZeroMQ comes back through a thread of pyzmq's, which costs more than a slice's copy.
        # So few are lent, and each stands for those of its topic before it. An answer has a topic of its own.
        lend = size > TRACKED_BYTES or kind == "answer"
        for part in parts:
            self._socket.send(part, zmq.SNDMORE, copy=not lend)
        if not lend:
            self._socket.send(last)
            self._untracked[topic] = size
            return
        self._socket.send(lent := zmq.Frame(last, track=True, copy=False))
        self._queued.append((lent.tracker, size))
        self._queued_bytes += size
        while self._queued and self._queued[0][0].done:
            self._queued_bytes -= self._queued.pop(0)[1]

    def _shed(self) -> None:
        """ZeroMQ bounds a subscriber's queue in messages of any size. Past the budget in bytes, cut off whoever is
        not reading: that frees its queue, and it reconnects by itself."""
        self._queued = [(tracker, size) for tracker, size in self._queued if not tracker.done]
        self._queued_bytes = sum(size for _, size in self._queued)
        if self._queued_bytes <= QUEUE_BYTES or len(self._queued) < 8:
            return
        for descriptor in list(self._connections):
            try:
                with socket.socket(fileno=socket.dup(descriptor)) as connection:
                    ours = connection.getsockname()[1] == self._port and connection.getpeername()
                    if ours and not select.select([], [connection], [], 0)[1]:
                        connection.shutdown(socket.SHUT_RDWR)
            except (OSError, IndexError):
                self._connections.discard(descriptor)
