"""The daemon's end of the wire."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import msgpack
import zmq
from zmq.utils.monitor import recv_monitor_message

from octstream.model.errors import InputError
from octstream.wire.keys import AllowList, attach
from octstream.wire.messages import RECEIPT, End, Frame, Refusal, parse, read_header
from octstream.wire.sockets import receive_parts

# ZeroMQ drops the connection over a larger part, and with it the good frames queued behind. So a part that is merely
# oversized is read and refused, and this limit only guards the memory.
MAX_PART = 512 * 2**20
RETRY_S = 0.3  # ZeroMQ announces a reconnection at once, unless it has given up


class Listener:
    """Connects to a scanner's PUB socket, or with `pull` to its PUSH socket."""

    def __init__(self, context: zmq.Context, url: str, *, pull: bool = False, allow: AllowList | None = None) -> None:
        self._url, self._pull = url, pull
        self._socket = context.socket(zmq.PULL if pull else zmq.XSUB)  # an XSUB can also send: here, receipts
        # The mark counts messages of any size, so the daemon's buffer is its inbox, which counts bytes.
        self._socket.rcvhwm, self._socket.maxmsgsize, self._socket.linger = 4, MAX_PART, 200
        self._monitor = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)
        self._dropped_at: float | None = None
        self._receipts: deque[bytes] = deque()
        self._owed = 0
        if allow:
            allow.secure(self._socket)
        attach(self._socket, url, bind=False)
        if not pull:
            self._socket.send(b"\x01")  # every topic

    def messages(self, stop: threading.Event) -> Iterator[Frame | End | Refusal]:
        (poller := zmq.Poller()).register(self._socket, int(zmq.POLLIN))
        while not stop.is_set():
            self._send_receipts()
            if poller.poll(2 if self._owed else 100):
                yield self._receive()
            elif self._abandoned():
                with suppress(zmq.ZMQError):
                    self._socket.disconnect(self._socket.get_string(zmq.LAST_ENDPOINT))
                attach(self._socket, self._url, bind=False)
                limit = f"{MAX_PART // 2**20} MiB"
                yield Refusal(f"the connection was dropped: a message over {limit}, or a key that is not allowed")
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline and self._socket.poll(50):  # what has reached this machine is kept
            yield self._receive()

    def close(self) -> None:
        self._send_receipts()
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close()

    def _receive(self) -> Frame | End | Refusal:
        parts = receive_parts(self._socket)
        reply = None
        try:
            header = read_header(parts)
            if type(receipt := header.get("receipt")) is int and not self._pull:
                reply = partial(self._reply, receipt)
                self._owed += 1
            message = parse(header, parts[2:])
        except InputError as error:
            if reply:
                reply(str(error))
            return Refusal(str(error))
        if reply:
            message.reply = reply
        return message

    def _reply(self, receipt: int, refusal: str | None) -> None:
        self._receipts.append(RECEIPT + msgpack.packb([receipt, refusal]))  # a socket belongs to one thread

    def _send_receipts(self) -> None:
        while self._receipts:
            self._socket.send(self._receipts.popleft())
            self._owed -= 1

    def _abandoned(self) -> bool:
        """After a fault of protocol, ZeroMQ does not reconnect by itself."""
        while self._monitor.poll(0):
            dropped = recv_monitor_message(self._monitor)["event"] == zmq.EVENT_DISCONNECTED
            self._dropped_at = time.monotonic() if dropped else None
        if self._dropped_at is None or time.monotonic() - self._dropped_at < RETRY_S:
            return False
        self._dropped_at = None
        return True
