"""Cases to train on or to score: noisy B-scans, and the average of many repeats of one of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from octstream.errors import InputError
from octstream.files import folders
from octstream.files.bscans import Scan, bare_name, described, is_store, listed
from octstream.files.opening import open_scan


@dataclass(frozen=True)
class Case:
    name: str
    path: Path  # the case's folder, or its noisy scan
    noisy: tuple[Path, ...]  # one scan, or an image for each slice
    average: Path | None

    def open_noisy(self, **layout: Any) -> Scan:
        """`layout` is that of `open_scan`."""
        return open_scan(self.noisy, **layout)

    def read_average(self, **layout: Any) -> np.ndarray | None:
        """The (depth, A-scan) average as it is in its file, not yet registered."""
        if self.average is None:
            return None
        layout |= {"shape": (layout.get("shape") or ())[-2:], "series": None}  # those are of the noisy stack
        with open_scan(self.average, **layout) as scan:
            if len(scan) > 1:
                raise InputError(f"{self.average} is {described(scan.shape)}, and an average is one B-scan")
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
    found = [match for path in paths for match in ([path] if path.exists() else folders.matching(path))]
    if noisy is not None and any(map(_is_folder, found)):  # `study/*` also matches a README beside the folders
        found = list(filter(_is_folder, found))
    found = folders.in_order({path.resolve(): path for path in found}.values())
    names = [bare_name(path) for path in found]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"several cases are named {listed(twice)}. Give folders or files with distinct names")
    return [_case(name, path, noisy, average) for name, path in zip(names, found, strict=True)]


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
