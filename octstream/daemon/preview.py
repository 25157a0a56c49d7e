"""A picture of the newest slice, up to 30 times a second, made only while someone subscribes."""

import io
import threading
import time
from typing import Any

import numpy as np

from octstream.daemon.metrics import Metrics
from octstream.daemon.publisher import Publisher
from octstream.measure.display import bscan_greys
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.store.writer import VolumeWriter
from octstream.viewer.live import Aim, Shot

INTERVAL_S = 1 / 30
UNWANTED_S = 0.2  # between looks for a subscriber
RAW_AFTER_S = 0.4  # raw frames are shown when none has been enhanced for this long
RECORDING_FIRST_S = 1.0  # a stream that is not recorded is shown once no recorded frame has come for this long
MAX_SIDE = 1024


class Previews:
    def __init__(self, publisher: Publisher, metrics: Metrics) -> None:
        self._publisher, self._metrics = publisher, metrics
        self._lock = threading.Lock()
        self._raw: Shot | None = None
        self._unanswered_since = 0.0
        self._newest: Shot | None = None
        self._aim: Aim | None = None

    def offer_raw(self, store: VolumeWriter, index: int, pixels: np.ndarray) -> None:
        now = time.monotonic()
        with self._lock:
            if self._raw is None:
                self._unanswered_since = now
            self._raw = Shot(store, index, pixels, False, now)

    def offer_enhanced(self, store: VolumeWriter, index: int, pixels: np.ndarray, fed_at: float) -> None:
        with self._lock:
            shown = self._newest
            if shown is None or (fed_at, index) >= (shown.time, shown.index):
                self._newest, self._raw = Shot(store, index, pixels, True, fed_at), None

    def offer_unrecorded(self, volume: str, index: int, acquisition: Acquisition, raw: np.ndarray, done: Slice) -> None:
        self._aim = Aim(volume, index, acquisition, raw, done, time.monotonic())

    def newest(self) -> Shot | Aim | None:
        """What a live view should show now."""
        with self._lock:
            if self._raw and time.monotonic() - self._unanswered_since > RAW_AFTER_S:
                self._newest = self._raw
            aim, shot = self._aim, self._newest
            return aim if aim and (shot is None or aim.time > shot.time + RECORDING_FIRST_S) else shot

    def run(self, stop: threading.Event) -> None:
        sent, pause = None, 0.0
        while not stop.wait(pause):
            began, shot, is_wanted = time.monotonic(), self.newest(), self._publisher.wants("preview")
            if is_wanted and shot and shot is not sent:
                with self._metrics.timed("preview"):
                    self._publish(sent := shot)
            pause = max(began + INTERVAL_S - time.monotonic(), 0.01) if is_wanted else UNWANTED_S

    def _publish(self, shot: Shot | Aim) -> None:
        from PIL import Image

        fields: dict[str, Any] = {"index": shot.index, "format": "jpeg", "record": isinstance(shot, Shot)}
        if isinstance(shot, Shot):
            pixels, acquisition = shot.pixels, shot.store.acquisition
            fields |= {"volume": shot.store.volume, "path": shot.store.path.name, "uid": shot.store.uid}
            fields |= {"enhanced": shot.enhanced}
        else:
            pixels, acquisition = shot.slice.enhanced, shot.acquisition
            fields |= {"volume": shot.volume, "path": None, "uid": None, "enhanced": True}
        step = -(-max(pixels.shape) // MAX_SIDE)
        grey = np.ascontiguousarray(bscan_greys(pixels[::step, ::step], acquisition.range))
        Image.fromarray(grey).save(image := io.BytesIO(), "JPEG", quality=80)
        self._publisher.send("preview", fields, [image.getvalue()])
