"""An output appears whole or not at all, and never takes the place of an input."""

import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from octstream.files.bscans import SUFFIX, is_store, listed
from octstream.model.errors import InputError
from octstream.store.disk import sync_files, sync_folder

_LITTER = (".DS_Store", "Thumbs.db")  # what a file browser leaves in a folder that it has shown


def check_output(
    path: Path, inputs: Iterable[Path] = (), *, overwrite: bool = False, holds: Collection[str] = ()
) -> None:
    """`holds` names the files of an output that is a plain folder. One that holds any other is never replaced."""
    place = path.resolve()
    for source in inputs:
        real = source.resolve()
        if real.is_relative_to(place) or (path.exists() and source.exists() and path.samefile(source)):
            raise InputError(f"{path} is an input or holds one, and an output never replaces that. Choose another name")
        if place.is_relative_to(real) and is_store(real):
            raise InputError(f"{path} lies inside the input {source}. Choose another folder")
    if holds and path.is_dir():
        if Path.cwd().is_relative_to(place):
            raise InputError(f"{path} is the current folder or holds it. Name a new folder for the output")
        if not (held := sorted(each.name for each in path.iterdir() if each.name not in _LITTER)):
            return
        if others := [name for name in held if name not in holds]:
            raise InputError(f"{path} holds other files ({listed(others)}), so it is not replaced. Choose another name")
    elif holds and path.exists():
        raise InputError(f"{path} is a file, and this output is a folder. Choose another name")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or give --overwrite")
    if path.is_dir() and not holds and not (is_store(path) and path.suffix.lower() == ".zarr"):
        raise InputError(f"{path} is a folder, and only a Zarr store is ever replaced. Choose another name")


@contextmanager
def whole(
    path: Path, inputs: Iterable[Path] = (), *, overwrite: bool = False, holds: Collection[str] = ()
) -> Iterator[Path]:
    """Yield a place at which to write a file, a store or a folder, which takes the name `path` if the block succeeds.

    The work lies in a hidden folder beside `path`, which only this user may enter. One that a killed run left is
    cleared by the next. Its names are short, since Windows limits the length of a path.
    """
    check_output(path, inputs, overwrite=overwrite, holds=holds)
    path.parent.mkdir(parents=True, exist_ok=True)
    mark = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:12]
    work, lock = path.with_name(f".{mark}.partial"), path.with_name(f".{mark}.lock")
    suffix = SUFFIX.search(path.name)
    draft = work / f"new{suffix[0] if suffix else ''}"
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another run is writing {path}. Wait for it, or choose another name") from error
    try:
        with held:
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir(0o700)
            try:
                yield draft
                check_output(path, overwrite=overwrite, holds=holds)
                if holds:
                    sync_files([str(file) for file in draft.iterdir()])
                _commit(draft, path)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    finally:
        with suppress(OSError):
            lock.unlink()


def _commit(written: Path, path: Path) -> None:
    if written.is_file():
        written.chmod(written.stat().st_mode & ~stat.S_IRWXO)  # patient data, as in a store
        sync_files([str(written)])
    elif os.path.lexists(path):  # a folder cannot be renamed over another
        path.replace(written.with_name("old"))
    written.replace(path)
    sync_folder(path.parent)
