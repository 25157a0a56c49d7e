"""Find the scans in a tree, and name an output for each."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from octstream.files import SeveralVolumes, folders, open_scan
from octstream.files.bscans import bare_name, is_store
from octstream.files.opening import format_of, is_dicom
from octstream.model.errors import InputError

RECEIPTS = ".octstream"  # in a folder of outputs: what each was made from


@dataclass(frozen=True)
class Found:
    path: Path  # a file, a store, or the folder of `members`
    name: Path  # of its output, relative and without a suffix
    members: tuple[Path, ...] = ()
    series: int | None = None
    problem: str = ""  # why it cannot be read, where that showed while looking


def find_scans(root: Path, skip: Path, *, separately: bool = False) -> tuple[list[Found], list[Path]]:
    """The scans under `root` outside `skip` and the outputs of earlier runs, and the files of no known format.

    The single images of a folder make one volume, and so does each series of single DICOM frames,
    unless they are to be taken `separately`.
    """
    others: list[Path] = []
    seen = {skip.resolve()}

    def walk(folder: Path, name: Path) -> Iterator[Found]:
        if folder.resolve() in seen:  # the outputs, or a link that leads back
            return
        seen.add(folder.resolve())
        try:
            paths = folders.visible(folder)
        except OSError as error:
            yield Found(folder, name, problem=str(error))
            return
        images, single = [], set() if separately else _single_images(paths)
        runs = [] if separately else _dicom_runs(paths)
        own = name if name.name else Path(folder.resolve().name or "scan")
        for n, run in enumerate(runs, 1):
            yield Found(folder, own if len(runs) == 1 and len(single) < 2 else name / f"series{n}", tuple(run))
        taken = {path for run in runs for path in run}
        for path in (path for path in paths if path not in taken):
            try:
                kind = format_of(path) if path.is_dir() or path.is_file() or not path.exists() else None
            except OSError as error:
                yield Found(path, name / path.name, problem=str(error))
                continue
            if kind is None and path.is_dir():
                if not os.path.exists(path / RECEIPTS):  # noqa: PTH110  # Path.exists raises in a closed folder
                    yield from walk(path, name / path.name)
            elif kind is None:
                others.append(path)
            elif path in single:
                images.append(path)
            else:
                yield from _volumes(Found(path, name / bare_name(path)))
        if len(images) > 1:
            yield Found(folder, own, tuple(folders.in_order(images)))
        elif images:
            yield Found(images[0], name / bare_name(images[0]))

    if not root.is_dir() or is_store(root):
        raise InputError(f"{root} is not a folder of scans. For one scan, run `octstream enhance`")
    return _distinct(list(walk(root, Path()))), others


def _single_images(paths: list[Path]) -> set[Path]:
    """The files that hold one slice. A damaged TIFF is taken for what the first sound one beside it is."""
    single = {path: _is_single(path) for path in paths if path.suffix.lower() in folders.TIFFS and not path.is_dir()}
    usual = next((verdict for verdict in single.values() if verdict is not None), False)
    stacks = {path for path, verdict in single.items() if not (usual if verdict is None else verdict)}
    return {path for path in paths if path.suffix.lower() in folders.IMAGES} - stacks


def _dicom_runs(paths: list[Path]) -> list[list[Path]]:
    """Each series of several single-frame DICOM files. A damaged file holds back the series before it."""
    files = []
    for path in paths:
        with suppress(OSError):
            files += [path] * (path.is_file() and is_dicom(path))
    if len(files) < 2:
        return []
    from octstream.files.dicom_series import slice_runs

    return slice_runs(files)


def _is_single(tiff: Path) -> bool | None:
    try:
        with open_scan(tiff) as scan:
            return len(scan) == 1
    except SeveralVolumes:
        return False
    except (InputError, OSError):
        return None


def _volumes(found: Found) -> list[Found]:
    try:
        open_scan(found.path).close()
    except SeveralVolumes as several:
        numbers = range(1, several.count + 1)
        return [replace(found, name=found.name.with_name(f"{found.name.name}_series{n}"), series=n) for n in numbers]
    except (InputError, OSError):
        pass  # it fails again in its turn, or opens with the user's settings
    return [found]


def _distinct(scans: list[Found]) -> list[Found]:
    """`eye.tif` and `eye.npy` would share an output, so each keeps its suffix. Some disks ignore letter case."""
    claims = Counter(str(found.name).casefold() for found in scans)
    taken = {name for name, count in claims.items() if count == 1}
    named = []
    for found in scans:
        name = str(found.name)
        if claims[name.casefold()] > 1:
            name += "" if found.members else found.path.name.removeprefix(bare_name(found.path))
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
        named.append(replace(found, name=Path(name)))
    return named
