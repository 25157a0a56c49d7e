"""A scan of any length for timing, made before the clock starts."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from octstream.simulate.phantom import Phantom

_DRAWN = 8


class Sweep(Sequence):
    """A few slices of the phantom, swept back and forth, so that neighbours are always nearby tissue."""

    def __init__(self, slices: int, shape: tuple[int, int], dtype: np.dtype) -> None:
        # A retina and its choroid fill the same share of any frame, about two fifths.
        eye = Phantom(_DRAWN, *shape, seed=200, depth_um=1500 / shape[0], drusen=3)
        self._slices, frames = slices, eye.volume().astype(np.float32)
        if dtype.kind == "f":
            frames /= 255
        elif dtype.itemsize > 1:
            frames *= 16
        elif dtype.kind == "i":
            frames -= 128
        self._frames = frames.astype(dtype)

    def of_length(self, slices: int) -> Self:
        other = copy(self)
        other._slices = slices
        return other

    def __len__(self) -> int:
        return self._slices

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self._frames[abs(range(self._slices)[index] % (2 * _DRAWN - 2) - (_DRAWN - 1))]
