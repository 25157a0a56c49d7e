"""When the scans of a watched folder are whole.

The folder is polled, since network shares send no events. A file is whole once it has been seen not to change for a
while. Its own time says nothing: a copy or a move keeps an old one.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import structlog

from octstream.files.bscans import bare_name
from octstream.files.finding import Group, Kind, groups, kind_of, walk
from octstream.sources.watch_files import Export, Files, Stamp, stamp
from octstream.sources.watch_ledger import Ledger

log = structlog.get_logger()

FOLDER_PATIENCE = 5  # times `settle`: nothing but silence says that a folder has its last image
RECENT = 64  # the earlier volumes of a folder that a late DICOM slice may go on from
RETRY = 3  # times `settle`


class Exports:
    def __init__(
        self,
        root: Path,
        store: Path,
        settle: float,
        ledger: Ledger,
        *,
        separately: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """DICOM series, and the images of a folder below `root`, make volumes unless they are taken `separately`."""
        self._separately, self._clock = separately, clock
        self._root, self._store, self._settle, self._ledger = root, store, settle, ledger
        self._new: dict[str, tuple[Stamp, float]] = {}  # files not yet taken, and since when each has been the same
        self._looked = 0.0
        self._kinds: dict[tuple[str, Stamp], Kind] = {}
        self._not_before: dict[str, float] = {}  # by mark
        self._unreadable: dict[Path, OSError] = {}

    def look(self) -> Files:
        """The files that are new and have settled."""
        found = [(name, now) for name, now in self._walk() if not self._ledger.has(name, now)]
        self._looked, known = self._clock(), self._new
        self._new = {
            name: known[name] if known.get(name, (None,))[0] == now else (now, self._looked) for name, now in found
        }
        self._kinds = {key: self._kinds[key] for key in found if key in self._kinds}
        return {name: now for name, (now, since) in self._new.items() if self._looked - since >= self._settle}

    def among(self, settled: Files) -> Iterator[Export]:
        """The scans that these files make, oldest first."""
        folders = defaultdict[str, dict[str, Kind]](dict)
        for name, (now, _) in self._new.items():
            folders[name.rpartition("/")[0]][name] = self._kind(name, now) if name in settled else self._guess(name)
        exports = [export for folder, kinds in folders.items() for export in self._in_folder(folder, kinds, settled)]
        due = (export for export in exports if self._not_before.get(export.mark, 0) <= self._looked)
        return iter(sorted(due, key=lambda export: max(at for _, at in export.files.values())))

    def postpone(self, export: Export) -> bool:
        """Returns whether this is the first time."""
        first = export.mark not in self._not_before
        self._not_before[export.mark] = self._clock() + RETRY * self._settle
        return first

    def set_aside(self, export: Export) -> None:
        """Until it changes, or the daemon restarts."""
        self._not_before[export.mark] = float("inf")

    def _is_quiet(self, since: float) -> bool:
        return self._looked - since >= FOLDER_PATIENCE * self._settle

    def _walk(self) -> Iterator[tuple[str, Stamp]]:
        told, self._unreadable = self._unreadable, {}
        for folder, entries in walk(self._root, self._store, self._unreadable.__setitem__):
            below = "" if folder == self._root else f"{self._name(folder)}/"
            for entry in entries:
                with suppress(OSError):  # it has just gone
                    stat = entry.stat()
                    yield below + entry.name, stamp(entry.path) if entry.is_dir() else (stat.st_size, stat.st_mtime_ns)
        for folder in self._unreadable.keys() - told.keys():
            log.warning("a watched folder cannot be read", folder=str(folder), cause=self._unreadable[folder].strerror)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _kind(self, name: str, now: Stamp) -> Kind:
        if (name, now) not in self._kinds:
            try:
                self._kinds[name, now] = kind_of(self._root / name)
            except OSError:
                return self._guess(name)  # locked for now
        return self._kinds[name, now]

    def _guess(self, name: str) -> Kind:
        with suppress(OSError):
            return kind_of(self._root / name, whole=False)
        return "other"

    def _in_folder(self, folder: str, kinds: dict[str, Kind], settled: Files) -> Iterator[Export]:
        """Images in the watched folder itself are not joined, since every patient's exports arrive there."""
        together: tuple[Kind, ...] = () if self._separately else ("image", "dicom") if folder else ("dicom",)
        files, ready = {name: self._new[name][0] for name in kinds}, []
        for kind in together:
            slices = {name: files[name] for name in files.keys() & self._new.keys() if kinds[name] == kind}
            if slices and self._is_quiet(max(self._new[name][1] for name in slices)):
                ready.append(kind)
                earlier = self._earlier(slices, kind)
                files, kinds = files | earlier, kinds | dict.fromkeys(earlier, kind)
        listing = tuple((self._root / name, kind, files[name]) for name, kind in kinds.items() if kind != "other")
        found = [g for g in _groups(listing, tuple(ready)) if any(self._name(path) in self._new for path in g.source)]
        runs = [group for group in found if len(group.source) > 1]
        for group in found:
            first = self._name(group.source[0])
            if kinds[first] in together:
                is_whole = kinds[first] in ready
            elif group.source[0].is_dir():
                is_whole = self._is_quiet(self._new[first][1])
            else:
                is_whole = all(n in settled or n not in self._new for n in [first, *map(self._name, group.parts)])
            if is_whole:
                own = self._name(group.source[0].with_name(bare_name(group.source[0])))
                yield self._export(group, files, folder if folder and runs == [group] else own)

    def _earlier(self, new: Files, kind: Kind) -> Files:
        """Slices that go on from an earlier volume make it again, longer. Slices that replace some begin afresh."""
        earlier = self._ledger.volumes_beside(next(iter(new)))
        kept: Files = {}
        for files in earlier[-RECENT:] if kind == "dicom" else earlier:
            is_whole = not files.keys() & new.keys() and Export(self._root, "", files).is_unchanged()
            if is_whole and self._kind(*next(iter(files.items()))) == kind:
                kept |= files
        return kept

    def _export(self, group: Group, stamps: Files, name: str) -> Export:
        files = {member: stamps[member] for member in map(self._name, group.source)}
        for part in group.parts:
            with suppress(OSError):  # the header is refused, and tried again when this part comes
                files[self._name(part)] = stamp(part)
        return Export(self._root, name.encode(errors="replace").decode(), files, len(files) - len(group.source))


@lru_cache(64)  # a scan that was refused is met again at every look
def _groups(listing: tuple[tuple[Path, Kind, Stamp], ...], together: tuple[Kind, ...]) -> list[Group]:
    return groups({path: kind for path, kind, _ in listing}, together)
