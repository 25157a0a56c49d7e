"""A simulated scanner that speaks the real protocol."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from octstream.simulate.phantom import Phantom
from octstream.wire.sender import Sender

_PATIENTS: tuple[dict[str, Any], ...] = (
    {"oedema": 1, "exudates": 5, "foci": 20},
    {},
    {"drusen": 14, "subretinal": 1, "hyaloid": True},
    {"nerve_fibre": 0.5, "membrane": True},
)


def patient(number: int, slices: int = 100, depth: int = 450, width: int = 900) -> Phantom:
    """A series of eyes in which each kind of lesion soon comes up."""
    lesions = _PATIENTS[number % len(_PATIENTS)]
    return Phantom(
        slices, depth, width, seed=number, slice_um=min(6600 / slices, 250), field_um=6600, shift_um=100, **lesions
    )


def scan(sender: Sender, volume: str, phantom: Phantom, *, rate: float | None = None, repeats: int = 1) -> int:
    """Acquire one volume, at `rate` B-scans a second or as fast as they can be drawn. Returns its slices."""
    clean = lru_cache(1)(phantom.clean)
    random = np.random.default_rng(phantom.seed)

    def bscans() -> Iterator[np.ndarray]:
        for index in range(phantom.slices):
            for _ in range(repeats):
                yield phantom.speckled(clean(index), random)

    fields = {"count": phantom.slices, "spacing_um": phantom.spacing_um, "meta": {"simulated": True}}
    return sender.play(
        volume, bscans(), eye=phantom.side, pattern=phantom.pattern, rate=rate, repeats=repeats, **fields
    )
