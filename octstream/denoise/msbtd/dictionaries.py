"""MSBTD's dictionaries for one volume, each learned once however many threads want it."""

import hashlib
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from octstream.denoise.msbtd import origins
from octstream.denoise.msbtd.coding import Multiscale
from octstream.denoise.msbtd.first import first_estimate
from octstream.denoise.msbtd.multiscale import learn
from octstream.kernels.cores import cores
from octstream.kernels.memo import Memo
from octstream.kernels.plane import as_plane
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.bscan import BScan
from octstream.prepare.repeats import Average, average, contrast

Sourced = tuple[Multiscale, dict[str, Any]]  # with a JSON-ready note of where it came from

_references: Memo[Sourced] = Memo(2)  # a daemon or a batch uses one reference for every volume


class Reference:
    """The averaged B-scan, or the (repeat, depth, A-scan) stack, that a user gives MSBTD to learn from."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.digest = pixels.shape, pixels.dtype.str, hashlib.sha256(pixels.tobytes()).digest()


def learn_reference(reference: np.ndarray) -> Sourced:
    """Average a (repeat, depth, A-scan) reference and learn from it. Nothing is cached, so a benchmark can time it."""
    mean = average(dict(enumerate(reference)), Acquisition())
    return learn(mean.bscan.image, mean.bscan.noise), {"source": "reference"} | (
        {"left_out": mean.left_out} if mean.frames > 1 else {}
    )


def _learn_noisy(bscan: BScan) -> Multiscale:
    """From a few frames or one, whose noise would otherwise be learned as structure."""
    variance = as_plane(np.broadcast_to(bscan.noise.typical**2, bscan.image.shape))
    return learn(first_estimate(bscan.image, variance), bscan.noise)


class Dictionaries:
    """They come from the reference; else from the repeated positions; else from neighbouring slices, or the one."""

    def __init__(self, reference: Reference | None, acquisition: Acquisition, frames: Frames, nearby: bool) -> None:
        self._reference, self._acquisition, self._frames = reference, acquisition, frames
        self._reach = origins.NEIGHBOURS if nearby else 0
        self._learned: Memo[Sourced] = Memo(cores() + 2)
        self._improvised = False

    @property
    def awaited(self) -> bool:
        return self._reference is None and not self._frames.repeated()

    def affected(self, index: int) -> list[int]:
        """The held slices that a new frame at this index may change."""
        if self._reference is None and self._frames.count(index) > 1:
            return origins.dependents(self._frames, index)
        # Any frame may move the neighbours that are averaged, but that matters only once a slice has used them.
        return list(self._frames.held()) if self._improvised and self.awaited else [index]

    def get(self, index: int, position: Callable[[int], Average]) -> Sourced:
        """`position` gives the average of the frames at an index."""
        if (reference := self._reference) is not None:
            dictionary, note = _references.get(reference.digest, lambda: learn_reference(reference.pixels))
        elif (origin := origins.nearest_repeated(self._frames, index)) is not None:
            dictionary, note = self._learned.get(
                (origin, self._frames.count(origin)),
                lambda: (_learn_noisy(position(origin).bscan), {"source": "repeats", "index": origin}),
            )
        else:
            self._improvised = True
            dictionary, note = self._learned.get(len(self._frames.held()), self._from_neighbours)
        return dictionary, deepcopy(note)

    def release(self) -> None:
        self._learned.clear()

    def _from_neighbours(self) -> Sourced:
        """Section 4 of the paper. Of the two runs the clearer is taken, since a blink may have spoilt the other."""
        runs = []
        for run in origins.away_from_fovea(self._frames, self._reach):
            frames = {index: min(self._frames.read(index).items())[1] for index in run}
            mean = average(frames, self._acquisition)
            runs.append((mean.bscan, [index for index in run if index not in mean.left_out]))
        bscan, used = max(runs, key=lambda pair: contrast(pair[0]))
        note = {"source": "neighbours", "indices": used} if len(used) > 1 else {"source": "image", "index": used[0]}
        return _learn_noisy(bscan), note
