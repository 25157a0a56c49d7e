"""The store folder: a name for each volume, the lock of its one daemon, and the lists of open and finished volumes."""

import hashlib
import json
import os
import re
import secrets
import shutil
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from octstream.model.errors import InputError
from octstream.store.attributes import Attributes, Summary, derived_uid
from octstream.store.disk import FOLDER_MODE, PARTIAL, append_entry, is_plain_name, private, sync_folder, write_whole

SUFFIX = ".ome.zarr"
BOOKS = ".octstream"  # the folder of the daemon's own files


def safe_stem(volume: str) -> str:
    """A file name for any text. `~` is in no plain name, so a made one never takes a plain one's place."""
    if is_plain_name(volume):
        return volume
    letters = unicodedata.normalize("NFKD", volume[:200]).encode("ascii", "ignore").decode()
    hint = re.sub(r"[^A-Za-z0-9-]+", "_", letters).strip("_-")[:48] or "scan"
    return f"{hint}~{hashlib.sha256(volume.encode()).hexdigest()[:10]}"


def summary(path: str, attributes: Attributes) -> dict[str, Any]:
    """The fields of a `volume` message."""
    return {"path": path} | {key: value for key, value in attributes.items() if key in Summary.__annotations__}


def read_journal(folder: Path, start: int) -> Iterator[tuple[dict[str, Any], int]]:
    """The volumes that were finished after byte `start` of the journal, each with the byte after its entry."""
    with (folder / BOOKS / "journal").open("rb") as journal:
        journal.seek(start)
        for line in journal:
            if not line.endswith(b"\n"):
                return
            start += len(line)
            try:
                entry = json.loads(line)
                entry = {"path": entry["path"], "uid": derived_uid(entry)} | entry
            except (ValueError, LookupError, TypeError):  # a line that a power cut or a full disk tore
                continue
            yield entry, start


def journal_size(folder: Path) -> int:
    journal = folder / BOOKS / "journal"
    return journal.stat().st_size if journal.exists() else 0


def store_id(folder: Path) -> str:
    """Tells a store folder from another machine's at the same path. Empty if no daemon has used it."""
    path = folder / BOOKS / "id"
    return path.read_text("ascii", errors="replace") if path.exists() else ""


class StoreFolder:
    """A store folder, locked for writing until `close`."""

    def __init__(self, folder: Path) -> None:
        import filelock

        self.folder = folder.resolve()
        self._books, self._open = self.folder / BOOKS, self.folder / BOOKS / "open"
        self._names = self._books / "names"
        self._lock = filelock.FileLock(self._books / "lock", mode=0o660, thread_local=False)
        try:
            self._take()
        except filelock.Timeout:
            raise InputError(f"another octstream daemon is using the store {self.folder}") from None
        except OSError as error:
            raise InputError(f"cannot write to the store {self.folder}: {error.strerror}") from None

    def _take(self) -> None:
        for path in (self.folder, self._books, self._open):
            path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        self._lock.acquire(blocking=False)
        (self._books / "journal").touch(0o660)
        if not (identity := store_id(self.folder)):
            write_whole(str(self._books / "id"), (identity := secrets.token_hex(8)).encode())
        if not self._names.is_dir():
            self._list_names()
        self.identity = identity
        self._device = self.folder.stat().st_dev

    def _list_names(self) -> None:
        """Once, in a folder that has stores from before the list."""
        (draft := self._books / f"names{PARTIAL}").mkdir(FOLDER_MODE, exist_ok=True)
        given = (Path(entry["path"]) for entry, _ in read_journal(self.folder, 0))
        for path in (*given, *self.folder.glob(f"*{SUFFIX}")):
            (draft / path.name.lower()).touch(0o660)
        draft.rename(self._names)

    def close(self) -> None:
        self._lock.release()

    def add(self, volume: str, lay_out: Callable[[Path], object]) -> Path:
        """Make a store under a name that was never given, and list it as open. It appears whole or not at all."""
        path, draft = self._free_path(safe_stem(volume)), self._books / f"new{PARTIAL}"
        try:
            lay_out(draft)
            self._marker(path).touch(0o660)
            (self._names / path.name.lower()).touch(0o660)
            draft.rename(path)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        return path

    def _marker(self, path: Path) -> Path:
        return self._open / f"{path.name}.open"

    def _free_path(self, stem: str) -> Path:
        """A scanner may reuse one name for years, so the first free number is found by bisection."""

        def numbered(number: int) -> Path:
            return self.folder / (f"{stem}~{number}{SUFFIX}" if number > 1 else stem + SUFFIX)

        def is_taken(number: int) -> bool:
            # In any letter case, since stores are copied to disks that ignore it; and also if its store has gone.
            return (self._names / numbered(number).name.lower()).exists() or os.path.lexists(numbered(number))

        taken, free = 0, 1
        while is_taken(free):
            taken, free = free, 2 * free
        while free - taken > 1:
            middle = (taken + free) // 2
            taken, free = (middle, free) if is_taken(middle) else (taken, middle)
        return numbered(free)

    def sync(self) -> None:
        """Force the names of new stores onto the disk."""
        for folder in (self._open, self._names, self._books, self.folder):
            sync_folder(folder)

    def unfinished(self) -> list[Path]:
        """The stores that an earlier run left open. This takes no look at the other stores."""
        shutil.rmtree(self._books / f"new{PARTIAL}", ignore_errors=True)
        return [self.folder / marker.stem for marker in self._open.glob("*.open")]

    def retire(self, path: Path, finished: Mapping[str, Any] | None = None) -> None:
        """Take a store off the open list, entering its summary in the journal if it was finished."""
        if finished:
            append_entry(self._books / "journal", finished)
        self._marker(path).unlink(missing_ok=True)

    def recent(self) -> Iterator[dict[str, Any]]:
        """The last few thousand entries of the journal."""
        return (entry for entry, _ in read_journal(self.folder, max(journal_size(self.folder) - 2**20, 0)))

    def is_there(self) -> bool:
        """False while the folder's disk is unplugged or unmounted."""
        return os.access(self._books, os.F_OK)

    def probe(self) -> None:
        """Raise OSError unless a file can be written. A folder that was deleted, and not unmounted, is made again."""
        if not self.is_there():
            nearest = next((folder for folder in (self.folder, *self.folder.parents) if folder.exists()), None)
            if nearest and nearest.stat().st_dev == self._device:
                self._lock.release()
                self._take()
        # In place, so that a kill leaves at most this one file, which the next probe takes over.
        with open(self._books / "probe", "wb", opener=private) as file:
            file.write(bytes(4096))
        (self._books / "probe").unlink()
