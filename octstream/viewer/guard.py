"""What every request passes: the check of its Host header and its token, and the turning of errors into answers."""

import asyncio
import hashlib
import hmac
from collections.abc import Collection, Sequence
from importlib.resources import files
from urllib.parse import urlsplit

import structlog
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from octstream.model.errors import InputError
from octstream.wire.keys import is_loopback

log = structlog.get_logger()

SILENT_S = 30  # then an idle connection is closed
MOST_CONNECTIONS = 256  # the scans need file descriptors too, and Windows' select takes 512
OPEN_PATHS = ("/healthz", "/static/viewer.css", "/static/icon.svg")  # these say nothing of any scan
HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
}


class Connection(H11Protocol):
    """uvicorn alone would keep any number of connections that never send a request, for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MOST_CONNECTIONS:
            transport.abort()
        else:
            self.loop.call_later(SILENT_S, lambda: None if self.cycle else transport.close())


class NotThereError(LookupError):
    """Answered with 404 and these words."""


def text(words: str, status: int = 200) -> Response:
    return PlainTextResponse(f"{words}\n".encode(errors="replace"), status)


def guarded(routes: Sequence[BaseRoute], token: str | None, hosts: Collection[str]) -> ASGIApp:
    app = Starlette(
        routes=routes,
        exception_handlers={
            InputError: lambda _, error: text(str(error), 400),
            NotThereError: lambda _, error: text(str(error), 404),
            Exception: lambda *_: text("the request failed: see the log of octstream", 500),
        },
    )
    app.router.redirect_slashes = False
    return _Guard(app, token, hosts)


class _Guard:
    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self._app, self._token, self._hosts = app, token, hosts
        # A host's ports share their cookies, so each token has a cookie of its own.
        self._cookie = f"octstream_{hashlib.sha256(str(token).encode()).hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            request = Request(scope)
            answer = self._check_host(request) or self._check_token(request) or self._app
            await answer(scope, receive, send_with_headers)
        except Exception:
            log.exception("an HTTP request failed")
            raise  # the server then drops the connection, so that half an answer cannot pass for a whole one

    def _check_host(self, request: Request) -> Response | None:
        """A page elsewhere can point its own name at this machine, and only the Host header shows it."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        except ValueError:
            return text("the Host header is malformed", 400)
        if is_loopback(host) or host in self._hosts or host == request.scope["server"][0].removeprefix("::ffff:"):
            return None
        advice = "Open it by its IP address or, if that name is yours, start octstream with --allow-host and that name"
        return text(f"This viewer does not answer to the name {host[:100]!r}. {advice}.", 403)

    def _check_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if self._token is None or path in OPEN_PATHS:
            return None
        linked = request.query_params.get("token") if path == "/" else None
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if self._is_token(bearer if scheme.lower() == "bearer" else request.cookies.get(self._cookie)):
            if linked is None:
                return None
        elif not self._is_token(linked):
            return self._refusal(request, is_wrong=linked is not None)
        answer = RedirectResponse("./", 303)  # which takes the token out of the address, and keeps what follows `#`
        # A strict cookie would be held back after a link on another site. No request changes anything here.
        answer.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return answer

    def _is_token(self, offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").strip().encode(errors="replace"), str(self._token).encode())

    @staticmethod
    def _refusal(request: Request, *, is_wrong: bool) -> Response:
        if request.scope["path"] == "/" and "text/html" in request.headers.get("accept", ""):
            page = (files(__package__) / "static/sign-in.html").read_text("utf-8")
            answer: Response = HTMLResponse(page.replace(" hidden>", ">") if is_wrong else page, 401)
        else:
            how = "send `Authorization: Bearer TOKEN`, or in a browser open /?token=TOKEN"
            answer = text(f"{how}. The token is in the file that octstream was given as --token-file", 401)
        answer.headers["WWW-Authenticate"] = "Bearer"
        return answer
