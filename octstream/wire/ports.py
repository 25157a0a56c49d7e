"""Loopback addresses for a demo or a benchmark, which must never take or get in the way of a real daemon's."""

import socket
from contextlib import suppress


def free_address(preferred: str = "127.0.0.1:0") -> str:
    host, _, port = preferred.removeprefix("tcp://").partition(":")
    with suppress(OSError), socket.create_server((host, int(port))) as probe:
        return f"{host}:{probe.getsockname()[1]}"
    return free_address() if int(port) else preferred
