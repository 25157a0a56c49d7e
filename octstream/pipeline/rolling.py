"""Enhance a stream that is not stored. A slice's window is the last few frames of its line, so it waits for none."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.prepare.sweeps import is_odd
from octstream.prepare.window import has_neighbours

MAX_LINES = 16  # that a scanner may go round, each with a window of its own
FRESH_S = 1.0  # after a longer pause the eye may be another's, and the window starts again
_APART = 2**40  # the places of two lines' frames, so that no window holds both


class Line(NamedTuple):
    number: int  # the same for frames that show the same tissue
    backward: bool


class Lines:
    """Tells which frames of a stream belong together, from the place of each. It must be shown them all."""

    def __init__(self, acquisition: Acquisition) -> None:
        goes_on = has_neighbours(acquisition) or acquisition.pattern == "circle"
        self._steps, self._bidirectional = (0, -1, 1) if goes_on else (0,), acquisition.bidirectional
        self._numbers, self._by_index = count(), dict[int, int]()  # each line under its latest index; oldest first
        self._place, self._odd = (-1, 0), False

    def of(self, index: int, repeat: int = 0, repeats: int = 1) -> Line:
        near = (index + step for step in self._steps if index + step in self._by_index)
        before = next(near, None)
        self._by_index[index] = number = next(self._numbers) if before is None else self._by_index.pop(before)
        if len(self._by_index) > MAX_LINES:
            del self._by_index[next(iter(self._by_index))]
        self._odd = not self._odd if (index, repeat) == self._place else is_odd(index, repeat, repeats)
        self._place = index, repeat
        return Line(number, self._bidirectional and self._odd)


class Rolling:
    """The newest frame of a line is enhanced as the last slice of a volume would be."""

    def __init__(self, recipe: Recipe, acquisition: Acquisition) -> None:
        spacing = acquisition.spacing_um and (None, *acquisition.spacing_um[1:])
        self._frames: dict[int, np.ndarray] = {}  # by place: a line's frames have consecutive ones
        self._lines: dict[int, tuple[int, float]] = {}  # the place and time of each one's newest; oldest first
        self._starts, self._seen = count(0, _APART), _Seen()
        self._job = Job(
            recipe, replace(acquisition, pattern="raster", spacing_um=spacing, bidirectional=False), self._seen
        )

    def add(self, line: int, frame: np.ndarray, time: float) -> Callable[[], Slice]:
        """Take a frame that runs forward, from one thread at a time. Any thread may call the result, to enhance it."""
        if line in self._lines and time - self._lines[line][1] > FRESH_S:
            del self._lines[line]
        place = self._lines.pop(line)[0] + 1 if line in self._lines else next(self._starts)
        self._lines[line], frames = (place, time), self._frames | {place: frame}
        if len(self._lines) > MAX_LINES:
            del self._lines[next(iter(self._lines))]
        kept = (newest - back for newest, _ in self._lines.values() for back in range(self._job.reach + 1))
        self._frames = {at: frames[at] for at in kept if at in frames}
        return partial(self._enhance, self._frames, place)

    @property
    def kept(self) -> int:
        return len(self._frames)

    def _enhance(self, frames: Mapping[int, np.ndarray], place: int) -> Slice:
        self._seen.frames = frames
        return self._job.compute(place)


class _Seen(threading.local):
    """The `Frames` of a rolling job. Each thread sees them as they were when its own frame came."""

    frames: Mapping[int, np.ndarray] = {}

    def held(self) -> Collection[int]:
        return self.frames.keys()

    def repeated(self) -> Collection[int]:
        return ()

    def count(self, index: int) -> int:
        return int(index in self.frames)

    def run_length(self, index: int) -> int:
        return 1

    def read(self, index: int) -> Mapping[int, np.ndarray]:
        return {0: self.frames[index]}
