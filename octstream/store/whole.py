"""Store a volume that is already whole, as the daemon would have."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from octstream.model.errors import InputError
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition, Frames
from octstream.store import layout
from octstream.store.writer import VolumeWriter


def write_volume(
    path: str | os.PathLike[str],
    volume: str,
    frames: Frames,
    acquisition: Acquisition,
    record: layout.Record,
    slices: Iterable[tuple[int, Slice]],
    *,
    count: int | None = None,
    meta: Mapping[str, Any] | None = None,
    scan_id: str | None = None,
) -> None:
    """Write the frames, and the `slices` made of them, to a new or empty folder, holding one at a time.

    `count` is the length of a volume whose last frames are missing. If this fails, the store's state stays "open".
    """
    path = Path(path)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists")
    count = max(count or 0, max(frames.held()) + 1)
    first = next(iter(frames.read(min(frames.held())).values()))
    layout.create(path, volume, first, acquisition, record, count, count, meta)
    writer = VolumeWriter(path)
    writer.describe(scan_id=scan_id)

    def add_frames(index: int) -> None:
        if index not in writer.held():
            held = frames.read(index)
            for repeat, frame in sorted(held.items()):
                writer.add_frame(index, frame, repeat=repeat, repeats=max(held) + 1)

    for index, done in slices:
        add_frames(index)
        writer.add_slice(index, done, writer.revision(index))
    for index in frames.held():
        add_frames(index)
    writer.seal()
    writer.finish()
