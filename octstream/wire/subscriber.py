"""A downstream service's end of the wire."""

import os
import time
import warnings
import weakref
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import zmq

from octstream.model.errors import InputError
from octstream.model.scan import check_choice
from octstream.store.folder import journal_size, store_id
from octstream.wire import messages
from octstream.wire.history import Answer, FolderHistory, RemoteHistory, fingerprint
from octstream.wire.keys import KeyPath, attach, secure_client
from octstream.wire.published import RAW_TOPIC, TOPICS, Published, SliceMessage, decode
from octstream.wire.sockets import receive_parts

Steps = Iterator[Published | None]  # None while an answer is awaited

MAX_UNFINISHED = 256  # volumes whose slices are remembered: one that was abandoned never ends


class Subscriber:
    """Yields what a daemon publishes, as typed messages, and fetches whatever it missed.

    Before a volume's VolumeMessage, the final form of each of its slices has been yielded, however late or slow the
    caller is. Slices come in any order, and one comes again if a late neighbour changed it. What was missed is read
    from the store folder if this machine can read it, and is otherwise sent by the daemon.

    Parameters
    ----------
    url : str or None
        The daemon's `--publish` address. With None there is no daemon: `store` is replayed, and iteration ends.
    topics : collection of str
        Any of "slice", "volume", "preview" and "status".
    store : str or path, optional
        The store folder, where this machine has it under another path than the daemon. For a replay, any tree of
        stores, such as the output of `octstream batch`, or one store.
    history : bool
        Begin with every finished store that is in the folder, oldest first.
    raw : bool
        Give each SliceMessage its frame too, as `raw`.
    key : str or path, optional
        A client's file from `octstream keys`.
    token : str, optional
        The text of the daemon's `--token-file`. A daemon that has a token and no keys sends nothing missed without it.

    Examples
    --------
    >>> with Subscriber("tcp://127.0.0.1:5556", raw=True) as subscriber:  # doctest: +SKIP
    ...     for message in subscriber:
    ...         if isinstance(message, SliceMessage):
    ...             print(message.uid, message.index, message.raw.shape, message.boundaries.shape)
    """

    def __init__(
        self,
        url: str | None = messages.PUBLISH_URL,
        *,
        topics: Collection[str] = ("slice", "volume"),
        store: str | os.PathLike[str] | None = None,
        history: bool = False,
        raw: bool = False,
        key: KeyPath | None = None,
        token: str | None = None,
    ) -> None:
        self._topics = {topics} if isinstance(topics, str) else set(topics)
        for topic in self._topics:
            check_choice("a topic", topic, TOPICS)
        self._fills = bool(self._topics & {"slice", "volume"})
        if raw and "slice" not in self._topics:
            raise InputError('raw frames come with the slices, so "slice" must be among the topics')
        if (history or url is None) and not self._fills:
            raise InputError('a history is made of slices and volumes, so "slice" or "volume" must be among the topics')
        if url is None and (store is None or key or token):
            raise InputError("without a daemon's url, give a store to replay, and neither a key nor a token")
        self._store = None if store is None else Path(store)
        if self._store and not self._store.is_dir():
            raise InputError(f"the store folder {self._store} does not exist")
        self._url, self._key, self._token, self._raw = url, key, token and token.strip(), raw
        self._history: FolderHistory | RemoteHistory | None = FolderHistory(self._store) if self._store else None
        # The byte of the journal of finished volumes up to which all has been yielded.
        self._cursor = journal_size(self._store) if self._store else None
        self._store_id = ""
        self._seen: dict[str | None, dict[int, bytes]] = {}  # by store, the fingerprints of what has been yielded
        self._replayed: set[str] = set()
        self._awaits_history = history and not self._store
        self._steps: Steps = self._replay() if self._store and (history or url is None) else iter(())

        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.SUB)
        weakref.finalize(self, self._socket.close, 0)  # for one that is never closed: pyzmq would wait for ever
        self._socket.rcvhwm = 32  # the store is the buffer
        try:
            secure_client(self._socket, key)
            for topic in {"status", "volume", *self._topics}:
                self._socket.subscribe(RAW_TOPIC if raw and topic == "slice" else topic)
            if url is not None:
                attach(self._socket, url, bind=False)
        except BaseException:
            self.close()
            raise

    def receive(self, timeout: float | None = None) -> Published | None:
        """The next message. None after `timeout` seconds without one, and at the end of a replay with no daemon."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            for message in self._steps:
                if message is not None or time.monotonic() > deadline:
                    return message
            if self._url is None:
                return None
            left = max(deadline - time.monotonic(), 0)
            if self._socket.poll(int(1000 * min(left, 0.5))):  # in short waits, for Ctrl-C on Windows
                parts = receive_parts(self._socket)
                self._steps = self._follow(messages.read_header(parts, limit=None), parts[2:])
            elif left < 0.5:
                return None

    def __iter__(self) -> Iterator[Published]:
        while message := self.receive():
            yield message

    def close(self) -> None:
        self._context.destroy(linger=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self, header: Mapping[str, Any], parts: list[Any]) -> Steps:
        """Each header says how long the journal was when it was sent: a volume's own entry is the next one."""
        is_volume = header["type"] == "volume"
        if self._fills:
            if header["store_id"] != self._store_id:
                self._find_history(header)
            if self._awaits_history:
                self._awaits_history = False
                yield from self._replay()
            if self._cursor is None:
                self._cursor = header["journal"]
            yield from self._catch_up(header["journal"] + is_volume)
        if header["type"] in self._topics and not (is_volume and self._history):
            message = decode(header, parts)
            if self._history and isinstance(message, SliceMessage) and message.record:
                if message.uid in self._replayed:
                    return
                self._seen.setdefault(message.uid, {})[message.index] = fingerprint(
                    message.enhanced, message.boundaries
                )
                if len(self._seen) > MAX_UNFINISHED:
                    del self._seen[next(iter(self._seen))]
            yield message

    def _find_history(self, header: Mapping[str, Any]) -> None:
        folder, is_near = self._store or Path(header["store"]), False
        with suppress(OSError):
            is_near = store_id(folder) == header["store_id"]
        if self._store_id or not is_near:  # the journal so far was another folder's
            self._cursor = None
        self._store_id = header["store_id"]
        if self._history:
            self._history.close()
        if is_near:
            self._history = FolderHistory(folder)
        elif header.get("answers") and self._url:
            self._history = RemoteHistory(self._context, self._url, self._key, self._token)
            if self._store:
                warnings.warn(f"{folder} is not the daemon's store folder, so it is asked instead", stacklevel=4)
        else:
            self._give_up(f"{folder} is not the daemon's store folder, and the daemon answers no requests")

    def _give_up(self, cause: str) -> None:
        self._history = None
        warnings.warn(f"missed slices cannot be filled in: {cause}", stacklevel=5)

    def _ask(self, ask: str, **request: Any) -> Generator[None, None, Answer]:
        """A request that fails is warned of, and gets an empty answer."""
        if self._history is None:
            return {}, ()
        while (answer := self._history.ask({"ask": ask, **request})) is None:
            yield None
        if not (error := answer[0].get("error")):
            return answer
        if "path" in request and not answer[0].get("refused"):
            warnings.warn(f"missed slices of {request['path']} cannot be filled in: {error}", stacklevel=5)
        else:
            self._give_up(error)
        return {}, ()

    def _replay(self) -> Steps:
        listed, _ = yield from self._ask("stores")
        self._cursor = listed.get("next")
        for entry in listed.get("entries", ()):
            self._replayed.add(entry["uid"])
            yield from self._volume(entry)

    def _catch_up(self, stop: int) -> Steps:
        while self._cursor is not None and self._cursor < stop:
            page, _ = yield from self._ask("journal", start=self._cursor)
            if not page.get("entries"):
                return
            for entry, self._cursor in page["entries"]:
                if entry["uid"] not in self._replayed:
                    yield from self._volume(entry)
                if self._cursor >= stop:
                    return

    def _volume(self, entry: Mapping[str, Any]) -> Steps:
        """Those of its slices that were missed or have changed, and then its own message."""
        seen, which, start = self._seen.pop(entry["uid"], {}), {"path": entry["path"], "uid": entry["uid"]}, 0
        while "slice" in self._topics:
            page, _ = yield from self._ask("slices", **which, start=start, fingerprints=bool(seen))
            if not page.get("slices"):
                break
            for index, mark in page["slices"]:
                if mark is None or seen.get(index) != mark:
                    header, parts = yield from self._ask("slice", **which, index=index, raw=self._raw)
                    if header:
                        yield SliceMessage.decode(header, parts)
                start = index + 1
        if "volume" in self._topics:
            yield decode({**entry, "type": "volume"})
