"""Raw first: put each frame into the right store before any work is spent on it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from octstream.daemon.inbox import Inbox
from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.preview import Previews
from octstream.daemon.schedule import Scheduler
from octstream.daemon.volume import LiveVolume
from octstream.pipeline.recipe import Recipe
from octstream.store import layout
from octstream.store.chunks import DamagedError
from octstream.store.folder import StoreFolder
from octstream.store.writer import VolumeWriter
from octstream.wire.messages import End, Frame

MAX_OPEN = 16
FIRST_LENGTH = 256  # slices in a store whose `count` is unknown; it doubles as needed, and is trimmed at the end
RETRY_S = 0.5


class Recorder:
    """Owns the open volumes. All but `unstored` belongs to the thread that calls `resume` and `run`."""

    def __init__(
        self,
        stores: StoreFolder,
        recipe: Recipe,
        idle: float,
        inbox: Inbox,
        scheduler: Scheduler,
        previews: Previews,
        metrics: Metrics,
        on_seal: Callable[[], object],
    ) -> None:
        self._stores, self._recipe, self._record, self._idle = stores, recipe, recipe.record(), idle
        self._inbox, self._scheduler, self._previews, self._metrics = inbox, scheduler, previews, metrics
        self._on_seal = on_seal
        self._open: dict[str, LiveVolume] = {}  # by the scanner's name, longest silent first
        self._held: dict[str, deque[Frame | End]] = {}  # what the disk did not take, in order, for each name
        self.heartbeat = time.monotonic()

    @property
    def unstored(self) -> int:
        return sum(map(len, list(self._held.values())))

    def resume(self) -> None:
        """Take up the volumes that an earlier run left unfinished."""
        resumed = []
        for path in self._stores.unfinished():
            try:
                volume = LiveVolume(VolumeWriter(path))
                silent = max(time.time() - volume.store.last_frame_time(), 0)
                volume.store.recover(volume.affected)
            except DamagedError as error:
                log.error("an unfinished store is damaged, and is left as it is", path=path.name, cause=str(error))
                self._stores.retire(path)
            except Exception as error:  # no one store may keep the daemon from starting
                if path.exists():  # the next start tries again
                    log.error("an unfinished store cannot be resumed", path=path.name, cause=str(error))
                else:
                    self._stores.retire(path)
            else:
                volume.last_frame -= silent
                resumed.append(volume)
        for volume in sorted(resumed, key=lambda volume: volume.store.attributes["created"]):
            log.info("volume resumed", path=volume.name, frames=len(volume.store.held()))
            if volume.store.volume in self._open:
                self._seal(volume.store.volume, "its name was used again")
            self._scheduler.stale(volume, np.flatnonzero(volume.store.state == layout.RAW).tolist())
            self._scheduler.add(volume)
            if not volume.sealed:
                self._open[volume.store.volume] = volume

    def run(self, stop: threading.Event) -> None:
        """Store messages until `stop` is set and the inbox is empty."""
        retried = 0.0
        while True:
            stopping = stop.is_set()
            now, message = self._inbox.take(0 if stopping else 0.1)
            self.heartbeat = time.monotonic()
            if self._held and (stopping or self.heartbeat - retried > RETRY_S):
                retried = self.heartbeat
                self._retry()
            self._seal_idle(now)  # by the time of arrival, so that a slow disk is not taken for a silent scanner
            if message is None:
                if stopping:
                    return
            elif message.volume in self._held or not self._try(message):
                self._held.setdefault(message.volume, deque()).append(message)

    def _retry(self) -> None:
        for name, messages in list(self._held.items()):
            while messages and self._try(messages[0]):
                messages.popleft()
            if not messages:
                del self._held[name]
        for volume in self._open.values():  # their frames may be waiting in the socket
            volume.last_frame = time.monotonic()
        if not self._held:
            self._metrics.fault("store a frame", None)

    def _try(self, message: Frame | End) -> bool:
        """False if the disk failed, and the message must be kept."""
        try:
            if isinstance(message, End):
                self._end(message)
            else:
                with self._metrics.timed("store_raw"):
                    self._store(message)
                message.reply(None)
        except OSError as error:
            volume = self._open.get(message.volume)
            if volume and isinstance(error, FileNotFoundError) and self._stores.is_there():
                self._stores.reserve(volume.store.path)
                volume.abandoned = True  # the next attempt starts a new store
            self._metrics.fault("store a frame", error)
            return False
        except Exception as error:
            self._metrics.count("refused")
            log.exception("a message could not be stored")
            message.reply(f"it could not be stored ({type(error).__name__})")
        self._inbox.done(message)
        return True

    def _end(self, end: End) -> None:
        if volume := self._open.get(end.volume):
            self._seal(end.volume, "end", end)
        elif end.count:  # this may be all that came of a short scan
            log.warning("an end came for a volume that is not open", volume=end.volume[:200], count=end.count)
        if not volume or volume.abandoned:
            end.reply(None)

    def _store(self, bscan: Frame) -> None:
        volume = self._open.get(bscan.volume)
        if volume and (conflict := _conflict(volume, bscan)):
            self._seal(bscan.volume, conflict)
            volume = None
        volume = volume or self._begin(bscan)
        self._open[bscan.volume] = self._open.pop(bscan.volume)
        volume.last_frame, store = time.monotonic(), volume.store
        if bscan.repeat in store.repeat_numbers(bscan.index):
            self._metrics.count("repeated")
            return
        if bscan.count and bscan.count != store.attributes["expected"]:
            store.describe(expected=bscan.count, count=bscan.count)
        store.add_meta(bscan.meta)
        stale = store.add_frame(
            bscan.index,
            bscan.pixels,
            repeat=bscan.repeat,
            repeats=bscan.repeats,
            time_ns=bscan.time_ns,
            affected=volume.affected,
        )
        self._previews.offer_raw(store, bscan.index, bscan.pixels)
        self._scheduler.stale(volume, stale, (bscan.index, bscan.repeats))
        self._metrics.count("received")

    def _begin(self, bscan: Frame) -> LiveVolume:
        length = max(bscan.count or FIRST_LENGTH, bscan.index + 1)
        described = bscan.volume, bscan.pixels, bscan.acquisition, self._record, length, bscan.count, bscan.meta
        path = self._stores.add(bscan.volume, lambda draft: layout.create(draft, *described))
        volume = LiveVolume(VolumeWriter(path), self._recipe)
        volume.store.describe(scan_id=bscan.scan_id)
        while len(self._open) >= MAX_OPEN:
            self._seal(next(iter(self._open)), f"more than {MAX_OPEN} volumes were open")
        self._open[bscan.volume] = volume
        self._scheduler.add(volume)
        log.info("volume opened", path=path.name, shape=bscan.pixels.shape, dtype=bscan.pixels.dtype.name)
        return volume

    def _seal_idle(self, now: float) -> None:
        for name, volume in list(self._open.items()):
            if now - volume.last_frame > self._idle and not self._held:
                self._seal(name, f"no frame for {self._idle:g} s")

    def _seal(self, name: str, reason: str, end: End | None = None) -> None:
        volume = self._open.pop(name)
        with volume.store.lock:  # whoever sees the seal also sees the reply that is owed
            volume.store.seal(end.count if end else None)
            if end:
                volume.end_replies.append(end.reply)
        if not end:
            log.warning("volume sealed without an end", path=volume.name, cause=reason)
        self._scheduler.review(volume)
        self._on_seal()


def _conflict(volume: LiveVolume, bscan: Frame) -> str | None:
    """Why this frame cannot be of the scan that the volume holds."""
    store = volume.store
    if volume.abandoned:
        return "its store was removed"
    if bscan.pixels.shape != store.frame_shape or bscan.pixels.dtype.name != store.dtype.name:
        return "a frame had another shape or dtype"
    if bscan.acquisition != store.acquisition:
        for field, declared in asdict(bscan.acquisition).items():
            if declared is not None and declared != getattr(store.acquisition, field):
                return f"a frame had another {field}"
    if bscan.repeat in store.repeat_numbers(bscan.index):
        try:
            if store.frame(bscan.index, bscan.repeat).tobytes() != bscan.pixels.astype(store.dtype).tobytes():
                return f"other pixels came for index {bscan.index}"
        except DamagedError:
            return f"the frame held at index {bscan.index} is damaged"
    return None
