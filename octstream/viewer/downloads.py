"""A finished volume as a file for the browser to save. `meta` may hold patient details, and is in none of them."""

import io
import json
import math
import os
import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import structlog
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from octstream.model.errors import InputError
from octstream.store.chunks import read_node
from octstream.store.disk import FOLDER_MODE, PARTIAL
from octstream.store.folder import safe_stem
from octstream.store.reader import StoredVolume
from octstream.viewer.guard import NotThereError

log = structlog.get_logger()

BLOCK = 2**20
PRIVATE = ("frame_meta", "repeats/frame_meta", "time_ns/log")  # what frames' own `meta` is kept in
NAME_BYTES = 200  # file systems take 255, and the download's own name follows


class Download(NamedTuple):
    label: str
    what: str | None  # to export, or "report"; None for the store itself
    content_type: str


DOWNLOADS = {
    "report.html": Download("Printable report", "report", "text/html"),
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

    def answer(self, store: StoredVolume, path: str, name: str) -> Response:
        """One of DOWNLOADS, of the store at `path` in the viewer's folder."""
        if (download := DOWNLOADS.get(name)) is None:
            raise NotThereError(f"the downloads are {', '.join(DOWNLOADS)}")
        if store.attributes["state"] == "open":
            raise InputError("this volume is not finished: download it once it is")
        headers = {"Content-Disposition": _disposition(store.volume, path, f"{'-' if download.what else '.'}{name}")}
        try:
            if download.what is None:
                store.verify()
                return StreamingResponse(_zipped(store), headers=headers, media_type=download.content_type)
            if download.what == "report":
                return Response(_report(store, path), headers=headers, media_type=download.content_type)
            return self._exported(store, download, name, headers)
        except OSError as error:
            raise InputError(f"the file could not be prepared: {error.strerror}") from None

    def _exported(self, store: StoredVolume, download: Download, name: str, headers: dict[str, str]) -> Response:
        from octstream.files.export import export

        if self._scratch:
            self._scratch.mkdir(FOLDER_MODE, exist_ok=True)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="octstream-", dir=self._scratch)))
            with self._one_at_a_time:
                _check_room(store, folder / name)
                export(store.path, folder / name, download.what)
            store.check_place()
            answer = _SentOnce(folder / name, headers=headers, media_type=download.content_type)
            answer.clean_up = stack.pop_all()
        return answer


class _SentOnce(FileResponse):
    """Cleans up however the answer ends, which a background task would not."""

    chunk_size = BLOCK
    clean_up: ExitStack

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.clean_up:
            await super().__call__(scope, receive, send)


def _report(store: StoredVolume, path: str) -> bytes:
    from octstream.files.measuring import as_volume
    from octstream.measure.measurements import measured
    from octstream.measure.page import page

    volume = as_volume(store)
    return page(volume, measured(volume) | {"scan": path}).encode(errors="replace")


def _disposition(volume: str, path: str, ending: str) -> str:
    """The volume's own name for a browser, and one in ASCII for clients such as curl, which read no other."""
    stem = re.sub(r"(?i)(\.ome)?\.zarr$", "", path).replace("/", "-").encode(errors="replace").decode()
    plain = "~".join(map(safe_stem, stem.split("~")))
    own = re.sub(
        r'[\x00-\x1f\x7f<>:"/\\|?*\u202a-\u202e\u2066-\u2069]', "_", stem.replace(safe_stem(volume), volume, 1)
    )
    if len(encoded := own.encode(errors="replace")) > NAME_BYTES:
        encoded = b"~".join((encoded[: NAME_BYTES // 2], encoded[-NAME_BYTES // 2 :]))
    return (
        f"attachment; filename=\"{plain}{ending}\"; filename*=UTF-8''{quote(encoded.decode(errors='ignore') + ending)}"
    )


def _check_room(store: StoredVolume, file: Path) -> None:
    """A download must not take the space that the next scan needs."""
    depth, width = store.frame_shape
    ascan_bytes = {".tif": depth * store.dtype.itemsize, ".csv": 80}.get(file.suffix, 3)
    size = math.prod((len(store), width, store.acquisition.upsample, ascan_bytes))
    if 2 * size > shutil.disk_usage(file.parent).free:
        cause = "the disk has too little space to prepare this file: download the whole store instead"
        log.warning("a download was refused", cause=cause)
        raise InputError(cause)


class _Pipe(io.RawIOBase):
    """Holds what a ZipFile has written until it is taken."""

    def __init__(self) -> None:
        self.held = bytearray()

    def write(self, part: Any) -> int:
        self.held += part
        return len(part)

    def take(self) -> bytes:
        taken, self.held = bytes(self.held), bytearray()
        return taken


def _files(folder: Path, within: str = "") -> Iterator[str]:
    """Those of a store's nodes. Unlike a glob, this fails on a folder that it cannot list."""
    with os.scandir(folder / within) as listing:
        entries = list(listing)
    for entry in entries:
        if (name := within + entry.name) in PRIVATE or entry.name.endswith(PARTIAL):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files(folder, f"{name}/")
        elif within and entry.is_file(follow_symlinks=False):
            yield name


def _zipped(store: StoredVolume) -> Iterator[bytes]:
    """The ZIP's directory is sent last, and only if all went well. A failure breaks the connection before it."""
    pipe, root = _Pipe(), read_node(store.path)
    root["attributes"]["octstream"]["meta"] = {}
    with zipfile.ZipFile(pipe, "w", strict_timestamps=False) as archive:
        archive.writestr("zarr.json", json.dumps(root))
        for name in _files(store.path):
            archive.write(store.path / name, name)
            if len(pipe.held) >= BLOCK:
                yield pipe.take()
        store.check_place()
    yield pipe.take()
