"""What the page may ask, of a daemon or of `octstream view`."""

import json
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from octstream.measure import maps
from octstream.model.errors import InputError
from octstream.store.reader import StoredVolume
from octstream.viewer import views
from octstream.viewer.downloads import DOWNLOADS, Downloads
from octstream.viewer.guard import NotThereError
from octstream.viewer.library import Library
from octstream.viewer.live import Live, Shot

# StaticFiles would take these from Windows' registry, where .js is often wrong.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
VOLUME = "/api/volumes/{path:path}"


def viewer_routes(folder: Path, live: Live | None = None, scratch: Path | None = None) -> list[Route]:
    """The viewer over the stores in `folder`. Downloads are prepared in `scratch`, or else in a temporary folder."""
    viewer = _Viewer(Library(folder, live), Downloads(scratch))
    return [
        Route("/", _static),
        Route("/static/{name}", _static),
        Route("/api/viewer", viewer.setup),
        Route("/api/view", viewer.view),
        Route("/api/volumes", viewer.volumes),
        Route(VOLUME + "/slices/{index:int}", viewer.slice),
        Route(VOLUME + "/rows", viewer.rows),
        Route(VOLUME + "/download/{name}", viewer.download),
    ]


def _static(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    for file in (files(__package__) / "static").iterdir():
        if file.name == name:
            return Response(file.read_bytes(), media_type=TYPES[PurePath(name).suffix])
    raise NotThereError("not found")


def _json(value: Any) -> Response:
    """In ASCII, which also carries a file name that is not valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")


class _Viewer:
    def __init__(self, library: Library, downloads: Downloads) -> None:
        self._library, self._live, self._downloads = library, library.live, downloads

    def setup(self, _: Request) -> Response:
        """What stays the same while the server runs."""
        downloads = {name: download.label for name, download in DOWNLOADS.items()}
        source = self._live and self._live.source
        facts = {"source": source, "spans": list(maps.SPANS), "colours": maps.COLOURS.tolist()}
        return _json(facts | {"downloads": downloads})

    def volumes(self, _: Request) -> Response:
        return _json(self._library.volumes())

    def view(self, request: Request) -> Response:
        """The status, the newest slice, and the volume at `path` or else that of the newest slice."""
        answer: dict[str, Any] = {"status": self._live and self._live.status(), "newest": None, "volume": None}
        path = request.query_params.get("path")
        if isinstance(shot := self._live and self._live.newest(), Shot):
            answer["newest"] = {
                "path": shot.store.path.name,
                "index": shot.index,
                "stamp": f"{shot.time} {shot.enhanced}",
            }
            path = path or shot.store.path.name
        if path:
            try:
                answer["volume"] = views.describe(self._library.open(path)) | {"path": path}
            except (NotThereError, InputError) as error:
                answer["fault"] = str(error)
        return _json(answer)

    def slice(self, request: Request) -> Response:
        store, index = self._open(request, request.path_params["index"]), request.path_params["index"]
        # Until the kernels are loaded, a guess at the scale would wait for them.
        guess_scale = self._live is None or self._live.is_ready()
        return views.bscan(store, index, fit="fit" in request.query_params, guess_scale=guess_scale)

    def rows(self, request: Request) -> Response:
        wanted = request.query_params.get("slices", "").split(",")
        if not all(text.isdecimal() and len(text) < 7 for text in wanted):
            raise InputError("slices must be whole numbers between commas")
        indices = list(map(int, wanted))
        return views.map_rows(self._open(request, max(indices)), indices)

    def download(self, request: Request) -> Response:
        return self._downloads.answer(self._open(request), request.path_params["name"])

    def _open(self, request: Request, index: int = -1) -> StoredVolume:
        store = self._library.open(request.path_params["path"])
        if index >= len(store):
            raise NotThereError(f"This volume has no slice {index}.")
        return store
