"""List the scans of an archive for `batch`, and name an output for each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted, ns

from octstream.files.bscans import bare_name, is_store
from octstream.files.finding import Group, Kind, groups, kind_of, series_in, walk
from octstream.model.errors import InputError


@dataclass(frozen=True)
class Found:
    path: Path  # a file, a store, or the folder of `members`
    name: Path  # of its output, relative and without a suffix
    members: tuple[Path, ...] = ()
    parts: tuple[Path, ...] = ()  # the files that hold the pixels of a header
    series: int | None = None
    problem: str = ""  # why it cannot be read, where that showed while looking
    cautions: tuple[str, ...] = ()


def find_scans(root: Path, skip: Path, *, separately: bool = False) -> tuple[list[Found], list[Path]]:
    """The scans under `root` outside `skip`, and the files of no known format. Slices may be taken `separately`."""
    if not root.is_dir() or is_store(root):
        raise InputError(f"{root} is not a folder of scans. For one scan, run `octstream enhance`")
    scans: list[Found] = []
    others: list[Path] = []

    def unreadable(path: Path, error: OSError) -> None:
        scans.append(Found(path, path.relative_to(root), problem=str(error)))

    for folder, entries in walk(root, skip, unreadable):
        kinds: dict[Path, Kind] = {}
        for path in map(Path, entries):
            try:
                kinds[path] = kind_of(path)
            except OSError as error:
                unreadable(path, error)
        found = groups(kinds, () if separately else ("image", "dicom"))
        parts = {part for group in found for part in group.parts}
        others += [path for path, kind in kinds.items() if kind == "other" and path not in parts]
        scans += _named(folder, folder.relative_to(root), found, kinds)
    return _distinct(natsorted(scans, key=lambda found: found.name, alg=ns.PATH | ns.IGNORECASE)), others


def _named(folder: Path, name: Path, found: list[Group], kinds: dict[Path, Kind]) -> Iterator[Found]:
    """A folder's only run of slices takes the folder's name."""
    runs = [group.source for group in found if len(group.source) > 1]
    series = [run for run in runs if kinds[run[0]] == "dicom"]
    images = sum(len(group.source) for group in found if kinds[group.source[0]] == "image")
    for run in runs:
        own = name / (f"series{series.index(run) + 1}" if run in series else bare_name(run[0]))
        if len(runs) == 1:
            own = name if name.name else Path(folder.resolve().name or "scan")
        parted = run not in series and len(run) < images
        caution = f"only {run[0].name} to {run[-1].name} are its slices: the other images are scans of their own"
        yield Found(folder, own, run, cautions=(caution,) * parted)
    for group in found:
        if len(group.source) == 1:
            (path,) = group.source
            for n in series_in(path) if kinds[path] == "volume" else [None]:
                yield Found(path, name / (bare_name(path) + (f"_series{n}" if n else "")), (), group.parts, n)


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
