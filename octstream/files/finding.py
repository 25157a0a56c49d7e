"""Which files of a tree make which scans. `batch` and the watched folder both go by these rules."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from octstream.files import folders
from octstream.files.bscans import SeveralVolumes, is_store
from octstream.files.opening import ScanSource, format_of, is_dicom, open_scan, parts_of
from octstream.model.errors import InputError

RECEIPTS = ".octstream"  # in a folder of outputs: what each was made from
UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")

Kind = Literal["image", "dicom", "volume", "other"]  # the first two hold one slice


@dataclass(frozen=True)
class Group:
    """The files of one scan: what `open_scan` takes, and the files in which a header says that its pixels lie."""

    source: tuple[Path, ...]
    parts: tuple[Path, ...] = ()


def walk(
    root: Path, skip: Path, unreadable: Callable[[Path, OSError], object]
) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder, with its files and Zarr stores. Hidden and unfinished files, `skip` and earlier outputs are left."""
    seen, ahead = {os.path.realpath(skip)}, [root]
    while ahead:
        if (real := os.path.realpath(folder := ahead.pop())) in seen:  # the outputs, or a link that leads back
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            unreadable(folder, error)
            continue
        if folder != root and any(entry.name == RECEIPTS for entry in entries):
            continue
        entries = [e for e in entries if not (e.name.startswith((".", "~")) or e.name.lower().endswith(UNFINISHED))]
        plain = set(filter(_is_plain_folder, entries))
        ahead += [Path(entry.path) for entry in reversed(entries) if entry in plain]
        yield folder, [entry for entry in entries if entry not in plain]


def _is_plain_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir() and not (entry.name.lower().endswith(".zarr") or is_store(Path(entry.path)))
    except OSError:
        return True  # listing it fails in its turn, with the cause


def kind_of(path: Path, *, whole: bool = True) -> Kind:
    """A file that is damaged, or not yet `whole`, counts as a slice if it may be one, and so holds its volume back."""
    if path.is_dir():
        return "volume"
    if (path.exists() and not path.is_file()) or not format_of(path):
        return "other"
    suffix = path.suffix.lower()
    kind: Kind = "image" if suffix in folders.IMAGES else "dicom" if is_dicom(path) else "volume"
    if whole and (kind == "dicom" or suffix in folders.TIFFS):
        try:
            with open_scan(path) as scan:
                return kind if len(scan) == 1 else "volume"
        except SeveralVolumes:
            return "volume"
        except InputError:
            pass
    return kind


def groups(kinds: Mapping[Path, Kind], together: Sequence[Kind]) -> list[Group]:
    """The scans that the files of one folder make. Slices of the kinds in `together` are joined into volumes."""
    paths = folders.in_order(path for path, kind in kinds.items() if kind != "other")
    parts = {path: tuple(parts_of(path)) for path in paths if kinds[path] == "volume"}
    named = {part for each in parts.values() for part in each}
    loose = {kind: [path for path in paths if kinds[path] == kind and path not in named] for kind in together}
    runs = folders.runs(loose.get("image", []))
    if len(loose.get("dicom", [])) > 1:
        from octstream.files.dicom_series import slice_runs

        runs += slice_runs(loose["dicom"])
    taken = named.union(*runs)
    return [Group(tuple(run)) for run in runs] + [Group((p,), parts.get(p, ())) for p in paths if p not in taken]


def series_in(source: ScanSource) -> list[int | None]:
    """The `series` of each volume that `open_scan` finds here."""
    try:
        open_scan(source, axes="slice,depth,ascan").close()  # so that no pixels are read to tell the axes
    except SeveralVolumes as several:
        return list(range(1, several.count + 1))
    except (InputError, OSError):
        pass  # it fails again in its turn, or opens with the user's settings
    return [None]
