"""The volumes that the viewer can show: the stores of a folder, and those that a daemon is still writing there."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from octstream.store.catalogue import Catalogue, Version
from octstream.store.folder import summary
from octstream.store.reader import StoredVolume
from octstream.viewer.guard import NotThereError
from octstream.viewer.live import Live

KEPT_OPEN = 8
GONE = "This volume is no longer in the folder."


class Library:
    def __init__(self, folder: Path, live: Live | None = None) -> None:
        self._catalogue, self.live = Catalogue(folder), live
        self.folder = self._catalogue.folder
        self._kept = lru_cache(KEPT_OPEN)(self._read)  # opening a store costs more than reading a slice

    def volumes(self) -> list[dict[str, Any]]:
        """The fields of a `volume` message for each store, newest first. An open one lacks what has not come yet."""
        current = {}
        for path, volume in (self.live.unfinished() if self.live else {}).items():
            count = max(volume.store.attributes["count"] or 0, volume.store.extent)
            so_far = {"count": count, "missing": count - len(volume.store.held())}
            current[path] = summary(path, volume.store.attributes) | so_far
        return [current.get(fields["path"], fields) for fields in self._catalogue.volumes()]

    def open(self, path: str) -> StoredVolume:
        """The store at this path in the folder, current to the frame. Raises NotThereError."""
        if self.live and (volume := self.live.unfinished().get(path)):
            return volume.store
        try:
            version = self._catalogue.version(path)
        except LookupError:
            raise NotThereError(GONE) from None
        store = self._kept(path, version)
        return self._read(path, version) if store.attributes["state"] == "open" else store

    def path_of(self, store: StoredVolume) -> str:
        return store.path.relative_to(self.folder).as_posix()

    def _read(self, path: str, _: Version) -> StoredVolume:
        return StoredVolume(self.folder / path)
