"""Enhance a slice, store it, and only then announce it."""

from collections.abc import Callable
from dataclasses import replace

from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.preview import Previews
from octstream.daemon.publisher import Publisher
from octstream.daemon.schedule import Scheduler, Task
from octstream.model.errors import InputError
from octstream.wire.published import SliceMessage


class Worker:
    """`run` is called on one thread for each core."""

    def __init__(self, scheduler: Scheduler, publisher: Publisher, previews: Previews, metrics: Metrics) -> None:
        self._scheduler, self._publisher, self._previews, self._metrics = scheduler, publisher, previews, metrics

    def run(self, wake_keeper: Callable[[], object]) -> None:
        while task := self._scheduler.take():
            fault = None
            try:
                self._enhance(task)
            except OSError as error:
                fault = error
            except Exception as error:
                self._metrics.count("failed")
                where = {"path": task.volume.name, "index": task.slice_index}
                log.error("a slice stays raw", **where, cause=str(error), exc_info=not isinstance(error, InputError))
            self._scheduler.done(task, fault)
            if fault or self._scheduler.is_done(task.volume):
                wake_keeper()

    def _enhance(self, task: Task) -> None:
        store, index = task.volume.store, task.slice_index
        revision = store.revision(index)
        with self._metrics.timed("enhance"):
            done = task.volume.compute(index)
        with self._metrics.timed("store_slice"):
            store.add_slice(index, done, revision)
        with self._metrics.timed("publish"):
            if lacks := store.lacks:
                done = replace(done, **dict.fromkeys(lacks))  # type: ignore[arg-type]
            message = SliceMessage.stored(store, task.volume.name, index, done)
            self._publisher.slice(message, raw=lambda: store.plane("raw/0", index))
        if cause := done.notes.get("segmenter_failed"):
            self._metrics.count("segmenter_failed")
            where = {"path": task.volume.name, "index": index, "segmenter": store.attributes.get("segmenter")}
            log.error("the segmenter failed, and a slice has no layers", **where, cause=cause)
        self._metrics.count("enhanced")
        if task.fed_at is not None:
            self._previews.offer_enhanced(store, index, done.enhanced, task.fed_at)
