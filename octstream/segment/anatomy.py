"""Segment a slice's window, and label it."""

from dataclasses import dataclass

import numpy as np

from octstream.kernels.plane import as_plane
from octstream.kernels.resample import binned, strips
from octstream.kernels.stages import stage
from octstream.prepare.window import Window
from octstream.segment.labels import labelled
from octstream.segment.protocol import Segmenter, Strips


@dataclass(frozen=True)
class Anatomy:
    """Four of a slice's outputs. They have the frame's rows, and `upsample` times its columns."""

    boundaries: np.ndarray
    confidence: np.ndarray
    fluid: np.ndarray
    labels: np.ndarray


def find_anatomy(segmenter: Segmenter, window: Window, upsample: int = 1) -> Anatomy:
    bscan = window.own.bscan
    with stage("segment"):
        binning = bscan.encoding.binning
        hidden: np.ndarray | None = None
        if bscan.hidden is not None:
            hidden = as_plane(bscan.hidden)
            hidden = strips(hidden if binning == (1, 1) else binned(hidden, binning), bscan.strip_width)
        cell = binning[0], binning[1] * bscan.strip_width
        found = segmenter.segment(bscan.frame, Strips(window.pooled, cell, hidden)).widened(upsample)
    with stage("regions"):
        known, labels = np.isfinite(found.boundaries), labelled(window, found.boundaries, upsample)
        return Anatomy(
            np.where(known, found.boundaries, np.float32("nan")), found.confidence * known, found.fluid, labels
        )
