"""A slice's anatomy as the denoisers want it: at the size of its B-scan, which may be binned and is not upsampled."""

import numpy as np

from octstream.model.layers import upside_down
from octstream.prepare.bscan import BScan
from octstream.segment.anatomy import Anatomy


def labels_of(anatomy: Anatomy, bscan: BScan) -> np.ndarray:
    rows, columns = bscan.encoding.binning
    return anatomy.labels[::rows, :: columns * anatomy.labels.shape[1] // bscan.frame.shape[1]]


def way_up(anatomy: Anatomy) -> int:
    """The step through the rows that leads from the vitreous to the sclera: 1, or −1 if the retina is upside down."""
    return -1 if upside_down(anatomy.boundaries[:, ::16]) else 1
