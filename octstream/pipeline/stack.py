"""The frames of a volume that is already whole."""

from collections.abc import Mapping, Sequence

import numpy as np

from octstream.model.errors import InputError
from octstream.model.scan import MAX_REPEATS, MAX_SLICES


class Stack:
    """Frames from a sequence of B-scans, in which each run of `repeats` was taken at one position."""

    def __init__(self, bscans: Sequence[np.ndarray] | np.ndarray, repeats: int = 1) -> None:
        if not isinstance(repeats, int | np.integer) or not 1 <= repeats <= MAX_REPEATS:
            raise InputError(f"repeats must be a whole number from 1 to {MAX_REPEATS:,}, not {repeats!r}")
        if len(bscans) % repeats:
            raise InputError(f"{len(bscans)} B-scans do not divide into runs of {repeats} repeats")
        self._bscans, self._repeats, self._held = bscans, int(repeats), range(len(bscans) // repeats)
        if not 1 <= len(self._held) <= MAX_SLICES:
            raise InputError(f"a volume has 1 to {MAX_SLICES:,} slices, not {len(self._held):,}")

    def held(self) -> range:
        return self._held

    def repeated(self) -> range:
        return self._held if self._repeats > 1 else range(0)

    def count(self, index: int) -> int:
        return self._repeats if index in self._held else 0

    def run_length(self, index: int) -> int:
        return self._repeats

    def read(self, index: int) -> Mapping[int, np.ndarray]:
        return {n: self._bscans[index * self._repeats + n] for n in range(self.count(index))}
