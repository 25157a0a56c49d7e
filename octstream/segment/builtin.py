"""The built-in segmenter."""

import numpy as np

from octstream.kernels.plane import as_plane
from octstream.prepare.noise import measure
from octstream.segment.gtdp import segment
from octstream.segment.protocol import Segmentation, Strips


class BuiltIn:
    name = "built-in"

    def segment(self, frame: np.ndarray, strips: Strips) -> Segmentation:
        result, image = Segmentation.nothing(*frame.shape), as_plane(strips.image)
        if layers := segment(image, measure(as_plane(image.T)), 1.0, None):
            places = (np.arange(frame.shape[1]) + 0.5) / strips.cell[1] - 0.5
            for k, rows in enumerate(np.where(layers.seen & ~layers.beyond, layers.edges, np.nan)):
                result.boundaries[k] = strips.cell[0] * np.interp(places, np.arange(len(rows)), rows)
            result.confidence[...] = np.isfinite(result.boundaries)
        return result
