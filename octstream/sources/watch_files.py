"""The files of one scan in a watched folder, and how to tell that they have not changed."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

Stamp = tuple[int, int]  # bytes, and the time of the last change in ns
Files = dict[str, Stamp]  # by the path below the watched folder, with "/"


def stamp(path: str | Path) -> Stamp:
    """Of a file, or of all that a Zarr folder holds."""
    path = Path(path)
    stats = [each.stat() for each in path.rglob("*")] if path.is_dir() else [path.stat()]
    return sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)


@dataclass(frozen=True)
class Export:
    """One file, the slices of one volume, or a header and then the files that hold its pixels."""

    root: Path
    name: str
    files: Files
    parts: int = 0  # how many of the files, at the end, a header names

    @property
    def source(self) -> list[Path]:
        return self.paths[: len(self.files) - self.parts]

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
            return all(stamp(path) == self._stamps.get(path) for path in members or self.paths)
        except OSError:
            return False
