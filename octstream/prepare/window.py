"""A slice's window: its own B-scan and the nearby ones, each decoded once and aligned to it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from octstream.kernels.cores import cores
from octstream.kernels.jit import kernel
from octstream.kernels.memo import Memo
from octstream.kernels.plane import sheet
from octstream.kernels.simd import LANES, load, store
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.align import Match, landmarks, match, moved
from octstream.prepare.bscan import BScan, Encoding
from octstream.prepare.repeats import Average, average

MOST_NEIGHBOURS = 4
_NEARBY_UM = 110  # slices further apart than this do not show the same tissue


def has_neighbours(acquisition: Acquisition) -> bool:
    """Whether consecutive slices may show the same tissue."""
    return acquisition.pattern == "raster" and (acquisition.output_spacing_um[0] or 0) <= _NEARBY_UM


@dataclass(frozen=True)
class Position:
    """The frames at one index, decoded and averaged."""

    key: Hashable  # the same for the same frames of a volume, so that work on them can be cached
    average: Average
    marks: np.ndarray  # what alignment goes by
    answer: Memo[Any] = field(default_factory=lambda: Memo(1))  # of a user's model, which sees no neighbours

    @property
    def bscan(self) -> BScan:
        return self.average.bscan


class Aligned(NamedTuple):
    """A window's neighbours and their matches, for kernels. Only the first `used` of each tuple count."""

    used: int
    strips: tuple[np.ndarray, ...]
    shifts: tuple[np.ndarray, ...]
    offsets: tuple[float, ...]
    weights: tuple[float, ...]
    noises: tuple[float, ...]


@dataclass(frozen=True)
class Window:
    index: int
    own: Position
    neighbours: Mapping[int, Position]  # by signed distance, in order: those that show the same tissue
    matches: Mapping[int, Match]  # by signed distance: of every neighbour, trusted or not

    @classmethod
    def alone(cls, position: Position, index: int = 0) -> "Window":
        return cls(index, position, {}, {})

    @property
    def trusted(self) -> dict[int, Match]:
        return {at: self.matches[at] for at in self.neighbours}

    @cached_property
    def aligned(self) -> Aligned:
        """There must be a neighbour."""
        rows = [
            (other.bscan.strips, (found := self.matches[at]).shifts, found.offset, found.weight, found.noise)
            for at, other in self.neighbours.items()
        ]
        return Aligned(len(rows), *zip(*padded(rows), strict=True))

    @cached_property
    def pooled(self) -> np.ndarray:
        """The (strip, depth) strips of the aligned window's mean, which is far cleaner than one slice."""
        return _pooled(self.own.bscan.strips, self.aligned) if self.neighbours else self.own.bscan.strips

    @property
    def frames(self) -> float:
        """How many B-scans like its own the window's mean is worth."""
        matches = self.trusted.values()
        return (1 + sum(found.weight for found in matches)) ** 2 / (
            1 + sum(found.weight * found.trust for found in matches)
        )


def padded[T](items: list[T]) -> tuple[T, ...]:
    """Always as many as a window can have neighbours, so that a kernel is compiled once."""
    return (*items, *items[:1] * (MOST_NEIGHBOURS - len(items)))


class Windows:
    """The windows of one volume, for any thread. A window holds the frames at its index ± `reach`."""

    def __init__(self, frames: Frames, acquisition: Acquisition, reach: int) -> None:
        self.frames, self.acquisition = frames, acquisition
        self.reach = reach if has_neighbours(acquisition) else 0
        self.room = 2 * (2 * self.reach + cores())  # for two places at once: the newest frames, and the backlog
        self._positions: Memo[Position] = Memo(self.room)
        self._matches: Memo[Match] = Memo(MOST_NEIGHBOURS * self.room)

    def around(self, index: int) -> list[int]:
        return [i for i in range(index - self.reach, index + self.reach + 1) if self.frames.count(i)]

    def at(self, index: int) -> Window:
        # The furthest first: the thread on the slice before this one is decoding the others.
        others = {i - index: self.position(i) for i in reversed(self.around(index))}
        own = others.pop(0)
        encoding = own.bscan.encoding
        others = {
            at: other if other.bscan.encoding == encoding else self.position(index + at, encoding)
            for at, other in sorted(others.items())
        }
        with stage("align"):
            # Each pair is matched one way round, which serves both of their windows.
            matches = {
                at: self._match(other, own) if at > 0 else self._match(own, other).reversed()
                for at, other in reversed(others.items())
            }
        return Window(index, own, {at: other for at, other in others.items() if matches[at].trust > 0}, matches)

    def position(self, index: int, encoding: Encoding | None = None) -> Position:
        def decode() -> Position:
            mean = average(self.frames.read(index), self.acquisition, encoding)
            with stage("align"):
                return Position(key, mean, landmarks(mean.bscan.strips))

        key = index, self.frames.count(index), encoding
        return self._positions.get(key, decode)

    def release(self) -> None:
        self._positions.clear()
        self._matches.clear()

    def _match(self, later: Position, earlier: Position) -> Match:
        key = later.key, earlier.key
        return self._matches.get(key, lambda: match(later.bscan, later.marks, earlier.bscan, earlier.marks))


@kernel
def _pooled(own: np.ndarray, others: Aligned) -> np.ndarray:
    result, share = sheet(len(own), own.shape[1]), 1.0
    for t in range(others.used):
        share += others.weights[t]
    for s in range(len(own)):
        for z in range(0, own.shape[1], LANES):
            store(result, (s, z), load(own, (s, z)) * (1 / share))
        for t in range(others.used):
            strips, shift = others.strips[t], int(np.rint(others.shifts[t][s]))
            offset, weight = np.float32(others.offsets[t]), np.float32(others.weights[t] / share)
            for z in range(0, own.shape[1], LANES):
                value = moved(strips, s, z, shift, offset, load(own, (s, z)))
                store(result, (s, z), load(result, (s, z)) + weight * value)
    return result
