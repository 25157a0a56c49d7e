"""Logs on standard error: readable on a terminal, JSON otherwise."""

import sys
import threading
import time
from contextlib import suppress
from typing import Any

import structlog

log = structlog.get_logger()

BURST = 30  # lines of one kind; after those, one a second


class _Lines:
    """A log that cannot be written, as on a full disk, must not stop the daemon."""

    def msg(self, line: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    debug = info = warning = error = msg


class _Throttle:
    """Keeps a flood of warnings from filling the disk, and says how many lines it held back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kinds: dict[str, tuple[float, float, int]] = {}  # lines allowed, as of when, lines held back

    def __call__(self, _: object, level: str, entry: Any) -> Any:
        if level == "info":
            return entry
        with self._lock:
            now = time.monotonic()
            allowed, then, held = self._kinds.get(entry["event"], (BURST, now, 0))
            allowed = min(allowed + now - then, BURST)
            self._kinds[entry["event"]] = (allowed, now, held + 1) if allowed < 1 else (allowed - 1, now, 0)
        if allowed < 1:
            raise structlog.DropEvent
        return entry | {"suppressed": held} if held else entry


def configure() -> None:
    terminal = sys.stderr.isatty()
    console = structlog.dev.ConsoleRenderer(
        colors=sys.platform != "win32",
        repr_native_str=True,  # a volume's name may hold control characters
        exception_formatter=structlog.dev.plain_traceback,  # the other formatters show variables, and so `meta`
        sort_keys=False,
    )
    structlog.configure(
        processors=[
            _Throttle(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
            structlog.processors.format_exc_info,
            console if terminal else structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: _Lines(),
    )
