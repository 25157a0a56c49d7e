"""The HTTP server: a table of GET routes, behind a check of the Host header and of the token."""

import hmac
import json
import os
import re
import socket
import socketserver
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from http.cookies import CookieError, SimpleCookie
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import structlog

from octstream.model.errors import InputError
from octstream.wire.keys import is_loopback

log = structlog.get_logger()

COOKIE = "octstream_token"
OPEN_PATHS = ("/healthz",)  # says nothing of any scan


@dataclass(frozen=True)
class Request:
    parts: Mapping[str, str]  # the route's named groups, percent-decoded
    query: Mapping[str, str]


@dataclass(frozen=True)
class Response:
    body: bytes | Iterable[bytes]  # an iterable is streamed
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def text(cls, text: str, status: int = 200) -> Self:
        return cls(f"{text}\n".encode(errors="replace"), status=status)

    @classmethod
    def json(cls, value: Any) -> Self:
        return cls(json.dumps(value).encode(), "application/json")


Route = Callable[[Request], Response]  # InputError becomes 400, and LookupError 404


def read_token(path: Path) -> str:
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise InputError(
            f"{path} must hold a token of 16 or more letters, digits, - and _: see `octstream keys --help`"
        )
    return token


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = os.name == "posix"  # on Windows it would let a second daemon share the port

    def __init__(self, address: str, token: str | None, hosts: Collection[str]) -> None:
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f"http must be HOST:PORT, such as 127.0.0.1:8750, not {address!r}")
        if not is_loopback(host) and token is None:
            raise InputError(f"http on {address} reaches beyond this machine, which takes --token-file")
        self.token, self.routes = token, list[tuple[re.Pattern[str], Route]]()
        self.hosts = {name.lower() for name in (*hosts, host, *(() if is_loopback(host) else [socket.gethostname()]))}
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, int(port)), _Handler)
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from None
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.server_address[1]}/"

    def route(self, pattern: str, answer: Route) -> None:
        """Serve the paths that match `pattern` in full, before percent-decoding."""
        self.routes.append((re.compile(pattern), answer))

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no fault of the daemon's."""


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    protocol_version = "HTTP/1.1"
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            response = self._answer()
        except InputError as error:
            response = Response.text(str(error), 400)
        except LookupError:
            response = Response.text("not found", 404)
        except Exception:
            log.exception("an HTTP request failed")
            response = Response.text("the request failed: see the daemon's log", 500)
        self._send(response)

    do_HEAD = do_GET

    def _answer(self) -> Response:
        try:
            url, host = urlsplit(self.path), urlsplit(f"//{self.headers.get('Host', '')}").hostname or ""
        except ValueError:
            raise InputError("the path or the Host header is malformed") from None
        # A page elsewhere can point its own name at this machine, and only the Host header shows it.
        if not (is_loopback(host) or host in self.server.hosts or host == self.connection.getsockname()[0]):
            return Response.text("this Host is not allowed: see --allow-host", 403)
        query = dict(parse_qsl(url.query))
        if self.server.token and url.path not in OPEN_PATHS:
            if url.path == "/" and self._is_token(query.get("token")):
                cookie = f"{COOKIE}={self.server.token}; Path=/; HttpOnly; SameSite=Strict"
                return Response(b"", status=303, headers={"Location": "/", "Set-Cookie": cookie})
            if not self._is_token(self._credential()):
                hint = b"send `Authorization: Bearer TOKEN`, or in a browser open /?token=TOKEN\n"
                return Response(hint, status=401, headers={"WWW-Authenticate": "Bearer"})
        for pattern, answer in self.server.routes:
            if match := pattern.fullmatch(url.path):
                return answer(Request({name: unquote(part or "") for name, part in match.groupdict().items()}, query))
        raise LookupError

    def _credential(self) -> str | None:
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return token.strip()
        try:
            return SimpleCookie(self.headers.get("Cookie", ""))[COOKIE].value
        except (CookieError, KeyError):
            return None

    def _is_token(self, offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(), str(self.server.token).encode())

    def _send(self, response: Response) -> None:
        body = response.body
        headers = {"Content-Type": response.content_type, "Cache-Control": "no-store"}
        headers |= {"X-Content-Type-Options": "nosniff", "Cross-Origin-Resource-Policy": "same-origin"}
        headers |= {"Content-Length": str(len(body))} if isinstance(body, bytes) else {"Connection": "close"}
        self.send_response(response.status)
        for name, value in (headers | dict(response.headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.writelines([body] if isinstance(body, bytes) else body)

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line may hold the token."""
