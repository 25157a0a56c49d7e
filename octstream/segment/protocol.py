"""What a segmenter is given, and what it gives back."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from octstream.model.scan import BOUNDARIES


@dataclass(frozen=True)
class Strips:
    """The window's mean on a logarithmic scale, with a few A-scans averaged into each of about 112 strips."""

    image: np.ndarray  # (strip, depth) float32
    cell: tuple[int, int]  # the rows and the columns of the frame that make one of its pixels
    hidden: np.ndarray | None = None  # (strip, depth): the share of each pixel that is padding


@dataclass(frozen=True)
class Segmentation:
    """At the size of the frame."""

    boundaries: np.ndarray  # (8, A-scan) float32 rows. NaN for none, and ±inf for one that has run off the frame
    confidence: np.ndarray  # (8, A-scan) float32: the probability of lying within 15 µm of the truth
    fluid: np.ndarray  # (depth, A-scan) uint8: see `FLUIDS`

    @classmethod
    def nothing(cls, depth: int, width: int) -> "Segmentation":
        rows = np.full((len(BOUNDARIES), width), np.nan, np.float32)
        return cls(rows, np.zeros_like(rows), np.zeros((depth, width), np.uint8))

    def widened(self, factor: int) -> "Segmentation":
        """With `factor` columns for each A-scan, the first of which is the A-scan itself."""
        if factor == 1:
            return self
        own = self.boundaries.repeat(factor, axis=1)
        following = np.concatenate([own[:, factor:], own[:, -factor:]], axis=1)
        shares = np.resize(np.arange(factor, dtype=np.float32) / factor, own.shape[1])
        # Where one boundary begins or ends, all are held level, since moving only some could cross them.
        same = (np.isfinite(own) == np.isfinite(following)).all(axis=0) & np.isfinite(own)
        with np.errstate(invalid="ignore"):
            rows = np.where(same, own * (1 - shares) + following * shares, own)
        return Segmentation(rows, self.confidence.repeat(factor, axis=1), self.fluid.repeat(factor, axis=1))


class SegmenterError(Exception):
    """A segmenter has no usable answer for one slice, which goes without layers. The message says why."""


class Segmenter(Protocol):
    """Any thread may call it, and equal arguments must give equal results."""

    name: str  # what a store records of it

    def segment(self, frame: np.ndarray, strips: Strips) -> Segmentation:
        """`frame` is the slice on the scanner's scale: its one frame, or the average of its repeats.

        `strips` is the same place, smaller and far cleaner. May raise SegmenterError.
        """
