"""The volumes that the viewer can show: the stores of a folder, and those that a daemon is still writing there."""

import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from octstream.model.errors import InputError
from octstream.store.catalogue import Catalogue, Version
from octstream.store.folder import summary
from octstream.store.reader import StoredVolume
from octstream.viewer.guard import NotThereError
from octstream.viewer.live import Live

KEPT_OPEN = 8
SEARCH_S = 3.0  # a page asks for a store that has gone several times a second, and a search lists the whole folder


class Library:
    def __init__(self, folder: Path, live: Live | None = None) -> None:
        self._catalogue, self.live = Catalogue(folder), live
        self.folder = self._catalogue.folder
        self._kept = lru_cache(KEPT_OPEN)(self._read)  # opening a store costs more than reading a slice
        self._sought = lru_cache(KEPT_OPEN)(self._seek)

    def volumes(self) -> list[dict[str, Any]]:
        """The fields of a `volume` message for each store, newest first. An open one lacks what has not come yet."""
        current = {}
        for path, volume in (self.live.unfinished() if self.live else {}).items():
            count = max(volume.store.attributes["count"] or 0, volume.store.extent)
            so_far = {"count": count, "missing": count - len(volume.store.held())}
            current[path, volume.store.uid] = summary(path, volume.store.attributes) | so_far
        return [current.get((fields["path"], fields["uid"]), fields) for fields in self._catalogue.volumes()]

    @property
    def unreadable(self) -> list[str]:
        """The paths that the last `volumes` had to leave out."""
        return self._catalogue.unreadable

    def open(self, path: str, uid: str | None = None) -> StoredVolume:
        """The store at `path` or, given a `uid`, that very store wherever in the folder it now is.

        It is current to the frame. Raises NotThereError, or InputError for a store that cannot be read.
        """
        fault: Exception = NotThereError("It is no longer in the folder.")
        try:
            if (store := self._at(path)).uid == (uid or store.uid):
                return store
            fault = NotThereError("It is no longer in the folder. Another scan now has its name.")
        except InputError as error:
            fault = error
        except LookupError:
            pass
        if uid and (moved := self._sought(uid, time.monotonic() // SEARCH_S)):
            with suppress(LookupError):
                if (store := self._at(moved)).uid == uid:
                    return store
        raise fault

    def path_of(self, store: StoredVolume) -> str:
        return store.path.relative_to(self.folder).as_posix()

    def _at(self, path: str) -> StoredVolume:
        version = self._catalogue.version(path)
        if self.live and (volume := self.live.unfinished().get(path)):
            return volume.store
        store = self._kept(path, version)
        return self._read(path, version) if store.attributes["state"] == "open" else store

    def _read(self, path: str, _: Version) -> StoredVolume:
        try:
            return StoredVolume(self.folder / path)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None

    def _seek(self, uid: str, _: float) -> str | None:
        return next((fields["path"] for fields in self._catalogue.volumes() if fields["uid"] == uid), None)
