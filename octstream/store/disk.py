"""Files that appear whole or not at all, and that can be forced onto the disk."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

FOLDER_MODE, FILE_MODE = 0o770, 0o660  # scans are patient data: nothing for other users, whatever the umask
PARTIAL = ".partial"
SYNC_THREADS = 4  # a disk serves flushes that wait together in the time of one

_PLAIN = re.compile(r"[A-Za-z0-9._-]{1,128}")
_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)", re.IGNORECASE)  # Windows, whatever the suffix


def is_plain_name(name: str) -> bool:
    """Whether every system takes this as the stem of a file's name."""
    return bool(_PLAIN.fullmatch(name)) and not _DEVICE.match(name)


def write_all(file: FileIO, part: Any) -> None:
    rest = memoryview(part)
    while rest:
        rest = rest[file.write(rest) :]


def private(path: str, flags: int) -> int:
    return os.open(path, flags, FILE_MODE)


def write_whole(path: str, *parts: Any, durable: bool = False) -> None:
    """Write buffers to `path` through a rename. A `durable` file is on the disk before it takes the name."""
    partial = f"{path}.{threading.get_ident()}{PARTIAL}"
    try:
        with open(partial, "wb", buffering=0, opener=private) as file:
            for part in parts:
                write_all(file, part)
            if durable:
                os.fsync(file.fileno())
        _replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def append_entry(path: Path, entry: Mapping[str, Any]) -> None:
    """Add a line of JSON to a file, and force it onto the disk."""
    with open(path, "ab", opener=private) as file:
        file.write(b"\n" + json.dumps(entry).encode() + b"\n")  # the first ends any torn line
        file.flush()
        os.fsync(file.fileno())


def _replace(partial: str, path: str) -> None:
    for pause in (0.005, 0.02, 0.1):
        try:
            return os.replace(partial, path)
        except PermissionError:  # Windows replaces no file while a reader or a virus scanner has it open
            time.sleep(pause)
    os.replace(partial, path)


def sync_files(paths: Iterable[str], *, again: bool = False) -> None:
    """Force files and their names onto the disk.

    After a failed fsync the system may hold the pages as clean, so a second attempt must say `again` to rewrite them.
    """

    def sync(path: str) -> None:
        if path in folders:
            return sync_folder(path)
        with open(path, "r+b", buffering=0) as file:
            if again:
                content = file.readall()
                file.seek(0)
                file.write(content)
            os.fsync(file.fileno())

    paths = list(paths)
    folders = set(map(os.path.dirname, paths))
    _side_by_side(sync, [*paths, *folders])


def _side_by_side(sync: Callable[[str], None], paths: list[str]) -> None:
    def sync_share(start: int, step: int = SYNC_THREADS) -> None:
        for path in paths[start::step]:
            sync(path)

    if len(paths) < 2 * SYNC_THREADS:
        sync_share(0, 1)
    else:
        with ThreadPoolExecutor(SYNC_THREADS) as pool:
            list(pool.map(sync_share, range(SYNC_THREADS)))


def uncache(paths: Iterable[str]) -> None:
    """Let the system have the memory of synced files back, so that a scan reuses the same few pages.

    Otherwise it pushes all else out of the cache, and in a virtual machine fresh pages triple the cost of a write.
    """
    if sys.platform == "linux":
        for path in paths:
            with suppress(OSError):  # it is only advice
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
                finally:
                    os.close(descriptor)


def sync_folder(folder: str | Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and NTFS journals names by itself
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
