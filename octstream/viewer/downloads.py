"""A finished volume as a file for the browser to save. `meta` may hold patient details, and is in none of them."""

import io
import json
import math
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import structlog

from octstream.files.export import export
from octstream.model.errors import InputError
from octstream.store.chunks import read_node
from octstream.store.disk import FOLDER_MODE
from octstream.store.folder import BOOKS, SUFFIX, safe_stem
from octstream.store.reader import StoredVolume
from octstream.viewer.web import Response

log = structlog.get_logger()

BLOCK = 2**20


class Download(NamedTuple):
    label: str
    what: str | None  # to export; None for the store itself
    content_type: str


DOWNLOADS = {
    "enhanced.ome.tif": Download("Enhanced volume", "enhanced", "image/tiff"),
    "raw.ome.tif": Download("Raw volume", "raw", "image/tiff"),
    "boundaries.csv": Download("Boundaries", "boundaries", "text/csv"),
    "thickness.csv": Download("Layer thickness", "thickness", "text/csv"),
    "enface.png": Download("En face image", "enface", "image/png"),
    "thickness.png": Download("Thickness map", "thickness", "image/png"),
    "ome.zarr.zip": Download("Whole store", None, "application/zip"),
}


class Downloads:
    """An export is written beside the stores, where it is as private as they are, and is deleted once it is sent."""

    def __init__(self, archive: Path) -> None:
        self._scratch = archive / BOOKS / "downloads"
        self._one_at_a_time = threading.Lock()
        shutil.rmtree(self._scratch, ignore_errors=True)  # what a killed daemon left

    def answer(self, store: StoredVolume, name: str) -> Response:
        download = DOWNLOADS[name]
        if store.attributes["state"] == "open":
            raise InputError("this volume is not finished: download it once it is")
        stem = "~".join(map(safe_stem, store.path.name.removesuffix(SUFFIX).split("~")))  # plain, so safe in a header
        headers = {"Content-Disposition": f'attachment; filename="{stem}{"-" if download.what else "."}{name}"'}
        if download.what is None:
            return Response(_zipped(store), download.content_type, headers=headers)
        body = self._exported(store, download.what, name)
        headers["Content-Length"] = str(next(body))  # a generator that has begun cleans up when it is dropped
        return Response(body, download.content_type, headers=headers)

    def _exported(self, store: StoredVolume, what: str, name: str) -> Iterator[Any]:
        """The file's size, and then its blocks."""
        self._scratch.mkdir(FOLDER_MODE, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            with self._one_at_a_time:
                self._check_room(store, name)
                export(store.path, path := Path(folder, name), what)
            yield path.stat().st_size
            with path.open("rb") as file:
                yield from iter(lambda: file.read(BLOCK), b"")

    def _check_room(self, store: StoredVolume, name: str) -> None:
        """A download must not take the space that the next scan needs."""
        depth, width = store.frame_shape
        ascan_bytes = {".tif": depth * store.dtype.itemsize, ".csv": 80, ".png": 3}[Path(name).suffix]
        size = math.prod((len(store), width, store.acquisition.upsample, ascan_bytes))
        if 2 * size > shutil.disk_usage(self._scratch).free:
            cause = "the store's disk has too little space to prepare this file: download the whole store instead"
            log.warning("a download was refused", cause=cause)
            raise InputError(cause)


class _Pipe(io.RawIOBase):
    """Holds what a ZipFile has written until it is taken."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, part: Any) -> int:
        self._parts.append(bytes(part))
        return len(part)

    def take(self) -> bytes:
        taken, self._parts = b"".join(self._parts), []
        return taken


def _zipped(store: StoredVolume) -> Iterator[bytes]:
    pipe, root = _Pipe(), read_node(store.path)
    root["attributes"]["octstream"]["meta"] = {}
    with zipfile.ZipFile(pipe, "w", strict_timestamps=False) as archive:
        archive.writestr("zarr.json", json.dumps(root))
        for path in store.path.rglob("*"):
            if path.parent != store.path and path.is_file() and not path.is_symlink():
                archive.write(path, path.relative_to(store.path))
                yield pipe.take()
    yield pipe.take()
