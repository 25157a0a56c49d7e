"""Files that appear whole or not at all, and that can be forced onto the disk."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

FOLDER_MODE, FILE_MODE = 0o770, 0o660  # scans are patient data: nothing for other users, whatever the umask
PARTIAL = ".partial"


def private(path: str, flags: int) -> int:
    return os.open(path, flags, FILE_MODE)


def write_whole(path: str, *parts: Any, durable: bool = False) -> None:
    """Write buffers to `path` through a rename. A `durable` file is on the disk before it takes the name."""
    partial = f"{path}.{threading.get_ident()}{PARTIAL}"
    try:
        with open(partial, "wb", buffering=0, opener=private) as file:
            for part in parts:
                rest = memoryview(part)
                while rest:
                    rest = rest[file.write(rest) :]
            if durable:
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def sync_files(paths: Iterable[str], *, again: bool = False) -> None:
    """Force files and their names onto the disk.

    After a failed fsync the system may hold the pages as clean, so a second attempt must say `again` to rewrite them.
    """
    folders = set()
    for path in paths:
        with open(path, "r+b", buffering=0) as file:
            if again:
                content = file.readall()
                file.seek(0)
                file.write(content)
            os.fsync(file.fileno())
        folders.add(os.path.dirname(path))
    for folder in folders:
        sync_folder(folder)


def sync_folder(folder: str | Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and NTFS journals names by itself
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
