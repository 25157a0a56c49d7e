"""A downstream service's end of the wire."""

import os
import time
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np
import zmq

from octstream.model.errors import InputError
from octstream.model.scan import check_choice
from octstream.store.folder import journal_size, read_journal, store_id
from octstream.store.layout import ENHANCED
from octstream.store.reader import StoredVolume
from octstream.wire import messages
from octstream.wire.keys import KeyPath, attach, secure_client
from octstream.wire.published import TOPICS, Published, SliceMessage, decode


def _fingerprint(message: SliceMessage) -> tuple[int, ...]:
    return tuple(google_crc32c.value(plane.view(np.uint8)) for plane in (message.enhanced, message.boundaries))


class Subscriber:
    """Yields what a daemon publishes, as typed messages, and reads from the store whatever it missed.

    Before a volume's VolumeMessage, the final form of each of its slices has been yielded, however late or slow the
    caller is. Slices come in any order, and one comes again if a late neighbour changed it. With `history`, the
    volumes that were finished before now come first. `store` is needed only where this machine sees the store
    folder under another path than the daemon does. `key` is a client's file from `octstream keys`.
    """

    def __init__(
        self,
        url: str = messages.PUBLISH_URL,
        *,
        topics: Collection[str] = ("slice", "volume"),
        store: str | os.PathLike[str] | None = None,
        history: bool = False,
        key: KeyPath | None = None,
    ) -> None:
        self._topics = {topics} if isinstance(topics, str) else set(topics)
        for topic in self._topics:
            check_choice("a topic", topic, TOPICS)
        self._store = None if store is None else Path(store)
        if self._store and not self._store.is_dir():
            raise InputError(f"the store folder {self._store} does not exist")
        # The byte of the store's journal of finished volumes up to which all has been yielded.
        self._cursor = 0 if history else journal_size(self._store) if self._store else None
        self._store_id = ""
        self._seen: dict[str, dict[int, tuple[int, ...]]] = {}
        self._ready: Iterator[Published] = iter(())
        self._fills = bool(self._topics & {"slice", "volume"})

        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.SUB)
        self._socket.rcvhwm = 32  # the store is the buffer
        try:
            secure_client(self._socket, key)
            for topic in {"status", "volume", *self._topics}:
                self._socket.subscribe(topic)
            attach(self._socket, url, bind=False)
        except BaseException:
            self.close()
            raise

    def receive(self, timeout: float | None = None) -> Published | None:
        """The next message, or None after `timeout` seconds without one."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (message := next(self._ready, None)) is None:
            left = 0.5 if deadline is None else max(deadline - time.monotonic(), 0)
            if self._socket.poll(int(1000 * min(left, 0.5))):  # in short waits, for Ctrl-C on Windows
                parts = self._socket.recv_multipart(copy=False)
                self._ready = self._follow(messages.read_header(parts), parts[2:])
            elif left < 0.5:
                return None
        return message

    def __iter__(self) -> Iterator[Published]:
        while message := self.receive():
            yield message

    def close(self) -> None:
        self._context.destroy(linger=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self, header: Mapping[str, Any], parts: list[Any]) -> Iterator[Published]:
        """Each header says how long the journal was when it was sent: a volume's own entry is the next one."""
        is_volume = header["type"] == "volume"
        if self._fills:
            folder = self._store or Path(header["store"])
            try:
                if header["store_id"] != self._store_id:
                    if store_id(folder) != header["store_id"]:
                        raise FileNotFoundError(f"{folder} is not the daemon's store folder")
                    if self._store_id:  # the daemon has another folder now
                        self._cursor, self._seen = None, {}
                    self._store_id = header["store_id"]
                if self._cursor is None:
                    self._cursor = min(header["journal"], journal_size(folder))
                if self._cursor < header["journal"] + is_volume:
                    yield from self._catch_up(folder, self._cursor, header["journal"] + is_volume)
            except OSError as error:
                self._fills = False
                warnings.warn(f"missed slices cannot be filled in ({error}): give Subscriber a `store`", stacklevel=3)
        if header["type"] in self._topics and not (is_volume and self._fills):
            message = decode(header, parts)
            if self._fills and isinstance(message, SliceMessage):
                self._seen.setdefault(message.path, {})[message.index] = _fingerprint(message)
            yield message

    def _catch_up(self, folder: Path, start: int, stop: int) -> Iterator[Published]:
        for fields, self._cursor in read_journal(folder, start):
            if "slice" in self._topics:
                yield from self._missed(folder, fields["path"])
            if "volume" in self._topics:
                yield decode(fields | {"type": "volume"})
            if self._cursor >= stop:
                return

    def _missed(self, folder: Path, path: str) -> Iterator[SliceMessage]:
        seen = self._seen.pop(path, {})
        try:
            stored = StoredVolume(folder / path)
            for index in np.flatnonzero(stored.state == ENHANCED).tolist():
                message = SliceMessage(stored.volume, path, index, stored.spacing_um, **stored.slice(index).arrays())
                if seen.get(index) != _fingerprint(message):
                    yield message
        except InputError as error:
            warnings.warn(f"missed slices of {path} cannot be filled in: {error}", stacklevel=3)
