"""Finished volumes, for a subscriber that missed them: from the store folder, or from the daemon if that is far away.

Both answer the same requests. A request to the daemon is a subscription to a topic that spells it out, so it needs no
other port, and is guarded by the same keys.
"""

import hmac
import secrets
import weakref
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zmq

from octstream.model.errors import InputError
from octstream.store.catalogue import Catalogue
from octstream.store.chunks import DamagedError, checksum
from octstream.store.folder import journal_size, read_journal
from octstream.store.layout import ENHANCED
from octstream.store.reader import StoredVolume
from octstream.wire import messages
from octstream.wire.keys import KeyPath, attach, secure_client
from octstream.wire.published import SliceMessage

Answer = tuple[Mapping[str, Any], Sequence[Any]]  # a header, which has `error` if it failed, and the parts after it

REQUEST = b"?"  # opens a request's topic
PAGE = 64  # entries or fingerprints in an answer


def fingerprint(enhanced: np.ndarray, boundaries: np.ndarray) -> bytes:
    """Tells a slice from an earlier form of itself."""
    return b"".join(checksum(plane.view(np.uint8)) for plane in (enhanced, boundaries))


def _proof(request: bytes, token: str | None) -> bytes:
    return hmac.digest((token or "").encode(), request, "sha256")


def read_request(topic: bytes, token: str | None) -> dict[str, Any]:
    """What a topic asks for. Raises PermissionError if a `token` is needed, and it does not prove that it has it."""
    proof, request = topic[1:33], topic[33:]
    if token and not hmac.compare_digest(proof, _proof(request, token)):
        raise PermissionError("the daemon wants its token: give Subscriber the text of its --token-file as `token`")
    return msgpack.unpackb(request)


def is_request(topic: bytes) -> bool:
    """No whole request is the beginning of another, so nobody can subscribe to the answers of others."""
    try:
        return topic.startswith(REQUEST) and isinstance(msgpack.unpackb(topic[33:]), dict)
    except (ValueError, TypeError, msgpack.UnpackException):
        return False


class FolderHistory:
    def __init__(self, folder: Path) -> None:
        self._catalogue = Catalogue(folder)
        self._last: StoredVolume | None = None

    def ask(self, request: Mapping[str, Any]) -> Answer:
        try:
            match request:
                case {"ask": "stores"}:
                    journal = journal_size(self._catalogue.folder)
                    finished = [entry for entry in self._catalogue.volumes() if entry["state"] != "open"]
                    return {"entries": finished[::-1], "next": journal}, ()
                case {"ask": "journal", "start": int(start)}:
                    return {"entries": list(islice(read_journal(self._catalogue.folder, start), PAGE))}, ()
                case {"ask": "slices", "path": str(path), "uid": str(uid), "start": int(start)}:
                    return self._slices(self._store(path, uid), start, bool(request.get("fingerprints"))), ()
                case {"ask": "slice", "path": str(path), "uid": str(uid), "index": int(index)}:
                    store = self._store(path, uid)
                    raw = store.plane("raw/0", index) if request.get("raw") else None
                    return SliceMessage.stored(store, path, index, store.slice(index), raw).encode()
        except (InputError, OSError) as error:
            return {"error": str(error)}, ()
        return {"error": "there is no such request"}, ()

    def close(self) -> None:
        pass

    def _store(self, path: str, uid: str) -> StoredVolume:
        try:
            self._catalogue.version(path)
        except LookupError:
            raise InputError("its store has been moved or deleted") from None
        if self._last is None or (self._last.path, self._last.uid) != (self._catalogue.folder / path, uid):
            store = StoredVolume(self._catalogue.folder / path)
            if store.uid != uid or store.attributes["state"] == "open":
                raise InputError("its store has been moved or deleted, and another is in its place")
            self._last = store
        return self._last

    @staticmethod
    def _slices(store: StoredVolume, start: int, fingerprints: bool) -> dict[str, Any]:
        def mark(index: int) -> bytes | None:
            try:
                return fingerprint(store.plane("0", index), store.plane("boundaries", index)) if fingerprints else None
            except DamagedError:  # whoever asks for the slice will be told
                return None

        indices = np.flatnonzero(store.state == ENHANCED)
        return {"slices": [(index, mark(index)) for index in indices[indices >= start][:PAGE].tolist()]}


class RemoteHistory:
    def __init__(self, context: zmq.Context, url: str, key: KeyPath | None, token: str | None) -> None:
        self._socket, self._token = context.socket(zmq.SUB), token
        weakref.finalize(self, self._socket.close, 0)
        secure_client(self._socket, key)
        attach(self._socket, url, bind=False)
        self._topic: bytes | None = None

    def ask(self, request: Mapping[str, Any]) -> Answer | None:
        """None means: ask the same again. After a lost connection, ZeroMQ repeats the subscription by itself."""
        if self._topic is None:
            packed = msgpack.packb({**request, "nonce": secrets.token_bytes(16)})
            self._topic = REQUEST + _proof(packed, self._token) + packed
            self._socket.subscribe(self._topic)
        if not self._socket.poll(50):
            return None
        parts = self._socket.recv_multipart(copy=False)
        self._socket.unsubscribe(self._topic)
        self._topic = None
        return messages.read_header(parts, limit=None), parts[2:]

    def close(self) -> None:
        self._socket.close(0)
