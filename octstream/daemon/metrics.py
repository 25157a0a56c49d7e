"""Counts, stage times and health: what `status`, /metrics and /healthz report."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from octstream.daemon.logs import log
from octstream.model.verdicts import REASONS, VERDICTS
from octstream.store.attributes import Summary

STAGES = ("receive", "store_raw", "enhance", "store_slice", "publish", "preview", "sync", "aim")
COUNTS = {
    "received": ("frames_received", "Frames stored raw"),
    "missing": ("frames_missing", "Slices of finished volumes whose frame never came"),
    "repeated": ("frames_repeated", "Frames dropped because the same one was held"),
    "refused": ("frames_refused", "Messages that were malformed or past a limit"),
    "enhanced": ("slices_enhanced", "Slices enhanced and stored"),
    "failed": ("slices_failed", "Slices whose reconstruction raised an error"),
    "unrecorded": ("frames_unrecorded", "Frames that came with record: false"),
    "aimed": ("slices_aimed", "Those of them that were enhanced and published"),
    "segmenter_failed": ("slices_segmenter_failed", "Slices that have no layers because a user's segmenter failed"),
    "missing_repeats": ("repeats_missing", "Announced repeats of finished volumes that never came"),
    "complete": ("volumes_complete", "Volumes finished with every slice"),
    "incomplete": ("volumes_incomplete", "Volumes finished with frames missing, slices raw, or no known end"),
    "doubtful": ("volumes_doubtful", "Volumes finished that may hold more than one scan"),
    "abandoned": ("volumes_abandoned", "Volumes whose store was moved, deleted or damaged before they were finished"),
    **{verdict: (f"volumes_{verdict}", f"Volumes finished with the verdict {verdict}") for verdict in VERDICTS},
}
GAUGES = {
    "healthy": ("healthy", "1 while /healthz answers 200"),
    "received_fps": ("received_per_second", "Frames stored raw in a second, of late"),
    "enhanced_fps": ("enhanced_per_second", "Slices enhanced in a second, of late"),
    "backlog": ("backlog_slices", "Slices stored raw and not yet enhanced"),
    "unstored": ("unstored_messages", "Messages held in memory because the disk did not take them"),
    "open": ("open_volumes", "Volumes that are not sealed"),
    "free_bytes": ("disk_free_bytes", "Free space on the store's disk"),
    "disk_low": ("disk_low", "1 while free space is below the warning level"),
}


class Metrics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(COUNTS, 0)
        self._reasons = dict.fromkeys(REASONS, 0)
        self._history = deque([(time.monotonic(), 0, 0)], maxlen=2)
        self._faults: dict[str, str] = {}
        self._gauges: dict[str, Any] = {}
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        buckets = (0.0002, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.2, 1, 5)
        seconds = Histogram("octstream_stage_seconds", "Time in each stage", ["stage"], buckets=buckets, registry=None)
        self._registry.register(seconds)
        self._stages = {stage: seconds.labels(stage) for stage in STAGES}

    def count(self, name: str, more: int = 1) -> None:
        with self._lock:
            self._counts[name] += more

    def count_volume(self, finished: Summary) -> None:
        for name in filter(None, (finished["state"], finished["verdict"], finished["doubts"] and "doubtful")):
            self.count(str(name))
        self.count("missing", finished["missing"])
        self.count("missing_repeats", finished["missing_repeats"])
        for reason in finished["reasons"]:
            self._reasons[reason] += 1

    def counts(self) -> dict[str, int]:
        return dict(self._counts)

    def timed(self, stage: str) -> AbstractContextManager:
        return self._stages[stage].time()

    def observe(self, stage: str, seconds: float) -> None:
        self._stages[stage].observe(seconds)

    def fault(self, task: str, error: OSError | None) -> None:
        """Say whether the disk failed at a task or, with None, served it."""
        if error:
            cause = f"cannot {task}: {error.strerror or type(error).__name__}"  # a path would show a volume's name
            if self._faults.get(task) != cause:
                log.error("the disk failed", cause=cause)
            self._faults[task] = cause
        elif self._faults.pop(task, None):
            log.info("the disk works again", task=task)

    @property
    def problem(self) -> str | None:
        return "; ".join(list(self._faults.values())) or None

    def sample(self, **gauges: Any) -> dict[str, Any]:
        """Take the gauges' values, about once a second, and return the fields of a `status` message."""
        counts, now = self.counts(), time.monotonic()
        then, received, enhanced = self._history[0]
        self._history.append((now, counts["received"], counts["enhanced"]))
        span = max(now - then, 1e-3)
        self._gauges = gauges | {
            "received_fps": round((counts["received"] - received) / span, 1),
            "enhanced_fps": round((counts["enhanced"] - enhanced) / span, 1),
        }
        return self._gauges | counts

    def collect(self) -> Iterator[Metric]:
        for key, value in self.counts().items():
            yield CounterMetricFamily(f"octstream_{COUNTS[key][0]}", COUNTS[key][1], value)
        reasons = CounterMetricFamily("octstream_verdict_reasons", "Finished volumes with a reason", labels=["reason"])
        for reason, value in self._reasons.items():
            reasons.add_metric([reason], value)
        yield reasons
        for key, (name, meaning) in GAUGES.items():
            yield GaugeMetricFamily(f"octstream_{name}", meaning, self._gauges.get(key, 0))

    def text(self) -> bytes:
        return generate_latest(self._registry)
