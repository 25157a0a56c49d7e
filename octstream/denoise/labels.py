"""A slice's anatomy as the denoisers want it: at the size of its B-scan, which may be binned and is not upsampled."""

import numpy as np

from octstream.prepare.bscan import BScan
from octstream.segment.anatomy import Anatomy


def labels_of(anatomy: Anatomy, bscan: BScan) -> np.ndarray:
    rows, columns = bscan.encoding.binning
    return anatomy.labels[::rows, :: columns * anatomy.labels.shape[1] // bscan.frame.shape[1]]
