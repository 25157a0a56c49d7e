"""What the page may ask of the daemon."""

from importlib.resources import files
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from octstream.measure import maps
from octstream.model.errors import InputError
from octstream.store.folder import is_store_name
from octstream.store.reader import StoredVolume
from octstream.store.writer import VolumeWriter
from octstream.viewer import views
from octstream.viewer.downloads import DOWNLOADS, Downloads
from octstream.viewer.web import Request, Response

if TYPE_CHECKING:
    from octstream.daemon.service import Service

# Windows takes these from its registry, where .js is often wrong.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
POLICY = {"Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"}
VOLUME = r"/api/volumes/(?P<path>[^/]+)"
KEPT_OPEN = 8


def add_routes(service: "Service") -> None:
    viewer, route = Viewer(service), service.web.route
    route(r"/(?:static/(?P<name>[a-z]+\.(?:css|js|svg)))?", _static)
    route("/api/viewer", viewer.setup)
    route("/api/view", viewer.view)
    route(VOLUME + r"/slices/(?P<index>[0-9]{1,6})", viewer.slice)
    route(VOLUME + "/rows", viewer.rows)
    route(VOLUME + r"/download/(?P<name>[a-z.]+)", viewer.download)


def _static(request: Request) -> Response:
    file = files(__package__) / "static" / (request.parts["name"] or "index.html")
    if not file.is_file():
        raise LookupError(file.name)
    return Response(file.read_bytes(), f"{TYPES[PurePath(file.name).suffix]}; charset=utf-8", headers=POLICY)


class Viewer:
    def __init__(self, service: "Service") -> None:
        self._service, self._downloads = service, Downloads(service.archive.folder)
        self._finished: dict[tuple[str, int], StoredVolume] = {}

    def setup(self, _: Request) -> Response:
        """What stays the same while the daemon runs."""
        downloads = {name: download.label for name, download in DOWNLOADS.items()}
        facts = {"source": self._service.settings.source, "spans": list(maps.SPANS), "colours": maps.COLOURS.tolist()}
        return Response.json(facts | {"downloads": downloads})

    def view(self, request: Request) -> Response:
        """The status, the newest slice, and the volume at `path` or else that of the newest slice."""
        status, shot = self._service.status, self._service.previews.newest()
        answer: dict[str, Any] = {"status": status, "newest": None, "volume": None}
        if shot:
            store = shot.store
            answer["newest"] = {"path": store.path.name, "index": shot.index, "stamp": f"{shot.time} {shot.enhanced}"}
            if isinstance(store, VolumeWriter) and store.attributes["state"] == "open":  # not yet in the count
                answer["status"] = status | {"missing": status["missing"] + max(store.extent - len(store.held()), 0)}
        if path := request.query.get("path") or (shot and shot.store.path.name):
            try:
                answer["volume"] = views.describe(self._open(path))
            except LookupError:
                answer["fault"] = "It is no longer in the store folder."
            except InputError as error:
                answer["fault"] = str(error)
        return Response.json(answer)

    def slice(self, request: Request) -> Response:
        store, index = self._open(request.parts["path"]), int(request.parts["index"])
        # Until the kernels are loaded, a guess at the scale would wait for them.
        return views.bscan(store, index, fit="fit" in request.query, guess_scale=self._service.ready.is_set())

    def rows(self, request: Request) -> Response:
        wanted = request.query.get("slices", "").split(",")
        if not all(text.isdecimal() and len(text) < 7 for text in wanted):
            raise InputError("slices must be whole numbers between commas")
        return views.map_rows(self._open(request.parts["path"]), list(map(int, wanted)))

    def download(self, request: Request) -> Response:
        return self._downloads.answer(self._open(request.parts["path"]), request.parts["name"])

    def _open(self, path: str) -> StoredVolume:
        """Opening a store costs more than reading a slice, so the last few that can no longer change are kept."""
        if not is_store_name(path):
            raise LookupError(path)
        try:
            key = path, (self._service.archive.folder / path / "zarr.json").stat().st_mtime_ns
        except OSError:
            raise LookupError(path) from None
        if (store := self._finished.get(key)) is None:
            store = self._service.stored(path)
            if store.attributes["state"] != "open":
                self._finished = dict([*self._finished.items(), (key, store)][-KEPT_OPEN:])
        return store
