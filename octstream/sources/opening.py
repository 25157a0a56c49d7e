"""Where frames come from: one kind of source for each scheme of `--source`."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import zmq

from octstream.model.errors import InputError
from octstream.sources.listener import Listener
from octstream.wire.keys import AllowList
from octstream.wire.messages import End, Frame, Refusal


class Source(Protocol):
    def messages(self, stop: threading.Event) -> Iterator[Frame | End | Refusal]:
        """Yield until soon after `stop` is set, reconnecting as needed. Runs on a thread of its own.

        Each frame must pass `scan.check_frame`. A yield blocks only while the daemon's inbox is full.
        """

    def close(self) -> None:
        """Called once, after all that was yielded has been stored."""


def open_source(
    url: str, context: zmq.Context, store: Path, *, pull: bool = False, allow: AllowList | None = None
) -> Source:
    """Raises InputError on a URL that cannot be used."""
    scheme = url.partition("://")[0].lower()
    if scheme == "octproz":
        from octstream.sources.octproz import OCTproZ

        return OCTproZ(url)
    if scheme == "watch":
        from octstream.sources.watch import WatchedFolder

        return WatchedFolder(url, store)
    if scheme not in ("tcp", "ipc"):
        raise InputError(
            f"{url!r} is not a source such as tcp://HOST:PORT, octproz://HOST:PORT?count=N or watch://FOLDER"
        )
    return Listener(context, url, pull=pull, allow=allow)
