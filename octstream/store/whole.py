"""Store a volume that is already whole, as the daemon would have."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from octstream.model.errors import InputError
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition, Frames
from octstream.store import layout
from octstream.store.attributes import new_attributes
from octstream.store.reader import StoredVolume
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
    source = frames if isinstance(frames, StoredVolume) else None
    described = new_attributes(volume, acquisition, record[0], scan_id=scan_id, expected=count, meta=meta)
    if source is not None:  # a new store of the same frames is no more whole, or more certain, than the old
        described["scan_id"] = scan_id or source.attributes["scan_id"]
        described["doubts"], described["late_meta"] = source.attributes["doubts"], source.attributes["late_meta"]
    layout.create(path, described, record[1], first, count)
    writer = VolumeWriter(path)

    def add_frames(index: int) -> None:
        if index not in writer.held():
            for repeat, frame in sorted(frames.read(index).items()):
                marks: dict[str, Any] = {"repeat": repeat, "repeats": frames.run_length(index)}
                if source is not None:
                    marks["time_ns"] = source.frame_time_ns(index, repeat)
                    marks["meta"] = source.frame_meta(index, repeat) if meta == source.meta else None
                writer.add_frame(index, frame, **marks)

    for index, done in slices:
        add_frames(index)
        writer.add_slice(index, done, writer.revision(index))
    for index in frames.held():
        add_frames(index)
    writer.seal()
    if source is not None:
        told = source.attributes
        writer.describe(open_ended=told["open_ended"] or not (told["sealed"] or told["expected"]))
    writer.finish()
