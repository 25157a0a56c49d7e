"""Segmentation-based sparse reconstruction with a learned coder, which the `default` profile runs.

Each slice's speckle is made symmetric, and the aligned window is averaged. What is truly empty is smoothed. Every other
patch of the mean and of the slice is coded jointly on its layer's atoms, and the codes draw the image.
"""

from typing import Any

import numpy as np

from octstream.denoise.cells import drawn
from octstream.denoise.labels import labels_of
from octstream.denoise.ssr.coder import Coder
from octstream.denoise.ssr.members import members
from octstream.kernels.memo import Memo
from octstream.kernels.plane import Scratch, plane
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.speckle import Unskewed, unskewed
from octstream.prepare.window import Position, Window, Windows
from octstream.segment.anatomy import Anatomy

REACH = 2  # the window is T = 5 slices

_RESULT = Scratch()


class Ssr:
    """The `Denoiser` of one volume."""

    learns = waiting = False

    def __init__(self, coder: Coder, strength: float, frames: Frames, acquisition: Acquisition) -> None:
        self.windows = Windows(frames, acquisition, REACH)
        self._coder, self._strength = coder, strength
        self._slices: Memo[Unskewed] = Memo(self.windows.room)

    def affected(self, index: int) -> list[int]:
        return self.windows.around(index)

    def denoise(self, window: Window, anatomy: Anatomy) -> tuple[np.ndarray, dict[str, Any]]:
        coder, bscan, way = self._coder, window.own.bscan, anatomy.way
        # The furthest first: the thread on the slice before this one is at work on the others.
        slices = {at: self._slice(each) for at, each in sorted({0: window.own, **window.neighbours}.items())[::-1]}
        found = members(window, slices, labels_of(anatomy, bscan), way, coder.settings, self._strength)
        strength = self._strength * window.own.average.strength_factor
        with stage("code"):
            (depth, width), (rows, columns) = bscan.image.shape, coder.settings.cell
            result = plane((depth, width * coder.upsample), _RESULT)
            upright = drawn(found.levels, (rows, columns * coder.upsample), result[::way])
            coder.add_coded(found.planes, found.regions, found.facts, upright, strength)
        return result, {}

    def release(self) -> None:
        self._slices.clear()

    def _slice(self, position: Position) -> Unskewed:
        def prepare() -> Unskewed:
            with stage("speckle"):
                return unskewed(position.bscan)

        return self._slices.get(position.key, prepare)
