"""Cases to train on or to score: noisy B-scans, and the average of many repeats of one of them."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files import folders
from octstream.files.bscans import Scan, bare_name, described, is_store, listed
from octstream.files.opening import dicom_slices, format_of, open_scan
from octstream.model.errors import InputError


@dataclass(frozen=True)
class Case:
    name: str
    path: Path  # the case's folder, or its noisy scan
    noisy: tuple[Path, ...]  # one scan, an image for each slice, or nothing beside averaged scans alone
    average: Path | None

    def open_noisy(self, **layout: Any) -> Scan:
        """`layout` is that of `open_scan`."""
        return open_scan(self.noisy, **layout)

    def open_average(self, **layout: Any) -> Scan:
        """One B-scan, or any number in a case that has no noisy slices."""
        assert self.average is not None
        if self.noisy:
            layout |= {"shape": (layout.get("shape") or ())[-2:], "series": None}  # those are of the noisy stack
        scan = open_scan(self.average, **layout)
        if self.noisy and len(scan) > 1:
            scan.close()
            raise InputError(f"{self.average} is {described(scan.shape)}, and an average is one B-scan")
        return scan

    def read_average(self, **layout: Any) -> np.ndarray | None:
        """The (depth, A-scan) average as it is in its file, not yet registered."""
        if self.average is None:
            return None
        with self.open_average(**layout) as scan:
            return scan[0]

    def pictured(self, count: int, chosen: int | None = None) -> int:
        """The index of the slice that the average shows: the middle one of `count`, unless one is `chosen`."""
        if chosen is None and count % 2 == 0:
            raise InputError(f"{self.path} has {count} slices, so none is the middle one. Give --slice N, from 0")
        if chosen is not None and not 0 <= chosen < count:
            raise InputError(f"{self.path} has slices 0 to {count - 1}, so --slice cannot be {chosen}")
        return count // 2 if chosen is None else chosen

    def find(self, pattern: str) -> Path:
        """The one file of this case that a pattern names. See `find_cases`."""
        return _only(self.name, pattern, _find(self.name, self.path, pattern))

    def beside(self, name: str) -> Path | None:
        """The file of this name in the case's folder, if it has both."""
        found = _named(self.path / name) if _is_folder(self.path) else []
        return _only(self.name, name, found) if found else None


def find_cases(paths: Sequence[Path], noisy: str | None = None, average: str | None = None) -> list[Case]:
    """Each path is a case's folder, or its noisy scan, or a pattern for several of either.

    `noisy` and `average` name files in a case's folder, in any letter case and with or without their suffix.
    `noisy` may be a pattern, or several names in order between commas. A name that holds `{case}` is a path from
    the current folder, with the case's name in that place. Left out, they are `noisy` and `average` where a folder
    has those; a folder without `noisy` is itself the noisy scan.
    """
    return [_case(name, path, noisy, average) for name, path in _by_name(_expanded(paths, noisy)).items()]


def find_training_cases(paths: Sequence[Path], noisy: str | None = None, average: str | None = None) -> list[Case]:
    """As `find_cases`, but each has an average, and a scan that has no partner is taken for averaged scans alone.

    Such a case has no noisy slices, and its average may be a stack. In a folder of them each file is a case.
    """
    cases: dict[Path, bool] = {}  # whether each is a pair
    for path in _expanded(paths, noisy):
        own = Case(bare_name(path), path, (), None).beside("average")
        scans = [held for held in folders.visible(path) if format_of(held)] if _is_folder(path) else [path]
        if noisy or average or (own and (len(scans) > 1 or _named(path / "noisy"))):
            cases[path] = True
        elif not scans:
            raise InputError(f'{path} holds no scans{_holding(path)}. For a folder of cases, give "{path / "*"}"')
        else:
            cases |= dict.fromkeys(scans, False)
    found = [
        _case(name, path, noisy, average) if cases[path] else Case(name, path, (), path)
        for name, path in _by_name(_once(cases), {path for path, pair in cases.items() if not pair}).items()
    ]
    if bare := [case.name for case in found if case.average is None]:
        raise InputError(f"training needs an average, and none is found for {listed(bare)}. Name it with --average")
    return found


def _expanded(paths: Sequence[Path], noisy: str | None) -> list[Path]:
    found = [match for path in paths for match in ([path] if path.exists() else folders.matching(path))]
    if any(map(_is_folder, found)):  # `study/*` also matches a README beside the folders
        found = [path for path in found if _is_folder(path) or (noisy is None and format_of(path))]
    return _once(found)


def _once(paths: Iterable[Path]) -> list[Path]:
    return folders.in_order({path.resolve(): path for path in paths}.values())


def _by_name(paths: Sequence[Path], alone: Container[Path] = ()) -> dict[str, Path]:
    """Averages `alone` that share a name, as `study/*/average.tif` do, are told apart by their folders."""
    names = [bare_name(path) for path in paths]
    claims = Counter(name.casefold() for name in names)  # some disks ignore letter case
    for n, path in enumerate(paths):
        if claims[names[n].casefold()] > 1 and path in alone:
            names[n] = path.absolute().parent.name + (f"_{names[n]}" if len(claims) > 1 else "")
    claims = Counter(name.casefold() for name in names)
    if twice := [name for name in dict.fromkeys(names) if claims[name.casefold()] > 1]:
        raise InputError(f"several cases are named {listed(twice)}. Give folders or files with distinct names")
    return dict(zip(names, paths, strict=True))


def _case(name: str, path: Path, noisy: str | None, average: str | None) -> Case:
    bare = Case(name, path, (path,), None)
    reference = bare.find(average) if average else bare.beside("average")
    if noisy is not None:
        if not _is_folder(path) and "{case}" not in noisy:
            raise InputError(f"--noisy names files in a case's folder, and {path} is no folder")
        parts = [noisy] if "{" in noisy.replace("{case}", "") else noisy.split(",")
        slices = [match for part in parts for match in _find(name, path, part.strip())]
        slices = [match for match in slices if match != reference]
    elif own := bare.beside("noisy"):
        slices = [own]
    elif _is_folder(path) and (files := dicom_slices([held for held in folders.visible(path) if held != reference])):
        slices = files
    elif _is_folder(path):
        slices = [image for image in folders.images(path) if image != reference]
        try:
            folders.check_names(slices or [path])
        except InputError:
            slices = []
    else:
        slices = [path]
    if not slices or slices == [reference]:
        raise InputError(
            f"cannot tell which are the noisy slices of {path}, or their order{_holding(path)}. "
            "Give one folder for each case, and name its slices in order, such as --noisy 1,2,test,3,4"
        )
    return Case(name, path, tuple(slices), reference)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_store(path)


def _named(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    beside = folders.visible(path.parent) if path.parent.is_dir() else []
    return [other for other in beside if path.name.casefold() in (other.name.casefold(), bare_name(other).casefold())]


def _find(name: str, path: Path, pattern: str) -> list[Path]:
    inside = _is_folder(path) and "{case}" not in pattern
    target = path / pattern if inside else Path(pattern.replace("{case}", name))
    if found := _named(target):
        return [_only(name, pattern, found)]
    try:
        return folders.matching(target)
    except InputError as error:
        raise InputError(f"case {name}: {error}{_holding(path) if inside else ''}") from error


def _only(name: str, pattern: str, found: list[Path]) -> Path:
    if len(found) > 1:
        raise InputError(f"case {name}: {pattern} could be any of {listed([path.name for path in found])}. Name one")
    return found[0]


def _holding(path: Path) -> str:
    return f" (it holds {listed([held.name for held in folders.visible(path)]) or 'nothing'})" if path.is_dir() else ""
