"""What a segmenter is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from octstream.model.scan import BOUNDARIES


@dataclass(frozen=True)
class Reduced:
    """A slice in float32 on a logarithmic scale, with its padding filled in, and the mean of its window."""

    image: np.ndarray  # (depth, A-scan): the slice alone
    strips: np.ndarray  # (strip, depth): the aligned window's mean, in about 112 strips, which is far cleaner
    strip_width: int  # the columns of `image` in a strip. The last strip may overlap the one before it
    binning: tuple[int, int]  # the rows and the columns of the frame in a pixel of `image`
    linear: bool  # the frame is on a linear scale, and these are its natural logarithm
    hidden: np.ndarray | None  # at the frame's size: its padding and dead pixels, if it has any


@dataclass(frozen=True)
class Segmentation:
    """At the size of the frame."""

    boundaries: np.ndarray  # (8, A-scan) float32 rows. NaN for none, and ±inf for one that has run off the frame
    confidence: np.ndarray  # (8, A-scan) float32: the probability of lying within 15 µm of the truth
    fluid: np.ndarray  # (depth, A-scan) uint8: see `FLUIDS`
    notes: dict[str, Any] = field(default_factory=dict)  # JSON-ready facts to keep with the slice

    @classmethod
    def nothing(cls, depth: int, width: int) -> "Segmentation":
        rows = np.full((len(BOUNDARIES), width), np.nan, np.float32)
        return cls(rows, np.zeros_like(rows), np.zeros((depth, width), np.uint8))


class SegmenterError(Exception):
    """A segmenter has no usable answer for one slice, which goes without layers. The message says why."""


class Segmenter(Protocol):
    """Any thread may call it, and equal arguments must give equal results."""

    @property
    def name(self) -> str:
        """What a store records of it."""

    def segment(self, frame: np.ndarray, reduced: Reduced) -> Segmentation:
        """`frame` is the slice on the scanner's scale: its one frame, or the average of its repeats.

        May raise SegmenterError.
        """
