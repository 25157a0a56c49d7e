"""The HTTP server. It takes its port at once, and loads Starlette and uvicorn only when it starts to serve."""

import re
import socket
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from octstream.model.errors import InputError
from octstream.wire.keys import is_loopback

if TYPE_CHECKING:
    import uvicorn
    from starlette.routing import BaseRoute


def read_token(path: Path) -> str:
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise InputError(
            f"{path} must hold a token of 16 or more letters, digits, - and _: see `octstream keys --help`"
        )
    return token


class WebServer:
    """Listens on `address`, or raises InputError. Clients wait in the socket's queue until `serve` is called."""

    def __init__(self, address: str, token_file: Path | None, hosts: Collection[str]) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f"http must be HOST:PORT, such as 127.0.0.1:8750, not {address!r}")
        if not is_loopback(host) and token_file is None:
            raise InputError(f"http on {address} reaches beyond this machine, which takes --token-file")
        self._token = read_token(token_file) if token_file else None
        self._hosts = {name.lower() for name in (*hosts, host, *(() if is_loopback(host) else [socket.gethostname()]))}
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server(
                (host, int(port)), family=family, dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6()
            )
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from None
        # Connections inherit this. asyncio sets it only on sockets of its own, and without it an answer waits 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}/"
        self._server: uvicorn.Server | None = None
        self._stop_asked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def serve(self, routes: Sequence["BaseRoute"]) -> None:
        """Answer requests until `stop` or, in the main thread, Ctrl-C."""
        import asyncio

        import uvicorn

        from octstream.viewer.guard import SILENT_S, Connection, guarded

        config = uvicorn.Config(
            guarded(routes, self._token, self._hosts),
            http=Connection,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            access_log=False,  # a request's line may hold the token
            log_config=None,
            log_level="critical",  # the guard logs what fails, in the daemon's format
            timeout_keep_alive=SILENT_S,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        if not self._stop_asked:
            # Windows' default loop stops listening for good if a client hangs up while it is being accepted.
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self._server.serve([self._socket]))

    def stop(self) -> None:
        """Ask `serve` to return. Answers that are under way get a second, and are then cut off."""
        self._stop_asked = True
        if self._server:
            self._server.should_exit = True
