"""What came with each frame besides its pixels. It is noted here at once, and reaches the arrays with the next sync."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from octstream.store.chunks import checksum
from octstream.store.disk import private, write_all


class Particulars(NamedTuple):
    repeats: int
    time_ns: int | None
    meta: dict[str, Any]  # where it differs from the volume's


NOTHING = Particulars(1, None, {})


def log_path(store: Path) -> Path:
    return store / "time_ns" / "log"  # zarr-python would warn of a stray file in a group's folder


def append(path: Path, index: int, repeat: int, particulars: Particulars) -> None:
    line = json.dumps([index, repeat, *particulars]).encode()
    with open(path, "ab", buffering=0, opener=private) as file:
        write_all(file, b"\n%s %s" % (checksum(line).hex().encode(), line))


def read(path: Path) -> Iterator[tuple[tuple[int, int], Particulars]]:
    """Each line that a crash has left whole, by index and repeat."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for entry in file:
            stored, _, line = entry.removesuffix(b"\n").partition(b" ")
            if stored == checksum(line).hex().encode():
                index, repeat, *particulars = json.loads(line)
                yield (index, repeat), Particulars(*particulars)
