"""Name the stages of the work, so that a caller who wants their times can have them. There is no clock here."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

_UNWATCHED = nullcontext()
watcher: Callable[[str], AbstractContextManager[object]] | None = None


def stage(name: str) -> AbstractContextManager[object]:
    return watcher(name) if watcher else _UNWATCHED
