"""A finished volume as a file for the browser to save. `meta` may hold patient details, and is in none of them."""

import io
import json
import math
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from octstream.files.export import export
from octstream.model.errors import InputError
from octstream.store.chunks import read_node
from octstream.store.disk import FOLDER_MODE
from octstream.store.folder import SUFFIX, safe_stem
from octstream.store.reader import StoredVolume
from octstream.viewer.guard import NotThereError

log = structlog.get_logger()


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
    """An export is written to a private folder in `scratch`, and is deleted once it is sent."""

    def __init__(self, scratch: Path | None) -> None:
        self._scratch = scratch
        self._one_at_a_time = threading.Lock()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed daemon left

    def answer(self, store: StoredVolume, name: str) -> Response:
        if (download := DOWNLOADS.get(name)) is None:
            raise NotThereError(f"the downloads are {', '.join(DOWNLOADS)}")
        if store.attributes["state"] == "open":
            raise InputError("this volume is not finished: download it once it is")
        stem = "~".join(map(safe_stem, store.path.name.removesuffix(SUFFIX).split("~")))  # plain, so safe in a header
        headers = {"Content-Disposition": f'attachment; filename="{stem}{"-" if download.what else "."}{name}"'}
        if download.what is None:
            return StreamingResponse(_zipped(store), headers=headers, media_type=download.content_type)
        if self._scratch:
            self._scratch.mkdir(FOLDER_MODE, exist_ok=True)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="octstream-", dir=self._scratch)))
            with self._one_at_a_time:
                _check_room(store, folder / name)
                export(store.path, folder / name, download.what)
            answer = _SentOnce(folder / name, headers=headers, media_type=download.content_type)
            answer.clean_up = stack.pop_all()
        return answer


class _SentOnce(FileResponse):
    """Cleans up however the answer ends, which a background task would not."""

    chunk_size = 2**20
    clean_up: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.clean_up:
            await super().__call__(scope, receive, send)


def _check_room(store: StoredVolume, file: Path) -> None:
    """A download must not take the space that the next scan needs."""
    depth, width = store.frame_shape
    ascan_bytes = {".tif": depth * store.dtype.itemsize, ".csv": 80, ".png": 3}[file.suffix]
    size = math.prod((len(store), width, store.acquisition.upsample, ascan_bytes))
    if 2 * size > shutil.disk_usage(file.parent).free:
        cause = "the disk has too little space to prepare this file: download the whole store instead"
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
