"""Label images that other programs put into a store, while the daemon may still be writing it.

They take a lock among themselves. The daemon takes none, so that no service can hold up a scan: all that it does to
their arrays is to give them the store's length.
"""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS
from octstream.model.scan import Acquisition
from octstream.store import layout
from octstream.store.chunks import Chunks, DamagedError, array_node, read_node, write_group
from octstream.store.disk import FILE_MODE, is_plain_name, sync_folder
from octstream.store.shards import open_chunks

OWN = tuple(output.node.split("/")[1] for output in OUTPUTS.values() if output.legend)
LOCK_S = 30
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def names(store: Path) -> list[str]:
    """Only those that `write` made: another program may add label images of any form."""
    listed = read_node(store / "labels").get("attributes", {}).get("ome", {}).get("labels", ())
    return [name for name in listed if _NAME.fullmatch(str(name)) and (store / "labels" / name / "written").is_dir()]


def is_written(store: Path, name: str, index: int) -> bool:
    return bool(open_chunks(store / "labels" / name / "written").read((0,))[index])


def write(store: Path, acquisition: Acquisition, name: str, index: int, labels: np.ndarray) -> None:
    """`labels` are uint8, and of the enhanced slice's size. They are on the disk when this returns."""
    import filelock

    if not (isinstance(name, str) and _NAME.fullmatch(name) and is_plain_name(name)) or name.lower() in OWN:
        raise InputError(
            f"labels need a name of up to 64 letters, digits, - and _, other than {' and '.join(OWN)}, not {name!r}"
        )
    with filelock.FileLock(store / "state" / "lock", LOCK_S, FILE_MODE):
        length = _length(store)
        if not 0 <= index < length:
            raise InputError(f"{store} has the slices 0 to {length - 1}, and not {index}")
        if name not in names(store):
            _create(store, acquisition, name, (length, *labels.shape))
        while True:  # until the daemon has not changed the length meanwhile
            image, written = _resized(store, name, length)
            if length == (length := _length(store)):
                break
        image.write((index,), labels, durable=True)
        sync_folder(image.folder)
        marks = written.read((0,))
        marks[index] = 1
        written.write((0,), marks, durable=True)
        sync_folder(written.folder)


def resize(store: Path, length: int) -> None:
    """For the daemon, once `state` has this length. No fault in a guest's files may stop it."""
    with suppress(OSError, DamagedError):
        for name in names(store):
            with suppress(OSError, DamagedError):
                _resized(store, name, length)


def _length(store: Path) -> int:
    return open_chunks(store / "state").shape[0]


def _resized(store: Path, name: str, length: int) -> list[Chunks]:
    arrays = [open_chunks(store / "labels" / name / node) for node in ("0", "written")]
    for chunks in arrays:
        chunks.resize(length)
    return arrays


def _create(store: Path, acquisition: Acquisition, name: str, shape: tuple[int, ...]) -> None:
    """The group's list comes last, so that no reader finds half of the image."""
    attributes = read_node(store / "labels")["attributes"]
    if taken := [other for other in attributes["ome"]["labels"] if str(other).lower() == name.lower()]:
        raise InputError(f"{store} already has other labels named {taken[0]!r}: choose another name")
    layout.write_labels_group(folder := store / "labels" / name, (), acquisition.output_spacing_um, durable=True)
    image = array_node(shape, (1, *shape[1:]), np.uint8, layout.AXES, compressed=True)
    Chunks.create(folder / "0", image, durable=True)
    layout.create_marks(folder / "written", shape[0], durable=True)
    for made in (folder / "0", folder / "written", folder):
        sync_folder(made)
    attributes["ome"]["labels"].append(name)
    write_group(store / "labels", attributes, durable=True)
    sync_folder(store / "labels")
