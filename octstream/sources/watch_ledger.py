"""What has been taken from a watched folder, kept with the stores so that a restart neither loses nor repeats a scan.

A scan is entered as begun before its first frame, and as taken once the daemon has all of it on the disk.
"""

import glob
import json
import threading
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from octstream.model.errors import InputError
from octstream.sources.watch_files import Export, Files, Stamp
from octstream.store.disk import append_entry
from octstream.store.folder import BOOKS, SUFFIX, safe_stem
from octstream.store.reader import StoredVolume, read_attributes
from octstream.wire.messages import Reply

MARK = "watched"  # the entry of `meta` that ties a store to its files


class Ledger:
    def __init__(self, store: Path) -> None:
        self._store, self._path = store, store / BOOKS / "watched"
        self._files: Files = {}
        self._volumes: dict[str, dict[str, Files]] = defaultdict(dict)  # by folder, what each file was taken with
        self._begun: dict[str, str] = {}  # by mark, what makes the ids of its scans unique
        self._lock = threading.Lock()  # replies come on other threads
        self._unconfirmed = Counter[str]()
        self._sent: set[str] = set()
        with suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # a line that a power cut tore
                    entry = json.loads(line)
                    if "files" in entry:
                        self._begun.pop(entry["mark"], None)
                        self._note({name: (size, at) for name, (size, at) in entry["files"].items()})
                    else:
                        self._begun[entry["mark"]] = entry.get("id", entry["mark"])

    def has(self, name: str, stamp: Stamp) -> bool:
        return self._files.get(name) == stamp

    def volumes_beside(self, name: str) -> list[Files]:
        """What was taken from the folder of this file, and has not been replaced."""
        latest = self._volumes.get(name.rpartition("/")[0], {})
        volumes = {id(files): files for files in latest.values()}.values()
        return [files for files in volumes if all(latest[member] is files for member in files)]

    def begin(self, export: Export) -> tuple[str, bool]:
        """An id that lasts until it is taken, and whether an earlier attempt may have stored some of it."""
        with self._lock:
            if not (is_resumed := export.mark in self._begun):
                append_entry(self._path, {"mark": export.mark, "id": (own := uuid.uuid4().hex)})
                self._begun[export.mark] = own
            return self._begun[export.mark], is_resumed

    def reply(self, export: Export) -> Reply:
        """For the `End` of one of its volumes."""
        with self._lock:
            self._unconfirmed[export.mark] += 1

        def reply(refusal: str | None) -> None:
            if refusal is None:
                with self._lock:
                    self._unconfirmed[export.mark] -= 1
                    self._close(export)

        return reply

    def sent(self, export: Export) -> None:
        """All its volumes are on their way to the disk."""
        self._note(export.files)
        with self._lock:
            self._sent.add(export.mark)
            self._close(export)

    def is_stored(self, export: Export, volume: str, slices: int) -> bool:
        """Whether a store has every slice of it: a crash may come between the last frame and the entry."""
        for path in self._store.glob(f"{glob.escape(safe_stem(volume))}*{SUFFIX}"):
            with suppress(InputError, OSError):
                attributes = read_attributes(path)
                if (attributes["volume"], attributes["meta"].get(MARK)) == (volume, export.mark):
                    stored = StoredVolume(path)
                    counts = set(map(stored.count, stored.held()))  # the last slice may lack some repeats
                    if len(stored.held()) >= slices and (len(counts) == 1 or attributes["state"] != "open"):
                        return True
        return False

    def _note(self, files: Files) -> None:
        self._files |= files
        self._volumes[next(iter(files)).rpartition("/")[0]] |= dict.fromkeys(files, files)

    def _close(self, export: Export) -> None:
        if export.mark in self._sent and not self._unconfirmed[export.mark]:
            self._sent.remove(export.mark)
            self._begun.pop(export.mark, None)
            del self._unconfirmed[export.mark]
            with suppress(OSError):  # it stays begun, and the next start finds it in its store
                append_entry(self._path, {"mark": export.mark, "files": export.files})
