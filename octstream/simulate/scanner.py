"""A simulated scanner that speaks the real protocol."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from octstream.simulate.phantom import Phantom
from octstream.wire.sender import Sender


def patient(number: int, slices: int = 100, depth: int = 450, width: int = 900) -> Phantom:
    """A series of eyes in which each kind of lesion soon comes up."""
    lesions = ({"drusen": 9, "foci": 4}, {}, {"fluid": 4, "foci": 8}, {"nerve_head": True})[number % 4]
    return Phantom(slices, depth, width, seed=number, **lesions)


def scan(sender: Sender, volume: str, phantom: Phantom, *, rate: float | None = None, repeats: int = 1) -> int:
    """Acquire one volume, at `rate` B-scans a second or as fast as they can be drawn. Returns its slices."""
    clean = lru_cache(1)(phantom.clean)
    random = np.random.default_rng(phantom.seed)

    def bscans() -> Iterator[np.ndarray]:
        for index in range(phantom.slices):
            for _ in range(repeats):
                yield phantom.speckled(clean(index), random)

    fields = {"count": phantom.slices, "spacing_um": phantom.spacing_um, "meta": {"simulated": True}}
    return sender.play(volume, bscans(), rate=rate, repeats=repeats, **fields)
