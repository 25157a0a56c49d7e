"""Raw first: put each frame into the right store before any work is spent on it."""

import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from octstream.daemon.evidence import BREAK_S, Evidence
from octstream.daemon.inbox import Inbox
from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.preview import Previews
from octstream.daemon.schedule import Scheduler
from octstream.daemon.volume import GONE, LiveVolume
from octstream.pipeline.recipe import Recipe
from octstream.store import layout
from octstream.store.attributes import new_attributes
from octstream.store.chunks import DamagedError
from octstream.store.folder import StoreFolder
from octstream.store.writer import VolumeWriter
from octstream.wire.messages import End, Frame

MAX_OPEN = 16
FIRST_LENGTH = 256  # slices in a store whose `count` is unknown; it doubles as needed, and is trimmed at the end
RETRY_S = 0.5
STALL_S = 0.5  # the recorder looks up five times as often, unless the daemon is held up
REPLACED_S = 5.0  # of silence seal a scan once a later one has its name
RETURN_S = 10.0  # for a scan with an id to go on after a restart, however long that took

Scan = tuple[str, str | None]  # the scanner's name for it, and its id


@dataclass(eq=False)
class _Open:
    volume: LiveVolume
    evidence: Evidence
    heard_at: float  # on the recorder's clock
    is_replaced: bool = False  # a later scan of its name has begun since its last frame
    owed: deque[tuple[VolumeWriter, Frame]] = field(default_factory=deque)  # its frames that another store has


def _scan_of(store: VolumeWriter) -> Scan:
    return store.volume, store.attributes["scan_id"]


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
        self._open: dict[Scan, _Open] = {}  # longest silent first
        self._held: dict[str, deque[Frame | End]] = {}  # what the disk did not take, in order, for each name
        self._lost: deque[Scan] = deque(maxlen=1024)  # those that lost a store, and have had no `end` since
        self._clock = 0.0  # the seconds for which the daemon has been able to hear a scanner
        self.heartbeat = time.monotonic()

    @property
    def unstored(self) -> int:
        return sum(map(len, list(self._held.values())))

    def resume(self) -> None:
        """Take up the volumes that an earlier run left unfinished."""
        resumed = []
        for path in self._stores.unfinished():
            try:
                volume = LiveVolume(VolumeWriter(path), self._recipe, resumed=True)
                silent = max(time.time() - volume.store.last_frame_time(), 0)
                volume.store.recover(volume.affected)
                evidence = Evidence(volume.store, self._idle)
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
                if volume.store.attributes["scan_id"]:  # its frames may be waiting, and cannot be another scan's
                    silent = min(silent, max(self._idle - RETURN_S, 0))
                evidence.interrupt()
                resumed.append(_Open(volume, evidence, -silent))
        for opened in sorted(resumed, key=lambda opened: opened.volume.store.attributes["created"]):
            volume, scan = opened.volume, _scan_of(opened.volume.store)
            log.info("volume resumed", path=volume.name, frames=len(volume.store.held()))
            if scan in self._open:
                self._seal(scan, "its name was used again")
            self._scheduler.stale(volume, np.flatnonzero(volume.store.state == layout.RAW).tolist())
            self._scheduler.add(volume)
            if not volume.sealed:
                self._open[scan] = opened

    def run(self, stop: threading.Event) -> None:
        """Store messages until `stop` is set and the inbox is empty."""
        retried, then = 0.0, time.monotonic()
        while True:
            stopping = stop.is_set()
            now, message = self._inbox.take(0 if stopping else 0.1)
            self.heartbeat = time.monotonic()
            if self._held and (stopping or self.heartbeat - retried > RETRY_S):
                retried = self.heartbeat
                self._retry()
            self._pass(max(now - then, 0))  # by the time of arrival, so that a slow disk is not taken for silence
            then = now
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
            opened = self._open.get((message.volume, message.scan_id))
            if opened and isinstance(error, FileNotFoundError) and self._stores.is_there():
                opened.volume.abandoned = True  # the next attempt starts a new store
            self._metrics.fault("store a frame", error)
            return False
        except Exception as error:
            self._metrics.count("refused")
            log.exception("a message could not be stored")
            message.reply(f"it could not be stored ({type(error).__name__})")
        self._inbox.done(message)
        return True

    def _end(self, end: End) -> None:
        """An end without an id is for the latest scan of its name."""
        scan: Scan = end.volume, end.scan_id
        if end.scan_id is None and scan not in self._open:
            scan = next((each for each in reversed(self._open) if each[0] == end.volume), scan)
        volumes = [volume for volume in self._scheduler.volumes() if _scan_of(volume.store) == scan]
        if volumes and not self._stores.is_there():  # its disk may come back
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        refusal = self._loss(scan, end, volumes)
        if scan in self._open:
            volumes = [self._open[scan].volume]
            self._seal(scan, "end", end)
        elif end.count and not volumes:  # this may be all that came of a short scan
            log.warning("an end came for a volume that is not open", volume=end.volume[:200], count=end.count)
        while scan in self._lost:
            self._lost.remove(scan)
        if refusal:
            log.error("a scan has ended without frames that were once stored", volume=end.volume[:200], cause=refusal)
        if volumes and not refusal:
            volumes[-1].reply_when_synced(end.reply)
            self._on_seal()
        else:
            end.reply(refusal)

    def _loss(self, scan: Scan, end: End, volumes: list[LiveVolume]) -> str | None:
        """Why an end must be refused. A scan may be in several stores, of which some are finished."""
        kept = {
            volume.store.uid: volume.store.frame_count()
            for volume in volumes
            if not volume.abandoned and volume.store.is_there()
        }
        if end.frames is None:
            is_whole = scan in self._open and self._open[scan].volume.store.is_whole(end.count)
            return GONE if scan in self._lost and not is_whole else None
        if sum(kept.values()) < end.frames and end.scan_id:
            finished = (entry for entry in self._stores.recent() if (entry["volume"], entry.get("scan_id")) == scan)
            kept |= {entry["uid"]: entry["frames"] for entry in finished}
        if (lacking := end.frames - sum(kept.values())) > 0:
            return (
                f"{lacking:,} of the scan's {end.frames:,} frames are no longer there: "
                "their store was moved, deleted or damaged, or the power was cut"
            )
        return None

    def _store(self, bscan: Frame) -> None:
        scan: Scan = bscan.volume, bscan.scan_id
        owed = []
        if (opened := self._open.get(scan)) and opened.volume.abandoned:
            self._seal(scan, "its store was removed")
        elif opened and (conflict := opened.evidence.conflict(bscan)):
            owed = [(opened.volume.store, frame) for frame in opened.evidence.give_up(bscan)]
            self._seal(scan, conflict)
        if scan not in self._open:
            self._begin(scan, bscan).owed.extend(owed)
        opened = self._open[scan] = self._open.pop(scan)
        opened.volume.last_frame, opened.heard_at, opened.is_replaced = time.monotonic(), self._clock, False
        while opened.owed:
            other, frame = opened.owed[0]
            with suppress(DamagedError):  # then it is missing
                self._add(
                    opened, opened.evidence.adopted(replace(frame, pixels=other.frame(frame.index, frame.repeat)))
                )
            opened.owed.popleft()
        self._add(opened, bscan)

    def _add(self, opened: _Open, bscan: Frame) -> None:
        volume, store = opened.volume, opened.volume.store
        if (doubt := opened.evidence.doubt(bscan)) and store.doubt(doubt):
            store.sync()  # no crash may leave the frame without its mark
        is_new = bscan.repeat not in store.repeat_numbers(bscan.index)
        if is_new:
            if bscan.count and bscan.count != store.attributes["expected"]:
                store.describe(expected=bscan.count, count=bscan.count)
            stale = store.add_frame(
                bscan.index,
                bscan.pixels,
                repeat=bscan.repeat,
                repeats=bscan.repeats,
                time_ns=bscan.time_ns,
                meta=bscan.meta,
                affected=volume.affected,
            )
            self._previews.offer_raw(store, bscan.index, bscan.pixels)
            self._scheduler.stale(volume, stale, (bscan.index, bscan.repeats))
        opened.evidence.saw(bscan, is_new)
        self._metrics.count("received" if is_new else "repeated")

    def _begin(self, scan: Scan, bscan: Frame) -> _Open:
        recipe, arrays = self._record
        said = {"scan_id": bscan.scan_id, "expected": bscan.count, "meta": bscan.meta}
        attributes = new_attributes(bscan.volume, bscan.acquisition, recipe, **said)  # type: ignore[arg-type]
        length = max(bscan.count or FIRST_LENGTH, bscan.index + 1)
        path = self._stores.add(
            bscan.volume, lambda draft: layout.create(draft, attributes, arrays, bscan.pixels, length)
        )
        volume = LiveVolume(VolumeWriter(path), self._recipe)
        while len(self._open) >= MAX_OPEN:
            self._seal(next(iter(self._open)), f"more than {MAX_OPEN} volumes were open")
        for (name, _), other in self._open.items():
            other.is_replaced |= name == bscan.volume
        self._open[scan] = _Open(volume, Evidence(volume.store, self._idle), self._clock)
        self._scheduler.add(volume)
        log.info("volume opened", path=path.name, shape=bscan.pixels.shape, dtype=bscan.pixels.dtype.name)
        return self._open[scan]

    def _pass(self, seconds: float) -> None:
        """Seal the volumes that have gone silent. While the daemon is held up, their frames may be in the socket."""
        if seconds > BREAK_S or self._held:
            for opened in self._open.values():
                opened.evidence.interrupt()
        if seconds > STALL_S or self._held:
            return
        self._clock += seconds
        for scan, opened in list(self._open.items()):
            patience = min(self._idle, REPLACED_S) if opened.is_replaced else self._idle
            if self._clock - opened.heard_at > patience:
                self._seal(scan, f"no frame for {patience:g} s")

    def _seal(self, scan: Scan, reason: str, end: End | None = None) -> None:
        volume = self._open.pop(scan).volume
        volume.store.seal(end.count if end else None, ended=end is not None)
        if not end:
            log.warning("volume sealed without an end", path=volume.name, cause=reason)
            if volume.abandoned or not volume.store.is_there():
                self._lost.append(scan)
        self._scheduler.review(volume)
        self._on_seal()
