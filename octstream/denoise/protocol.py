"""What a method of denoising gives the pipeline."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from octstream.prepare.window import Window, Windows
from octstream.segment.anatomy import Anatomy


class Denoiser(Protocol):
    """One is made for each volume, and any thread may call it."""

    windows: Windows  # as wide as the method needs
    learns: bool  # from this volume's frames, so that any repeat may change any slice

    @property
    def waiting(self) -> bool:
        """True while no slice is worth computing before the volume ends."""

    def affected(self, index: int) -> Iterable[int]:
        """The held slices whose result may have changed, now that a frame has been added at `index`."""

    def denoise(self, window: Window, anatomy: Anatomy) -> tuple[np.ndarray, dict[str, Any]]:
        """The slice as a plane, on the scale of its B-scan and `upsample` times as wide, and any notes on it."""

    def release(self) -> None:
        """Drop whatever is cached."""
