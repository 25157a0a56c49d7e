"""Which slice to enhance next. The store is the queue, so all that is kept here is indices."""

import threading
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from octstream.daemon.volume import LiveVolume

LIVE_LAG_S = 0.2  # how far the live run may trail the scanner before it jumps to the newest slice
CACHE_IDLE_S = 20.0  # longer than a pause in a scan, since MSBTD would learn its dictionary again
RETRY_S = 0.5
WARM_VOLUMES = 2  # that keep their prepared frames, unless threads are at work on more


class Task(NamedTuple):
    volume: LiveVolume
    slice_index: int
    fed_at: float | None  # when the last frame of its window came; None for a slice of the backlog


class Scheduler:
    """Serves slices as they fall due, and the backlog whenever none is.

    Both go in runs of consecutive indices, because a jump costs a whole window of frames to prepare.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._volumes: dict[str, LiveVolume] = {}  # by identity, oldest first
        self._live: deque[Task] = deque(maxlen=4096)
        self._backfill: tuple[LiveVolume, int] | None = None
        self._stopped = False

    def add(self, volume: LiveVolume) -> None:
        with self._changed:
            self._volumes[volume.store.uid] = volume

    def remove(self, volume: LiveVolume) -> None:
        with self._changed:
            self._volumes.pop(volume.store.uid, None)
            volume.waiting.clear()
            volume.ready.clear()
        volume.release()

    def volumes(self) -> list[LiveVolume]:
        with self._changed:
            return list(self._volumes.values())

    def is_done(self, volume: LiveVolume) -> bool:
        with self._changed:
            return volume.sealed and not volume.backlog

    def stale(self, volume: LiveVolume, indices: Collection[int], frame: tuple[int, int] | None = None) -> None:
        """Take slices that need computing, because of a `frame` (its index, the repeats it expects) or a restart."""
        with self._changed:
            now = time.monotonic()
            if frame:
                volume.expect(*frame, now)
            volume.ready.difference_update(indices)
            volume.waiting.update(dict.fromkeys(indices, now))
            self._promote(volume, indices, now)

    def review(self, volume: LiveVolume) -> None:
        """Look again at a volume's waiting slices."""
        with self._changed:
            self._promote(volume, volume.waiting, time.monotonic())

    def tick(self) -> None:
        """Release the slices whose neighbours are overdue, and the caches of idle volumes."""
        for volume in self.volumes():
            if volume.waiting:
                self.review(volume)
            if volume.paused_until and volume.ready:
                with self._changed:
                    self._changed.notify_all()
        self._release_caches()

    def _release_caches(self) -> None:
        with self._changed:
            idle = [(volume.last_work, volume) for volume in self._volumes.values() if not volume.running]
            busy = len(self._volumes) - len(idle)
        warm = sorted(((at, volume) for at, volume in idle if at is not None), key=lambda pair: -pair[0])
        for rank, (at, volume) in enumerate(warm, busy):
            if rank >= WARM_VOLUMES or time.monotonic() - at > CACHE_IDLE_S:
                volume.release()

    def _promote(self, volume: LiveVolume, candidates: Collection[int], now: float) -> None:
        due = volume.due(candidates, now)
        for index in due:
            volume.ready.add(index)
            self._live.append(Task(volume, index, volume.waiting.pop(index)))
        self._changed.notify(len(due))

    def take(self) -> Task | None:
        """Block until there is a slice to compute. None means stop."""
        with self._changed:
            while not self._stopped:
                if task := self._next_live() or self._next_backfill():
                    task.volume.ready.remove(task.slice_index)
                    task.volume.running.add(task.slice_index)
                    return task
                self._changed.wait()
            return None

    def _next_live(self) -> Task | None:
        if self._live and time.monotonic() - (self._live[0].fed_at or 0) > LIVE_LAG_S:
            newest = self._live.pop()
            self._live.clear()
            self._live.append(newest)
        while self._live:
            task = self._live.popleft()
            if task.volume.can_start(task.slice_index):
                return task
        return None

    def _next_backfill(self) -> Task | None:
        if self._backfill:
            volume, last = self._backfill
            for index in range(last + 1, last + 8):
                if volume.can_start(index):
                    self._backfill = volume, index
                    return Task(volume, index, None)
        for volume in self._volumes.values():
            if (free := volume.ready - volume.running) and volume.can_start(min(free)):
                self._backfill = volume, min(free)
                return Task(*self._backfill, None)
        self._backfill = None
        return None

    def done(self, task: Task, fault: OSError | None) -> None:
        """After a fault of the disk the slice is due again, and its volume rests while the others go on."""
        volume, index = task.volume, task.slice_index
        with self._changed:
            volume.running.remove(index)
            was_cold, volume.last_work = volume.last_work is None, time.monotonic()
            volume.fault = fault
            if fault:
                volume.paused_until = time.monotonic() + RETRY_S
                if index not in volume.waiting:
                    volume.ready.add(index)
            if index in volume.ready:
                self._changed.notify()
        if self.is_done(volume):
            volume.release()
        elif was_cold:
            self._release_caches()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
