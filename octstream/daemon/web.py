"""The daemon over HTTP: its health, status and metrics, beside the viewer's routes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST

from octstream.daemon.metrics import Metrics
from octstream.daemon.schedule import Scheduler
from octstream.store.folder import BOOKS
from octstream.viewer.live import Aim, Shot, Unfinished
from octstream.viewer.server import WebServer


@dataclass(frozen=True)
class Monitor:
    """The daemon as the viewer and a monitoring system see it. It is the viewer's `Live`."""

    source: str
    scheduler: Scheduler
    metrics: Metrics
    is_ready: Callable[[], bool]
    problem: Callable[[], str | None]
    status: Callable[[], Mapping[str, Any]]
    newest: Callable[[], Shot | Aim | None]

    def unfinished(self) -> dict[str, Unfinished]:
        return {volume.name: Unfinished(volume.store, volume.last_frame) for volume in self.scheduler.volumes()}

    def serve(self, server: WebServer, folder: Path) -> None:
        """Until `server.stop`. The web's libraries are loaded here, in the server's thread, while frames are stored."""
        from starlette.requests import Request
        from starlette.responses import JSONResponse, Response
        from starlette.routing import Route

        from octstream.viewer.guard import text
        from octstream.viewer.routes import viewer_routes

        async def health(_: Request) -> Response:  # in no thread, so that slow downloads cannot hold it up
            problem = self.problem()
            return text(problem, 503) if problem else text("ok")

        own = [
            Route("/healthz", health),
            Route("/metrics", lambda _: Response(self.metrics.text(), media_type=CONTENT_TYPE_LATEST)),
            Route("/api/status", lambda _: JSONResponse(self.status())),
        ]
        server.serve([*own, *viewer_routes(folder, self, folder / BOOKS / "downloads")])
