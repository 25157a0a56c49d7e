"""Streams with `record: false`: enhance and publish the newest frame, and store nothing.

They pass the inbox, the recorder and the scheduler by, so that they can neither hold up nor displace a recorded frame.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from octstream.daemon.logs import log
from octstream.daemon.metrics import Metrics
from octstream.daemon.preview import Previews
from octstream.daemon.publisher import Publisher
from octstream.kernels.scheduling import never_interrupt
from octstream.model.errors import InputError
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.rolling import Line, Lines, Rolling
from octstream.pipeline.warm_up import warm_up_apart
from octstream.segment.builtin import BuiltIn
from octstream.wire.messages import STALE_S, End, Frame
from octstream.wire.published import SliceMessage

MAX_STREAMS = 4
IDLE_S = 10.0  # then a stream's last frames are let go


class _Stream:
    def __init__(self, frame: Frame) -> None:
        self.acquisition, self._kind = frame.acquisition, _kind(frame)
        self.lines, self.last_frame = Lines(frame.acquisition), time.monotonic()
        self.rolling: Rolling | None = None
        self.came = self.published = 0  # the number of the last frame that did

    def takes(self, frame: Frame) -> bool:
        """A scanner may describe only its first frame."""
        return _kind(frame) == self._kind and frame.acquisition in (self.acquisition, Acquisition())


def _kind(frame: Frame) -> tuple:
    return frame.scan_id, frame.pixels.shape, frame.pixels.dtype


class _Waiting(NamedTuple):
    stream: _Stream
    frame: Frame
    line: Line
    number: int
    time: float

    @property
    def forward(self) -> np.ndarray:
        return self.frame.pixels[:, ::-1] if self.line.backward else self.frame.pixels


class Aiming:
    """`offer` is for the receiver's thread, and `run` is called on `threads` of its own."""

    def __init__(self, recipe: Recipe, publisher: Publisher, previews: Previews, metrics: Metrics) -> None:
        # MSBTD without a reference learns from a whole volume, and there is none.
        self._cold = recipe.method == "msbtd" and recipe.reference is None
        self._recipe = replace(recipe, method="ssr") if self._cold else recipe
        self._publisher, self._previews, self._metrics = publisher, previews, metrics
        self._changed, self._publishing = threading.Condition(), threading.Lock()
        self._streams: dict[str, _Stream] = {}  # by name, longest silent first
        self._waiting: dict[str, _Waiting] = {}  # each stream's newest frame, longest unserved first

    def offer(self, message: Frame | End) -> None:
        """Never waits for a frame to be enhanced: one that is still waiting is passed over."""
        if isinstance(message, End):
            with self._changed:
                self._streams.pop(message.volume, None)
            return message.reply(None)
        try:
            self._recipe.check(message.acquisition)
        except InputError as error:
            self._metrics.count("refused")
            log.warning("message refused", cause=str(error))
            return message.reply(str(error))
        with self._changed:
            if not self._streams:
                log.info("aiming: these frames are not recorded", volume=message.volume[:200])
            stream = self._streams.pop(name := message.volume, None)
            self._streams[name] = stream = stream if stream and stream.takes(message) else _Stream(message)
            stream.came, stream.last_frame = stream.came + 1, time.monotonic()
            line = stream.lines.of(message.index, message.repeat, message.repeats)
            self._waiting[name] = _Waiting(stream, message, line, stream.came, stream.last_frame)
            for each in (self._streams, self._waiting):
                if len(each) > MAX_STREAMS:
                    del each[next(iter(each))]
            self._changed.notify()
        self._metrics.count("unrecorded")
        message.reply(None)

    def threads(self, most: int) -> int:
        """With two, a frame is begun when it comes even if the last is not done. A user's model would queue them."""
        return min(most, 2 if isinstance(self._recipe.segmenter, BuiltIn) else 1)

    def run(self, stopping: Callable[[], bool]) -> None:
        never_interrupt()
        while not stopping():
            try:
                if taken := self._take():
                    self._serve(*taken)
            except Exception:
                self._metrics.count("failed")
                log.exception("a frame that is not recorded could not be enhanced")

    def _take(self) -> tuple[_Waiting, Callable[[], Slice]] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, 0.1)
            now = time.monotonic()
            self._streams = {name: each for name, each in self._streams.items() if now - each.last_frame < IDLE_S}
            waiting = self._waiting.pop(next(iter(self._waiting))) if self._waiting else None
            if waiting is None or now - waiting.time > STALE_S:
                return None
            stream = waiting.stream
            stream.rolling = stream.rolling or Rolling(self._recipe, stream.acquisition)
            return waiting, stream.rolling.add(waiting.line.number, waiting.forward, waiting.time)

    def _serve(self, waiting: _Waiting, enhance: Callable[[], Slice]) -> None:
        with self._publishing:
            if self._cold:
                warm_up_apart(self._recipe, lambda: log.info("compiling the kernels for aiming, this first time"))
                self._cold = False
        with self._metrics.timed("aim"):
            done = enhance()
        frame, acquisition = waiting.frame, waiting.stream.acquisition
        marks = {"scan_id": frame.scan_id, "time_ns": frame.time_ns, "record": False}
        message = SliceMessage.of(done, frame.volume, None, frame.index, acquisition.output_spacing_um, **marks)
        with self._publishing:
            if waiting.number < waiting.stream.published:  # the other thread was quicker with a later frame
                return
            waiting.stream.published = waiting.number
            self._publisher.slice(message, raw=lambda: frame.pixels)
            self._previews.offer_unrecorded(frame.volume, frame.index, acquisition, waiting.forward, done)
        self._metrics.count("aimed")
        if cause := done.notes.get("segmenter_failed"):
            log.error("the segmenter failed, and a slice has no layers", index=frame.index, cause=cause)
