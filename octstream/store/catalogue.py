"""The stores in a folder and the folders below it. Nothing here writes."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from octstream.model.errors import InputError
from octstream.store.disk import PARTIAL
from octstream.store.folder import BOOKS, summary
from octstream.store.reader import read_attributes

Version = tuple[int, ...]  # changes whenever a store's attributes do, or another store takes its place


def find_stores(folder: Path, within: str = "") -> Iterator[str]:
    """The path of each Zarr store under `folder`, relative to it and with `/`. A link is followed only to a store."""
    try:
        with os.scandir(folder / within) as listing:
            entries = list(listing)
    except OSError:  # another user's folder, or one that has just gone
        return
    if within and any(entry.name == "zarr.json" for entry in entries):
        yield within.removesuffix("/")
        return
    for entry in entries:
        if entry.name == BOOKS or entry.name.endswith(PARTIAL):
            continue
        if entry.name.lower().endswith(".zarr"):
            yield within + entry.name
        elif entry.is_dir(follow_symlinks=False):
            yield from find_stores(folder, f"{within}{entry.name}/")


class Catalogue:
    """Lists a folder of stores, or one store. It reads a store's attributes again only once they have changed."""

    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        self._only = folder.name if (folder / "zarr.json").is_file() else None
        self.folder = folder.parent if self._only else folder
        self._known: dict[str, tuple[Version, dict[str, Any]]] = {}
        self.unreadable: list[str] = []  # at the last listing: damaged, forbidden, newer, or another program's
        self._one_at_a_time = threading.Lock()

    def volumes(self) -> list[dict[str, Any]]:
        """The fields of a `volume` message for each store, newest first."""
        with self._one_at_a_time:
            found, unreadable = {}, []
            for path in [self._only] if self._only else find_stores(self.folder):
                try:
                    version, known = self._version(path), self._known.get(path)
                    if known is None or known[0] != version:
                        known = version, summary(path, read_attributes(self.folder / path))
                    found[path] = known
                except (FileNotFoundError, NotADirectoryError):  # it has just gone, or is no Zarr 3 store
                    pass
                except (InputError, OSError, KeyError, AttributeError, TypeError):
                    unreadable.append(path)
            self._known, self.unreadable = found, sorted(unreadable)
        return sorted((fields for _, fields in found.values()), key=lambda fields: str(fields["created"]), reverse=True)

    def version(self, path: str) -> Version:
        """Of the store at a path that a client gave. Raises LookupError for none, or for a path that leads out."""
        given = PurePath(path)
        if given.anchor or {"..", BOOKS} & set(given.parts) or path != (self._only or given.as_posix()):
            raise LookupError(path)
        try:
            return self._version(path)
        except (OSError, ValueError):
            raise LookupError(path) from None

    def _version(self, path: str) -> Version:
        facts = os.stat(f"{self.folder}/{path}/zarr.json")  # noqa: PTH116 (pathlib would double a listing's time)
        return facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino, facts.st_size
