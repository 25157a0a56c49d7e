"""The daemon's threads. One that limps on without any of them is worse than one that is restarted."""

import threading
from collections.abc import Callable
from typing import Self

from octstream.daemon.logs import log


class Threads:
    """Within a `with` block, notices the death of any thread in the process, a library's own included."""

    def __init__(self, stopping: Callable[[], bool]) -> None:
        self._stopping = stopping
        self.dead: str | None = None  # the name of the first

    def __enter__(self) -> Self:
        self._hook, threading.excepthook = threading.excepthook, self._died
        return self

    def __exit__(self, *_: object) -> None:
        threading.excepthook = self._hook

    def start(self, name: str, work: Callable[[], object], *, lasting: bool = True) -> threading.Thread:
        """A `lasting` thread must not return before the daemon stops."""

        def run() -> None:
            work()
            if lasting and not self._stopping():
                raise RuntimeError("it ended while the daemon was serving")

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        return thread

    def _died(self, death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown"
        self.dead = self.dead or name
        log.error("a thread failed", thread=name, exc_info=death.exc_value)
