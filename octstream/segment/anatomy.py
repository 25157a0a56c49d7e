"""Segment a slice's window, and label it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import as_plane
from octstream.kernels.stages import stage
from octstream.model.layers import upside_down
from octstream.prepare.bscan import encode
from octstream.prepare.window import Window
from octstream.segment.labels import labelled
from octstream.segment.pooling import steadied
from octstream.segment.protocol import Reduced, Segmentation, Segmenter, SegmenterError


@dataclass(frozen=True)
class Anatomy:
    """Four of a slice's outputs. They have the frame's rows, and `upsample` times its columns."""

    boundaries: np.ndarray
    confidence: np.ndarray
    fluid: np.ndarray
    labels: np.ndarray
    notes: dict[str, Any] = field(default_factory=dict)  # the segmenter's
    way: int = 1  # the step through the rows that leads from the vitreous to the sclera: −1 if it is upside down


def find_anatomy(segmenter: Segmenter, window: Window, upsample: int = 1) -> Anatomy:
    """Where the segmenter fails there are no layers, but still the dark and the bright regions, and a note of why."""
    bscan = window.own.bscan
    with stage("segment"):
        frame = bscan.frame
        if window.own.average.frames > 1:
            frame = encode(as_plane(bscan.image), bscan, dtype=np.dtype(np.float32))
        binning, linear = bscan.encoding.binning, bscan.encoding.linear
        small = Reduced(bscan.image, steadied(window), bscan.strip_width, binning, linear, bscan.hidden)
        try:
            found = segmenter.segment(frame, small)
        except SegmenterError as error:
            found = replace(Segmentation.nothing(*frame.shape), notes={"segmenter_failed": str(error)})
        found = widened(found, upsample) if upsample > 1 else found
    with stage("regions"):
        boundaries, confidence = _in_frame(*map(np.ascontiguousarray, (found.boundaries, found.confidence)))
        flipped = upside_down(boundaries[:, ::8])
        labels = labelled(window, found.boundaries, upsample, flipped)
        return Anatomy(boundaries, confidence, found.fluid, labels, found.notes, -1 if flipped else 1)


@kernel
def _in_frame(boundaries: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the stretches that have run off it."""
    (count, width), rows, sure = boundaries.shape, np.empty_like(boundaries), np.empty_like(confidence)
    for k in range(count):
        for x in range(width):
            known = np.isfinite(boundaries[k, x])
            rows[k, x], sure[k, x] = boundaries[k, x] if known else np.nan, confidence[k, x] if known else 0
    return rows, sure


def widened(found: Segmentation, factor: int) -> Segmentation:
    """With `factor` columns for each A-scan, the first of which is the A-scan itself."""
    rows, (depth, width) = _interpolated(np.ascontiguousarray(found.boundaries, np.float32), factor), found.fluid.shape
    fluid = found.fluid.repeat(factor, axis=1) if found.fluid.max() else np.zeros((depth, width * factor), np.uint8)
    return Segmentation(rows, found.confidence.repeat(factor, axis=1), fluid, found.notes)


@kernel
def _interpolated(rows: np.ndarray, factor: int) -> np.ndarray:
    count, width = rows.shape
    result = np.empty((count, width * factor), np.float32)
    for x in range(width):
        # Where one boundary begins or ends, all are held level, since moving only some could cross them.
        following = min(x + 1, width - 1)
        for k in range(count):
            following = following if np.isfinite(rows[k, x]) == np.isfinite(rows[k, following]) else x
        for k in range(count):
            step = (rows[k, following] - rows[k, x]) / factor if np.isfinite(rows[k, x]) else 0.0
            for phase in range(factor):
                result[k, x * factor + phase] = rows[k, x] + phase * step
    return result
