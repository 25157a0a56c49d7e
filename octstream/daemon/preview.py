"""A picture of the newest slice, up to 30 times a second, made only while someone subscribes."""

import io
import threading
import time
from dataclasses import dataclass

import numpy as np

from octstream.daemon.metrics import Metrics
from octstream.daemon.publisher import Publisher
from octstream.store.reader import StoredVolume

INTERVAL_S = 1 / 30
RAW_AFTER_S = 0.4  # raw frames are shown when none has been enhanced for this long
MAX_SIDE = 1024


@dataclass(frozen=True, eq=False)
class Shot:
    store: StoredVolume
    index: int
    pixels: np.ndarray
    enhanced: bool
    time: float  # when the last frame that it is made of came


def to_grey(pixels: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
    """8 bits for display. Without `limits`, uint8 is kept and any other type is stretched over its own values."""
    if pixels.dtype == np.uint8 and limits is None:
        return pixels
    with np.errstate(all="ignore"):
        values = pixels.astype(np.float32)
        if limits is None:
            sample = values[::4, ::4][np.isfinite(values[::4, ::4])]
            limits = tuple(np.percentile(sample, (1, 99.9))) if sample.size else (0, 1)
        low, high = limits
        return np.nan_to_num((values - np.float32(low)) * np.float32(255 / (high - low or 1))).clip(0, 255).astype("u1")


class Previews:
    def __init__(self, publisher: Publisher, metrics: Metrics) -> None:
        self._publisher, self._metrics = publisher, metrics
        self._lock = threading.Lock()
        self._raw: Shot | None = None
        self._unanswered_since = 0.0
        self._newest: Shot | None = None

    def offer_raw(self, store: StoredVolume, index: int, pixels: np.ndarray) -> None:
        now = time.monotonic()
        with self._lock:
            if self._raw is None:
                self._unanswered_since = now
            self._raw = Shot(store, index, pixels, False, now)

    def offer_enhanced(self, store: StoredVolume, index: int, pixels: np.ndarray, fed_at: float) -> None:
        with self._lock:
            shown = self._newest
            if shown is None or (fed_at, index) >= (shown.time, shown.index):
                self._newest, self._raw = Shot(store, index, pixels, True, fed_at), None

    def newest(self) -> Shot | None:
        """What a live view should show now."""
        with self._lock:
            if self._raw and time.monotonic() - self._unanswered_since > RAW_AFTER_S:
                self._newest = self._raw
            return self._newest

    def run(self, stop: threading.Event) -> None:
        sent, pause = None, 0.0
        while not stop.wait(pause):
            began, shot = time.monotonic(), self.newest()
            if shot and shot is not sent and self._publisher.wants("preview"):
                with self._metrics.timed("preview"):
                    self._publish(sent := shot)
            pause = max(began + INTERVAL_S - time.monotonic(), 0.01)

    def _publish(self, shot: Shot) -> None:
        from PIL import Image

        step = -(-max(shot.pixels.shape) // MAX_SIDE)
        grey = np.ascontiguousarray(to_grey(shot.pixels[::step, ::step], shot.store.acquisition.range))
        Image.fromarray(grey).save(image := io.BytesIO(), "JPEG", quality=80)
        fields = {"volume": shot.store.volume, "path": shot.store.path.name, "index": shot.index}
        self._publisher.send("preview", fields | {"format": "jpeg", "enhanced": shot.enhanced}, [image.getvalue()])
