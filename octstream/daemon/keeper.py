"""Keep the stores durable, off the frames' path: sync them, finish them, and watch the disk."""

import errno
import os
import shutil
import threading
import time
from contextlib import suppress

from octstream.daemon.evidence import doubts_from_meta
from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.publisher import Publisher
from octstream.daemon.schedule import Scheduler
from octstream.daemon.volume import LiveVolume
from octstream.kernels.scheduling import never_interrupt
from octstream.model.errors import InputError
from octstream.store.folder import StoreFolder, journal_size, summary

SYNC_S, PROBE_S, WARN_S = 0.3, 1.0, 600.0
RECONNECT_S = 1.0  # a volume is announced once, so after a restart subscribers get this long to come back


class Keeper:
    def __init__(
        self, stores: StoreFolder, scheduler: Scheduler, publisher: Publisher, metrics: Metrics, warn_bytes: float
    ) -> None:
        self._stores, self._scheduler, self._publisher, self._metrics = stores, scheduler, publisher, metrics
        self._warn_bytes = warn_bytes
        self._woken = threading.Event()
        self._listed: set[str] = set()  # the stores whose own names are on the disk
        self._probed = self._warned = -float("inf")
        self._announce_from = time.monotonic() + RECONNECT_S
        self.free_bytes = 0
        self._probe()

    @property
    def disk_low(self) -> bool:
        return self.free_bytes < self._warn_bytes

    def wake(self) -> None:
        self._woken.set()

    def run(self, stop: threading.Event) -> None:
        """Makes one whole round after `stop` is set."""
        never_interrupt()
        while True:
            began, stopping = time.monotonic(), stop.is_set()
            self._woken.clear()
            self._round()
            if began - self._probed > PROBE_S:
                self._probe()
            if stopping:
                return
            self._woken.wait(max(began + SYNC_S - time.monotonic(), 0))

    def _round(self) -> None:
        fault = None
        for volume in self._scheduler.volumes():
            try:
                self._keep(volume)
            except OSError as error:
                if isinstance(error, FileNotFoundError) and self._stores.is_there():
                    self._abandon(volume)
                else:
                    fault = error
            except InputError:  # it is damaged, or something else has its path
                self._abandon(volume)
        self._metrics.fault("sync a store", fault)
        faults = (volume.fault for volume in self._scheduler.volumes())
        self._metrics.fault("store a slice", next(filter(None, faults), None))

    def _keep(self, volume: LiveVolume) -> None:
        store = volume.store
        with store.lock:
            done, replies = self._scheduler.is_done(volume), list(volume.end_replies)
        if volume.abandoned or ((volume.fault or replies) and not store.is_there()):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        if store.unsynced:
            with self._metrics.timed("sync"):
                store.sync()
        if store.uid not in self._listed:
            self._stores.sync()
            self._listed.add(store.uid)
        for reply in replies:
            volume.end_replies.remove(reply)
            reply(None)
        if done and self._may_announce():
            self._finish(volume)

    def _may_announce(self) -> bool:
        return time.monotonic() >= self._announce_from

    def _finish(self, volume: LiveVolume) -> None:
        for cause in doubts_from_meta(volume.store):
            volume.store.doubt(cause)
        volume.store.finish()
        fields = summary(volume.name, volume.store.attributes)
        before = journal_size(self._stores.folder)
        self._stores.retire(volume.store.path, fields)
        self._forget(volume)
        self._metrics.count_volume(volume.store.attributes)
        told = "path", "state", "count", "missing", "missing_repeats", "failed", "verdict", "reasons"
        log.info("volume finished", **{key: fields[key] for key in told})
        for cause in fields["doubts"]:
            log.warning("a store may hold more than one scan", path=volume.name, cause=cause)
        for warning in fields["warnings"]:
            log.warning("a volume needs attention", path=volume.name, cause=warning)
        self._publisher.volume(fields, (before, journal_size(self._stores.folder)))

    def _abandon(self, volume: LiveVolume) -> None:
        log.error("a store was removed or damaged before it was finished", path=volume.name)
        self._metrics.count("abandoned")
        volume.abandoned = True
        self._forget(volume)

    def _forget(self, volume: LiveVolume) -> None:
        self._scheduler.remove(volume)
        self._listed.discard(volume.store.uid)
        volume.close()

    def _probe(self) -> None:
        """An idle daemon must know of a failed disk before a patient sits down."""
        self._probed = time.monotonic()
        try:
            with suppress(OSError):
                self.free_bytes = shutil.disk_usage(self._stores.folder).free
            self._stores.probe()
        except OSError as error:
            self._metrics.fault("write to the store", error)
        else:
            self._metrics.fault("write to the store", None)
        if self.disk_low and self._probed - self._warned > WARN_S:
            self._warned = self._probed
            log.warning("the store's disk is nearly full", free_gb=round(self.free_bytes / 1e9, 2))
