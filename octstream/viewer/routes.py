"""What the page may ask, of a daemon or of `octstream view`."""

import json
import math
import re
import threading
import time
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from octstream.measure import display, maps
from octstream.measure.slabs import SPANS
from octstream.model.errors import InputError
from octstream.model.scan import BOUNDARIES, Acquisition, check_choice
from octstream.model.verdicts import CONFIDENT, REASONS, VERDICTS
from octstream.store.reader import StoredVolume
from octstream.viewer import rows, views
from octstream.viewer.downloads import DOWNLOADS, Downloads
from octstream.viewer.guard import NotThereError
from octstream.viewer.library import Library
from octstream.viewer.live import Aim, Live, Shot

# StaticFiles would take these from Windows' registry, where .js is often wrong.
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
VOLUME = "/api/volumes/{path:path}"

LAYERS = {"retina": "Retina", "gcc": "GCC"}
LAYERS |= {layer: layer.upper().replace("_", "+") for layer in SPANS if layer not in LAYERS}
SLABS = {"is_os:bruch": "Outer retina", rows.WHOLE: "Whole depth", **LAYERS}  # vessels cast their shadows on the first
BOUNDARY_NAMES = {name: name.upper().replace("_", "/") for name in BOUNDARIES} | {"bruch": "Bruch"}


def viewer_routes(folder: Path, live: Live | None = None, scratch: Path | None = None) -> list[Route]:
    """The viewer over the stores in `folder`. Downloads are prepared in `scratch`, or else in a temporary folder."""
    viewer = _Viewer(Library(folder, live), Downloads(scratch))
    return [
        Route("/", _static),
        Route("/static/{name}", _static),
        Route("/api/viewer", viewer.setup),
        Route("/api/view", viewer.view),
        Route("/api/aim", viewer.aim),
        Route("/api/volumes", viewer.volumes),
        Route("/api/unreadable", viewer.unreadable),
        Route(VOLUME + "/slices/{index:int}", viewer.slice),
        Route(VOLUME + "/rows", viewer.rows),
        Route(VOLUME + "/measurements", viewer.measurements),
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


def _arrays(fields: views.Fields, planes: views.Planes) -> Response:
    return Response(views.packed(fields, planes), media_type="application/octet-stream")


def _numbers(request: Request, name: str, count: int | None = None) -> list[int]:
    parts = request.query_params.get(name, "").split(",")
    if not all(re.fullmatch(r"[0-9]{1,6}", part) for part in parts) or len(parts) != (count or len(parts)):
        raise InputError(f"{name} must be {'a whole number' if count == 1 else 'whole numbers between commas'}")
    return list(map(int, parts))


def _silent(since: float) -> int:
    return int(time.monotonic() - since)


class _Viewer:
    def __init__(self, library: Library, downloads: Downloads) -> None:
        self._library, self._live, self._downloads = library, library.live, downloads
        # A guess at a frame's scale runs kernels, and no picture should wait for those to load.
        if self._live:
            self._can_guess = self._live.is_ready
        else:
            loader = threading.Thread(target=views.looks_linear, args=[np.indices((64, 64)).prod(0)], daemon=True)
            loader.start()
            self._can_guess = lambda: not loader.is_alive()

    def setup(self, _: Request) -> Response:
        """What stays the same while the server runs."""
        return _json(
            {
                "source": self._live and self._live.source,
                "folder": self._library.folder.name,
                "boundaries": BOUNDARY_NAMES,
                "layers": LAYERS,
                "slabs": SLABS,
                "verdicts": VERDICTS,
                "reasons": REASONS,
                "doubtful": CONFIDENT,
                "colours": maps.COLOURS.tolist(),
                "map_columns": rows.MAP_COLUMNS,
                "map_percentiles": display.MAP,
                "downloads": {name: download.label for name, download in DOWNLOADS.items()},
            }
        )

    def volumes(self, _: Request) -> Response:
        return _json(self._library.volumes())

    def unreadable(self, _: Request) -> Response:
        return _json(self._library.unreadable)

    def view(self, request: Request) -> Response:
        """The status, the latest scan or the aiming stream, and the volume that is asked for or else the latest."""
        answer: dict[str, Any] = dict.fromkeys(("status", "latest", "aim", "volume"))
        if self._live:
            answer["status"], newest = self._live.status(), self._live.newest()
            if isinstance(newest, Aim):
                answer["aim"] = views.describe_aim(newest) | {"stamp": newest.time, "silent": _silent(newest.time)}
            elif newest:
                answer["latest"] = self._latest(newest)
        if (wanted := request.query_params or answer["latest"]) and "path" in wanted:
            try:
                store = self._library.open(wanted["path"], wanted.get("uid"))
                answer["volume"] = views.describe(store) | self._progress(store)
                answer["masks"] = views.masks_stamp(store)
            except (NotThereError, InputError) as error:
                answer["fault"] = str(error)
        return _json(answer)

    def _latest(self, shot: Shot) -> dict[str, Any]:
        """A frame is missing once a later one has come, or the scan has ended."""
        store, attributes = shot.store, shot.store.attributes
        held, reached = len(store.held()), max(store.extent, attributes["sealed"] and (attributes["count"] or 0))
        return self._progress(store) | {
            "uid": store.uid,
            "index": shot.index if attributes["state"] == "open" else None,
            "stamp": f"{shot.time} {shot.enhanced}",
            "held": held,
            "missing": max(reached - held, 0),
        }

    def _progress(self, store: StoredVolume) -> dict[str, Any]:
        """`silent` is the whole seconds since the last frame, while more are awaited."""
        path = self._library.path_of(store)
        volume = self._live.unfinished().get(path) if self._live else None
        silent = _silent(volume.last_frame) if volume and not store.attributes["sealed"] else None
        return {"path": path, "in_hand": volume is not None, "silent": silent}

    def slice(self, request: Request) -> Response:
        store = self._open(request, index := request.path_params["index"])
        fields, planes = views.stored_slice(store, index)
        self._open(request)  # a store that went meanwhile is not damaged
        return self._fitted(request, fields, planes, store.acquisition)

    def aim(self, request: Request) -> Response:
        if not isinstance(aim := self._live and self._live.newest(), Aim):
            raise NotThereError("Nothing is being aimed.")
        return self._fitted(request, *views.aimed_slice(aim), aim.acquisition)

    def _fitted(self, request: Request, fields: views.Fields, planes: views.Planes, declared: Acquisition) -> Response:
        """With a display window that suits the slice, if one is asked for."""
        if "fit" in request.query_params and (frame := planes.get("raw", planes.get("enhanced"))) is not None:
            fields["window"] = views.window(frame, declared, guess_scale=self._can_guess())
        return _arrays(fields, planes)

    def rows(self, request: Request) -> Response:
        indices, query = _numbers(request, "slices"), request.query_params
        store = self._open(request, max(indices))
        check_choice("map", kind := query.get("map"), ("enface", "thickness", "section"))
        picture: rows.Picture
        if kind == "enface":
            picture = rows.EnFace(store, query.get("slab", rows.WHOLE))
        elif kind == "thickness":
            picture = rows.Thickness(store, query.get("layer", "retina"))
        else:
            picture = rows.Section(store, *_numbers(request, "ascan", 1))
        return _arrays(*rows.rows(store, picture, indices))

    def measurements(self, request: Request) -> Response:
        """As `octstream.measure` gives them, with null for NaN."""
        from octstream.files.measuring import measure

        fovea = _numbers(request, "fovea", 2) if "fovea" in request.query_params else None
        store = self._open(request)
        values = measure(store, fovea=fovea) | {"scan": self._library.path_of(store)}
        return _json(
            {key: None if isinstance(each, float) and math.isnan(each) else each for key, each in values.items()}
        )

    def download(self, request: Request) -> Response:
        store = self._open(request)
        return self._downloads.answer(store, self._library.path_of(store), request.path_params["name"])

    def _open(self, request: Request, index: int = -1) -> StoredVolume:
        store = self._library.open(request.path_params["path"], request.query_params.get("uid"))
        if index >= len(store):
            raise NotThereError(f"This volume has no slice {index}.")
        return store
