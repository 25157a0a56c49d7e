"""Which files of a watched folder make a scan, and when they are whole.

The folder is polled, since network shares send no events. A file is whole once it has been seen not to change for a
while. Its own time says nothing: a copy or a move keeps an old one.
"""

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import structlog

from octstream.files import SeveralVolumes, folders, open_scan
from octstream.files.bscans import bare_name, is_store
from octstream.files.opening import format_of, is_dicom
from octstream.model.errors import InputError

if TYPE_CHECKING:
    from octstream.sources.watch_ledger import Ledger

log = structlog.get_logger()

Stamp = tuple[int, int]  # bytes, and the time of the last change in ns
Files = dict[str, Stamp]  # by the path below the watched folder, with "/"

FOLDER_PATIENCE = 5  # times `settle`: nothing but silence says that a folder has its last image
RECENT = 64  # the earlier volumes of a folder that a late DICOM slice may go on from
RETRY = 3  # times `settle`
UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")


def stamp(path: str | Path) -> Stamp:
    """Of a file, or of all that a Zarr folder holds."""
    path = Path(path)
    stats = [each.stat() for each in path.rglob("*")] if path.is_dir() else [path.stat()]
    return sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)


@dataclass(frozen=True)
class Export:
    """One file, or the slices of one volume: images in order, or a DICOM series."""

    root: Path
    name: str
    files: Files

    @cached_property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.files]

    @cached_property
    def mark(self) -> str:
        return hashlib.sha256(json.dumps(self.files).encode()).hexdigest()[:32]

    @cached_property
    def _stamps(self) -> dict[Path, Stamp]:
        return dict(zip(self.paths, self.files.values(), strict=True))

    def is_unchanged(self, members: Iterable[Path] = ()) -> bool:
        try:
            if self.paths[0].is_dir():  # a Zarr folder is too large to go through for each slice
                return True
            return all(stamp(path) == self._stamps[path] for path in members or self.paths)
        except OSError:
            return False


class Exports:
    def __init__(self, root: Path, store: Path, settle: float, ledger: "Ledger", *, separately: bool) -> None:
        """DICOM series, and the images of a folder below `root`, make volumes unless they are taken `separately`."""
        self._separately = separately
        self._root, self._store, self._settle, self._ledger = root, store, settle, ledger
        self._new: dict[str, tuple[Stamp, float]] = {}  # files not yet taken, and since when each has been the same
        self._looked = 0.0
        self._kinds: dict[tuple[str, Stamp], str] = {}
        self._not_before: dict[str, float] = {}  # by mark
        self._unreadable: set[str] = set()

    def look(self) -> Files:
        """The files that are new and have settled."""
        found = [(name, now) for name, now in self._walk(str(self._root), "") if not self._ledger.has(name, now)]
        self._looked, known = time.monotonic(), self._new
        self._new = {
            name: known[name] if known.get(name, (None,))[0] == now else (now, self._looked) for name, now in found
        }
        self._kinds = {key: self._kinds[key] for key in found if key in self._kinds}
        return {name: now for name, (now, since) in self._new.items() if self._looked - since >= self._settle}

    def among(self, settled: Files) -> Iterator[Export]:
        """The scans that these files make, oldest first."""
        exports, slices = [], defaultdict[tuple[str, str], Files](dict)  # by folder and kind
        changed: dict[tuple[str, str], float] = defaultdict(float)  # when each last had a new slice
        for name, (now, since) in self._new.items():
            folder = name.rpartition("/")[0]
            kind = self._kind(name, now) if name in settled else self._guess(name)
            if (kind == "dicom" or (kind == "image" and folder)) and not self._separately:
                slices[folder, kind][name], changed[folder, kind] = now, max(changed[folder, kind], since)
            elif name in settled and kind != "other" and (kind != "zarr" or self._is_quiet(since)):
                exports.append(self._export({name: now}))
        for (folder, kind), files in slices.items():
            if self._is_quiet(changed[folder, kind]):
                exports += self._volumes(files, kind)
        due = (export for export in exports if self._not_before.get(export.mark, 0) <= self._looked)
        return iter(sorted(due, key=lambda export: max(at for _, at in export.files.values())))

    def postpone(self, export: Export) -> bool:
        """Returns whether this is the first time."""
        first = export.mark not in self._not_before
        self._not_before[export.mark] = time.monotonic() + RETRY * self._settle
        return first

    def set_aside(self, export: Export) -> None:
        """Until it changes, or the daemon restarts."""
        self._not_before[export.mark] = float("inf")

    def _is_quiet(self, since: float) -> bool:
        return self._looked - since >= FOLDER_PATIENCE * self._settle

    def _walk(self, folder: str, below: str) -> Iterator[tuple[str, Stamp]]:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if below not in self._unreadable:
                log.warning("a watched folder cannot be read", folder=folder, cause=error.strerror)
            self._unreadable.add(below)
            return
        self._unreadable.discard(below)
        for entry in entries:
            if entry.name.startswith((".", "~")) or entry.name.lower().endswith(UNFINISHED):
                continue
            with suppress(OSError):  # it has just gone
                if entry.is_file():
                    stat = entry.stat()
                    yield below + entry.name, (stat.st_size, stat.st_mtime_ns)
                elif entry.is_dir(follow_symlinks=False) and (path := Path(entry.path)) != self._store:
                    if path.suffix.lower() == ".zarr" or is_store(path):
                        yield below + entry.name, stamp(path)
                    else:
                        yield from self._walk(entry.path, f"{below}{entry.name}/")

    def _kind(self, name: str, now: Stamp) -> str:
        """One of "image" and "dicom", which hold one slice, "volume", "zarr" and "other"."""
        if (name, now) not in self._kinds:
            path = self._root / name
            try:
                kind = "zarr" if path.is_dir() else "volume" if format_of(path) else "other"
                if kind == "volume" and (_is_image(name) or is_dicom(path)) and not _is_stack(path):
                    kind = "image" if _is_image(name) else "dicom"
            except OSError:
                return self._guess(name)  # locked for now
            self._kinds[name, now] = kind
        return self._kinds[name, now]

    def _guess(self, name: str) -> str:
        """The kind of a file that is still being written. If it may be a slice, its volume waits for it."""
        with suppress(OSError):
            return "image" if _is_image(name) else "dicom" if is_dicom(self._root / name) else "other"
        return "other"

    def _volumes(self, new: Files, kind: str) -> list[Export]:
        """Slices that go on from an earlier volume make it again, longer. Slices that replace some begin afresh."""
        earlier = self._ledger.volumes_beside(next(iter(new)))
        kept: Files = {}
        for files in earlier[-RECENT:] if kind == "dicom" else earlier:
            is_whole = not files.keys() & new.keys() and Export(self._root, "", files).is_unchanged()
            if is_whole and self._kind(*next(iter(files.items()))) == kind:
                kept |= files
        runs = _runs([*(kept | new)]) if kind == "image" else _series(self._root, tuple((kept | new).items()))
        runs = [run for run in runs if not new.keys().isdisjoint(run)]
        alone = sum(len(run) > 1 for run in runs) == 1 and "/" in runs[0][0]
        return [self._export({name: new.get(name) or kept[name] for name in run}, alone=alone) for run in runs]

    def _export(self, files: Files, *, alone: bool = False) -> Export:
        first = PurePosixPath(next(iter(files)))
        name = first.parent if alone and len(files) > 1 else first.with_name(bare_name(self._root / first))
        return Export(self._root, str(name).encode(errors="replace").decode(), files)


def _is_image(name: str) -> bool:
    return name.lower().endswith(folders.IMAGES)


def _is_stack(path: Path) -> bool:
    if _is_image(path.name) and path.suffix.lower() not in folders.TIFFS:
        return False
    try:
        with open_scan(path) as scan:
            return len(scan) > 1
    except InputError as error:
        return isinstance(error, SeveralVolumes)  # a damaged file among slices must hold their volume back


@lru_cache(16)  # a series that was refused is met again at every look
def _series(root: Path, files: tuple[tuple[str, Stamp], ...]) -> list[list[str]]:
    """The DICOM files of one folder, parted by what their headers say."""
    from octstream.files.dicom_series import slice_runs

    names = {root / name: name for name, _ in files}
    runs = [[names.pop(path) for path in run] for run in slice_runs(folders.in_order(names))]
    return runs + [[name] for name in names.values()]


def _runs(names: list[str]) -> list[list[str]]:
    """The images of one folder, parted by their names: OD_1.png from OS_1.png, and scan1_1.png from scan2_1.png."""
    forms = defaultdict[str, dict[str, list[str]]](dict)
    for path in folders.in_order(map(Path, names)):
        forms[re.sub(r"\d+", "#", path.name.casefold())][path.as_posix()] = re.findall(r"\d+", path.name)
    runs = defaultdict(list)
    for form, numbered in forms.items():
        varying = folders.varying_numbers(numbered.values())
        starts_over = len(varying) > 1 and len(set(varying[-1])) < len(numbered)
        for n, name in enumerate(numbered):
            runs[form, *(column[n] for column in varying[:-1] if starts_over)].append(name)
    return list(runs.values())
