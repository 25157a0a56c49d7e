"""Write a volume so that a crash or a power cut at any moment leaves a store that can be finished.

Chunks are put in place at once, and `sync` forces them onto the disk in batches. Only then does it write `state` and
`repeats/received`, which vouch for them. `recover` checks whatever else it finds against its checksum.
"""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np

from octstream.model.outputs import Slice
from octstream.model.scan import MAX_SLICES
from octstream.pipeline.cautions import cautions
from octstream.pipeline.report import report
from octstream.store import frame_log, guest_labels, layout
from octstream.store.attributes import Attributes
from octstream.store.chunks import AbsentError, Chunks, DamagedError, Key
from octstream.store.disk import PARTIAL, sync_files, sync_folder, uncache
from octstream.store.frame_log import Particulars
from octstream.store.layout import ANNOUNCED, ENHANCED, NO_TIME, RAW
from octstream.store.reader import StoredVolume
from octstream.store.shards import Shards

Affected = Callable[[int], Iterable[int]]  # the slices that a new frame at an index makes stale

MAX_META_KEYS = 1024
MAX_DOUBTS = 8


class VolumeWriter(StoredVolume):
    """One thread adds frames. Any thread may add slices, each index from one at a time, and any may sync."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.lock, self._syncing, self._appending = threading.RLock(), threading.Lock(), threading.Lock()
        self._pending: dict[str, dict[Key, Any]] = defaultdict(dict)  # elements of the small arrays, until the sync
        super().__init__(path)
        self.extent = max(self._held, default=-1) + 1  # one past the last index held
        self._log = frame_log.log_path(self.path)
        self._vouched = self._state.copy()  # `state` as the disk has it, or is about to
        self._revisions: dict[int, int] = defaultdict(int)
        self._times: dict[int, int | None] = {}
        self._unsynced: set[str] = set()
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
        meta: Mapping[str, Any] | None = None,
        affected: Affected = lambda index: (),
    ) -> list[int]:
        """Store a frame that is not yet held, and return the slices that are stale because of it.

        Without `meta`, it has that of the first frame.
        """
        self.check_place()
        if index >= len(self):
            self._resize(max(min(2 * len(self), MAX_SLICES), index + 1))
        particulars = Particulars(max(repeats, repeat + 1), time_ns, self._differences(meta))
        if particulars != frame_log.NOTHING:
            frame_log.append(self._log, index, repeat, particulars)
        held = self.repeat_numbers(index)
        is_repeat = particulars.repeats > 1 or bool(held)
        paths = []
        if is_repeat:
            self._make_room_for(particulars.repeats)
            frames = self._chunks["repeats/frames"]
            if held and index not in self._repeats:  # the first frame did not say that repeats would follow
                paths.append(frames.write((index, 0), self.plane("raw/0", index)))
                for table in ("time_ns", "frame_meta"):
                    self._set(f"repeats/{table}", (index, 0), self._of_frames(table, [index], None)[0])
            paths.append(frames.write((index, repeat), frame))
        if not held or repeat < held[0]:
            paths.append(self._chunks["raw/0"].write((index,), frame, durable=bool(held)))
        with self.lock:
            self._admit(index, tuple(sorted((*held, repeat))) if is_repeat else (), paths)
            self._note(index, repeat, particulars)
            return self._invalidate({index, *affected(index)})

    def _differences(self, meta: Mapping[str, Any] | None) -> dict[str, Any]:
        """From the first frame's, with None for what is left out. So a patient's details stand in one place only."""
        if meta is None or meta == (first := self._first_meta()):
            return {}
        return {key: meta.get(key) for key in {**first, **meta} if meta.get(key) != first.get(key)}

    def _note(self, index: int, repeat: int, particulars: Particulars) -> None:
        repeats, time_ns, meta = particulars
        if len(self.meta) < MAX_META_KEYS and (late := [key for key in meta if key not in self.meta]):
            late_meta = [*self.attributes["late_meta"], *late]
            self.describe(meta=self.meta | {key: meta[key] for key in late}, late_meta=late_meta)
        values = {"time_ns": NO_TIME if time_ns is None else time_ns, "frame_meta": json.dumps(meta) if meta else ""}
        if is_lowest := repeat == self.repeat_numbers(index)[0]:
            self._times[index] = time_ns
        for table, value in values.items():
            if is_lowest:
                self._set(table, (index,), value)
            if index in self._repeats:
                self._set(f"repeats/{table}", (index, repeat), value)
        if index in self._repeats:
            self._announced[index] = max(repeats, self._announced.get(index, 0), self._repeats[index][-1] + 1)
            self._set(ANNOUNCED, (index,), self._announced[index])

    def _set(self, node: str, position: Key, value: Any) -> None:
        if node in self._chunks:  # format 1 lacks some
            with self.lock:
                self._pending[node][position] = value

    def frame_time_ns(self, index: int, repeat: int | None = None) -> int | None:
        """Each `slice` message asks, so this spares it the disk."""
        return self._times[index] if repeat is None and index in self._times else super().frame_time_ns(index, repeat)

    def _was_written(self, node: str, chunks: Chunks, key: Key) -> bool:
        return not self._pending.get(node) and super()._was_written(node, chunks, key)

    def _values(self, node: str, positions: Iterable[Key]) -> list[Any]:
        positions = list(positions)
        with self.lock:
            known = {
                position: self._pending[node][position] for position in positions if position in self._pending[node]
            }
        rest = [position for position in positions if position not in known]
        known.update(zip(rest, super()._values(node, rest), strict=True))
        return [known[position] for position in positions]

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
        self.check_place()
        paths, encoded = [], []
        for name, output in self.outputs.items():
            if isinstance(chunks := self._chunks[output.node], Shards):
                encoded.append((chunks, b"".join(chunks.encode(getattr(done, name)))))
            else:
                paths.append(chunks.write((index,), getattr(done, name)))
        with self._appending:
            paths += [shards.append((index,), chunk) for shards, chunk in encoded]
        notes = json.dumps(done.notes) if done.notes else ""
        with self.lock:
            self._unsynced.update(paths)
            self._set("notes", (index,), notes)
            self._changed = True
            if current := revision == self._revisions[index]:
                self._state[index] = ENHANCED
            return current

    def describe(self, **attributes: Any) -> None:
        """Change attributes, as of the next sync."""
        with self.lock:
            if (changed := cast(Attributes, {**self.attributes, **attributes})) != self.attributes:
                self.attributes = changed
                self._described = self._changed = True

    def doubt(self, cause: str) -> bool:
        """Mark the store as one that may hold frames of more than one scan. Returns whether that is news."""
        if is_news := cause not in (doubts := self.attributes["doubts"]) and len(doubts) < MAX_DOUBTS:
            self.describe(doubts=[*doubts, cause])
        return is_news

    def seal(self, count: int | None = None, *, ended: bool = True) -> None:
        """No more frames will come, whether the scanner has `ended` the scan or not. No frame is ever cut off."""
        declared = (self.attributes["expected"] if count is None else count) or 0
        self.describe(sealed=True, count=max(declared, self.extent, 1), open_ended=not ended and declared < self.extent)

    def is_whole(self, count: int | None) -> bool:
        """Whether it would lack no slice if it were sealed with this count."""
        return len(self._held) >= max(count or self.attributes["expected"] or 0, self.extent)

    def finish(self) -> None:
        """Give a sealed volume its final length and its report, with everything on the disk first."""
        self.check_place()
        self._resize(count := self.attributes["count"] or 1)
        self.sync()
        notes = self.all_notes()
        outcome = report(
            count,
            self._held,
            notes,
            self.acquisition,
            missing_repeats=sum(self.run_length(index) - self.count(index) for index in self._repeats),
            open_ended=self.attributes["open_ended"],
            doubts=self.attributes["doubts"],
        )
        more = {"frames": self.frame_count(), "warnings": cautions(self, self.acquisition, notes)}
        final = cast(Attributes, {**self.attributes, **asdict(outcome), **more})
        if self._log.exists():
            self._log.unlink()
            sync_folder(self._log.parent)
        self._write_root(final)
        self.attributes = final

    def _write_root(self, attributes: Attributes) -> None:
        self.check_place()
        layout.write_root(self.path, attributes)
        sync_folder(self.path)

    def _resize(self, length: int) -> None:
        # `state` gives the length, so it goes last: an attempt that fails half way is then made again.
        for node in sorted(self._chunks, key=lambda node: node == "state"):
            if (chunks := self._chunks[node]).shape[0] != length:
                chunks.resize(length)
                with self.lock:
                    self._unsynced.add(str(chunks.folder / "zarr.json"))
                    self._changed = True
        guest_labels.resize(self.path, length)

    def _make_room_for(self, repeats: int) -> None:
        if "repeats/received" not in self._chunks:
            layout.create_repeats(self.path, len(self), repeats, self.frame_shape, self.dtype)
            sync_files(map(str, (self.path / "repeats").rglob("zarr.json")))
            self._open_repeats()
            self._laid_out = True
        elif repeats > self._chunks["repeats/received"].shape[1]:
            for node in filter(self._chunks.__contains__, layout.PER_REPEAT):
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
                paths, blocks, laid_out = self._unsynced, self._repeat_blocks, self._laid_out
                tables = {node: dict(values) for node, values in self._pending.items() if values}
                attributes = self.attributes if self._described else None
                received: dict[Key, np.ndarray] = {(block, 0): self._received(block) for block in blocks}
                state = self._state.copy()
                fresh = np.flatnonzero((state == ENHANCED) & (self._vouched != ENHANCED)).tolist()
                np.maximum(self._vouched, state, out=self._vouched)
                self._unsynced, self._repeat_blocks = set(), set()
                self._changed = self._described = self._laid_out = False
            try:
                self.check_place()
                if laid_out:
                    paths.update(self._metadata_files())
                with self._appending if self._sync_failed else nullcontext():  # a shard is rewritten in place
                    sync_files(paths, again=self._sync_failed)
                self.check_place()  # again, since that took a while
                for node, values in tables.items():
                    self._write_table(node, values)
                self._vouch("state", {(0,): state})
                self._vouch("repeats/received", received)
                if attributes:
                    self._write_root(attributes)
            except BaseException:
                with self.lock:
                    self._unsynced |= paths
                    self._repeat_blocks |= blocks
                    self._changed = self._described = self._sync_failed = True
                raise
            self._vouched, self._sync_failed = state, False
        uncache(path for index in fresh for path in self._images(index))

    def _images(self, index: int) -> list[str]:
        """The large files of a slice: what it was made from, and what it became."""
        repeats = [self._chunks["repeats/frames"].path((index, repeat)) for repeat in self._repeats.get(index, ())]
        return [self._chunks[node].path((index,)) for node in ("raw/0", "0")] + repeats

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

    def _write_table(self, node: str, values: Mapping[Key, Any]) -> None:
        """A chunk is written even if it is blank, so that one that is gone can be told from one that never was."""
        chunks, changed = self._chunks[node], {}
        blocks: dict[Key, np.ndarray] = {}
        for position, value in values.items():
            key, within = zip(*map(divmod, position, chunks.chunk_shape), strict=True)
            if key not in blocks:
                try:
                    blocks[key] = chunks.read(key)
                except AbsentError:
                    blocks[key] = changed[key] = chunks.blank()
            if blocks[key][within] != value:
                blocks[key][within], changed[key] = value, blocks[key]
        self._vouch(node, changed)
        with self.lock:
            self._pending[node] = {at: value for at, value in self._pending[node].items() if values.get(at) != value}

    def _vouch(self, node: str, blocks: Mapping[Key, np.ndarray]) -> None:
        for key, chunk in blocks.items():
            self._chunks[node].write(key, chunk, durable=True)
        if blocks:
            sync_folder(self._chunks[node].folder)

    def recover(self, affected: Affected) -> None:
        """Take in the frames that were written after the last sync, and delete what was only half written."""
        for folder in (self.path, *(chunks.folder for chunks in self._chunks.values())):
            for partial in folder.glob(f"*{PARTIAL}"):
                partial.unlink()
        if self.attributes["format"] == 1:  # it wrote times in place
            for node in self._chunks.keys() & {"time_ns", "repeats/time_ns"}:
                self._chunks[node].intact(self._chunks[node].written())
        found = self._unvouched_frames()
        logged = dict(frame_log.read(self._log))
        for index, repeat in sorted(found):
            if (index, repeat) in logged or self.attributes["format"] > 1:
                self._note(index, repeat, logged.get((index, repeat), frame_log.NOTHING))
        if self.extent > len(self):
            self._resize(self.extent)
        indices = {index for index, _ in found}
        self._invalidate(indices.union(*map(affected, indices), self._torn_slices()))

    def _unvouched_frames(self) -> list[tuple[int, int]]:
        raw, found = self._chunks["raw/0"], []
        if frames := self._chunks.get("repeats/frames"):
            unvouched = [key for key in frames.written() if key[1] not in self._repeats.get(key[0], ())]
            for index, repeat, *_ in frames.intact(unvouched):
                numbers = tuple(sorted((*self._repeats.get(index, ()), repeat)))
                self._admit(index, numbers, [frames.path((index, repeat))])
                found.append((index, repeat))
            for index in dict(found):
                self._unsynced.add(raw.write((index,), self.frame(index, self._repeats[index][0]), durable=True))
        for index, *_ in raw.intact([key for key in raw.written() if key[0] not in self._held]):
            self._admit(index, (), [raw.path((index,))])
            found.append((index, 0))
        return found

    def _torn_slices(self) -> set[int]:
        """Those that share a shard with one that a power cut tore. Also deletes the slices whose frames it took."""
        enhanced, torn = set(np.flatnonzero(self._state == ENHANCED).tolist()), set()
        for chunks in (self._chunks[output.node] for output in self.outputs.values()):
            keys = chunks.written()
            if isinstance(chunks, Shards):
                keys = chunks.intact(keys)
                torn |= enhanced - {key[0] for key in keys}
            for key in keys:
                if key[0] not in self._held:
                    chunks.delete(key)
        return torn

    def is_there(self) -> bool:
        try:
            self.check_place()
        except DamagedError:
            return False
        return all(chunks.folder.exists() for chunks in self._chunks.values())

    def last_frame_time(self) -> float:
        """When a frame was last added, in seconds of the epoch."""
        folders = (self._chunks[node].folder for node in self._chunks.keys() & {"raw/0", "repeats/frames"})
        return max(Path(folder).stat().st_mtime for folder in folders)
