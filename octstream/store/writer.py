"""Write a volume so that a crash or a power cut at any moment leaves a store that can be finished.

Chunks are renamed into place at once, and `sync` forces them onto the disk in batches. Only then does it write
`state` and `repeats/received`, which vouch for them. `recover` checks whatever else it finds against its checksum.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from octstream.model.outputs import Slice
from octstream.model.scan import MAX_SLICES
from octstream.pipeline.report import report
from octstream.store import layout
from octstream.store.chunks import Chunks, DamagedError, Key
from octstream.store.disk import PARTIAL, sync_files, sync_folder
from octstream.store.layout import ENHANCED, RAW
from octstream.store.reader import StoredVolume

Affected = Callable[[int], Iterable[int]]  # the slices that a new frame at an index makes stale

MAX_META_KEYS = 1024


class VolumeWriter(StoredVolume):
    """One thread adds frames. Any thread may add slices, each index from one at a time, and any may sync."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        self.extent = max(self._held, default=-1) + 1  # one past the last index held
        self.lock, self._syncing = threading.RLock(), threading.Lock()
        self._vouched = self._state.copy()  # `state` as the disk has it, or is about to
        self._revisions: dict[int, int] = defaultdict(int)
        self._unsynced: set[str] = set()
        self._notes: dict[int, str] = {}
        self._repeat_blocks: set[int] = set()
        self._changed = self._described = self._sync_failed = False
        self._laid_out = True  # the metadata may not be on the disk yet

    def add_frame(
        self,
        index: int,
        frame: np.ndarray,
        *,
        repeat: int = 0,
        repeats: int = 1,
        time_ns: int | None = None,
        affected: Affected = lambda index: (),
    ) -> list[int]:
        """Store a frame that is not yet held, and return the slices that are stale because of it."""
        if index >= len(self):
            self._resize(max(min(2 * len(self), MAX_SLICES), index + 1))
        held = self.repeat_numbers(index)
        is_repeat = repeats > 1 or repeat > 0 or bool(held)
        paths = []
        if is_repeat:
            self._make_room_for(max(repeats, repeat + 1))
            frames, times = self._chunks["repeats/frames"], self._chunks["repeats/time_ns"]
            if held and index not in self._repeats:  # the first frame did not say that repeats would follow
                paths.append(frames.write((index, 0), self.plane("raw/0", index)))
            if time_ns is not None:
                paths.append(times.patch((index, repeat), time_ns))
            paths.append(frames.write((index, repeat), frame))
        if not held or repeat < held[0]:
            if time_ns is not None:
                paths.append(self._chunks["time_ns"].patch((index,), time_ns))
            paths.append(self._chunks["raw/0"].write((index,), frame, durable=bool(held)))
        with self.lock:
            self._admit(index, tuple(sorted((*held, repeat))) if is_repeat else (), paths)
            return self._invalidate({index, *affected(index)})

    def _admit(self, index: int, repeats: tuple[int, ...], paths: Iterable[str]) -> None:
        self._hold(index, repeats)
        self.extent = max(self.extent, index + 1)
        self._unsynced.update(paths)
        if repeats:
            self._repeat_blocks.add(index // layout.REPEATS_BLOCK)

    def _invalidate(self, indices: Iterable[int]) -> list[int]:
        stale = sorted(indices)
        for index in stale:
            self._state[index] = RAW
            self._revisions[index] += 1
        self._changed = True
        return stale

    def revision(self, index: int) -> int:
        """Changes whenever the slice becomes stale. Take it before computing, and hand it to `add_slice`."""
        with self.lock:
            return self._revisions[index]

    def add_slice(self, index: int, done: Slice, revision: int) -> bool:
        """Store a slice. Returns False if a frame has made it stale meanwhile, and it stays marked as raw."""
        if self._vouched[index] == ENHANCED:
            self.sync()  # the disk must not vouch for a slice while it is being replaced
        arrays = {self.outputs[name].node: array for name, array in done.arrays().items() if name in self.outputs}
        paths = [self._chunks[node].write((index,), array) for node, array in arrays.items()]
        with self.lock:
            self._unsynced.update(paths)
            self._notes[index] = json.dumps(done.notes) if done.notes else ""
            self._changed = True
            if current := revision == self._revisions[index]:
                self._state[index] = ENHANCED
            return current

    def describe(self, **attributes: Any) -> None:
        """Change attributes, as of the next sync."""
        with self.lock:
            if any(self.attributes[key] != value for key, value in attributes.items()):
                self.attributes = self.attributes | attributes
                self._described = self._changed = True

    def add_meta(self, meta: Mapping[str, Any]) -> None:
        """Keep the entries that are new. The first value of each stands."""
        if meta.keys() - self.meta.keys() and len(self.meta) < MAX_META_KEYS:
            self.describe(meta={**meta, **self.meta})

    def seal(self, count: int | None = None) -> None:
        """No more frames will come. The volume is never cut shorter than what it holds."""
        declared = self.attributes["expected"] if count is None else count
        self.describe(sealed=True, count=max(declared or 0, self.extent, 1))

    def finish(self) -> None:
        """Give a sealed volume its final length and its report, with everything on the disk first."""
        count = self.attributes["count"]
        self._resize(count)
        self.sync()
        outcome = asdict(report(count, self._held, self.all_notes(), self.acquisition))
        layout.write_root(self.path, self.attributes | outcome, durable=True)
        sync_folder(self.path)
        self.attributes = self.attributes | outcome

    def _resize(self, length: int) -> None:
        # `state` gives the length, so it goes last: an attempt that fails half way is then made again.
        for node in sorted(self._chunks, key=lambda node: node == "state"):
            if (chunks := self._chunks[node]).shape[0] != length:
                chunks.resize(length)
                with self.lock:
                    self._unsynced.add(str(chunks.folder / "zarr.json"))
                    self._changed = True

    def _make_room_for(self, repeats: int) -> None:
        if "repeats/received" not in self._chunks:
            layout.create_repeats(self.path, len(self), repeats, self.frame_shape, self.dtype)
            sync_files(map(str, (self.path / "repeats").rglob("zarr.json")))
            self._open_repeats()
            self._laid_out = True
        elif repeats > self._chunks["repeats/received"].shape[1]:
            for node in layout.PER_REPEAT:
                self._chunks[node].resize(len(self), repeats)
            self._laid_out = True

    @property
    def unsynced(self) -> bool:
        return self._changed or self._syncing.locked()

    def sync(self) -> None:
        """Force all that was added onto the disk, and then vouch for it. May be tried again after an OSError."""
        with self._syncing:
            with self.lock:
                if not self._changed:
                    return
                paths, notes, blocks, laid_out = self._unsynced, self._notes, self._repeat_blocks, self._laid_out
                attributes = self.attributes if self._described else None
                received = {block: self._received(block) for block in blocks}
                state = self._state.copy()
                np.maximum(self._vouched, state, out=self._vouched)
                self._unsynced, self._notes, self._repeat_blocks = set(), {}, set()
                self._changed = self._described = self._laid_out = False
            try:
                if laid_out:
                    paths.update(self._metadata_files())
                sync_files(paths, again=self._sync_failed)
                self._write_notes(notes)
                self._vouch("state", {0: state})
                self._vouch("repeats/received", received)
                if attributes:
                    layout.write_root(self.path, attributes, durable=True)
                    sync_folder(self.path)
            except BaseException:
                with self.lock:
                    self._unsynced |= paths
                    self._notes = notes | self._notes
                    self._repeat_blocks |= blocks
                    self._changed = self._described = self._sync_failed = True
                raise
            self._vouched, self._sync_failed = state, False

    def _metadata_files(self) -> list[str]:
        images = (output.node.rpartition("/")[0] for output in self.outputs.values() if output.legend)
        groups = (self.path / group for group in (".", "raw", "labels", *images))
        nodes = [*groups, *(chunks.folder for chunks in list(self._chunks.values()))]
        recipe = (path for path in (self.path / "recipe").rglob("*") if path.is_file())
        return [str(path) for path in (*(node / "zarr.json" for node in nodes), *recipe)]

    def _received(self, block: int) -> np.ndarray:
        received = np.zeros(self._chunks["repeats/received"].chunk_shape, np.uint8)
        for index, row in enumerate(received, block * layout.REPEATS_BLOCK):
            row[list(self._repeats.get(index, ()))] = 1
        return received

    def _write_notes(self, notes: Mapping[int, str]) -> None:
        blocks: dict[int, np.ndarray] = {}
        changed = set()
        for index, text in notes.items():
            block, row = divmod(index, layout.NOTES_BLOCK)
            if block not in blocks:
                blocks[block] = self._chunks["notes"].read_or_fill((block,))
            if blocks[block][row] != text:
                blocks[block][row] = text
                changed.add(block)
        self._vouch("notes", {block: blocks[block] for block in changed})

    def _vouch(self, node: str, blocks: Mapping[int, np.ndarray]) -> None:
        for block, chunk in blocks.items():
            self._chunks[node].write((block,), chunk, durable=True)
        if blocks:
            sync_folder(self._chunks[node].folder)

    def recover(self, affected: Affected) -> None:
        """Take in the frames that were written after the last sync, and delete what was only half written."""
        for partial in self.path.rglob(f"*{PARTIAL}"):
            partial.unlink()
        for node in self._chunks.keys() & {"time_ns", "repeats/time_ns"}:
            _intact(self._chunks[node], self._chunks[node].written())

        raw, found = self._chunks["raw/0"], set()
        if frames := self._chunks.get("repeats/frames"):
            unvouched = [key for key in frames.written() if key[1] not in self._repeats.get(key[0], ())]
            for index, repeat, *_ in _intact(frames, unvouched):
                self._admit(
                    index, tuple(sorted((*self._repeats.get(index, ()), repeat))), [frames.path((index, repeat))]
                )
                found.add(index)
            for index in found:
                raw.write((index,), self.frame(index, self._repeats[index][0]), durable=True)
        for index, *_ in _intact(raw, [key for key in raw.written() if key[0] not in self._held]):
            self._admit(index, (), [raw.path((index,))])
            found.add(index)
        for node in (output.node for output in self.outputs.values()):
            for key in self._chunks[node].written():
                if key[0] not in self._held:  # a power cut took its frame
                    Path(self._chunks[node].path(key)).unlink()
        if self.extent > len(self):
            self._resize(self.extent)
        self._invalidate(found.union(*map(affected, found)))

    def is_there(self) -> bool:
        return all(chunks.folder.exists() for chunks in list(self._chunks.values()))

    def last_frame_time(self) -> float:
        """When a frame was last added, in seconds of the epoch."""
        folders = (self._chunks[node].folder for node in self._chunks.keys() & {"raw/0", "repeats/frames"})
        return max(Path(folder).stat().st_mtime for folder in folders)


def _intact(chunks: Chunks, keys: Iterable[Key]) -> list[Key]:
    """The chunks that read back whole. The others are deleted."""
    whole = []
    for key in keys:
        try:
            chunks.read(key)
            whole.append(key)
        except DamagedError:
            Path(chunks.path(key)).unlink()
    return whole
