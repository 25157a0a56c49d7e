"""The slope of the layers, which the search for similar patches follows."""

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.simd import LANES
from octstream.model.scan import BOUNDARIES
from octstream.prepare.bscan import BScan
from octstream.segment.anatomy import Anatomy

_LEADING = tuple(map(BOUNDARIES.index, ("ilm", "opl_onl", "is_os", "bruch")))  # the tissue between them follows these
_RUN = 24  # columns either way over which a slope is taken


def slopes(anatomy: Anatomy, bscan: BScan) -> np.ndarray | None:
    """(row, 16 columns) of the B-scan, in rows for a column. None unless the layers are found somewhere."""
    (depth, width), way = bscan.image.shape, anatomy.way
    step = bscan.encoding.binning[1] * anatomy.labels.shape[1] // bscan.frame.shape[1]
    rows = anatomy.boundaries[list(_LEADING)[::way], ::step] / bscan.encoding.binning[0]
    known = np.isfinite(rows)
    if not known.any(axis=1).all():
        return None
    centres = np.arange(LANES // 2, width + LANES // 2, LANES)
    left, here, right = (
        np.array([np.interp(centres + by, np.flatnonzero(k), row[k]) for row, k in zip(rows, known, strict=True)])
        for by in (-_RUN, 0, _RUN)
    )
    runs = np.minimum(centres + _RUN, width - 1) - np.maximum(centres - _RUN, 0)
    return _between(np.maximum.accumulate(here), (right - left) / runs, depth)


@kernel
def _between(rows: np.ndarray, slopes: np.ndarray, depth: int) -> np.ndarray:
    result = np.empty((depth, rows.shape[1]), np.float32)
    for vector in range(rows.shape[1]):
        k = 0
        for z in range(depth):
            while k < len(rows) - 2 and z > rows[k + 1, vector]:
                k += 1
            share = min(max((z - rows[k, vector]) / max(rows[k + 1, vector] - rows[k, vector], 1.0), 0.0), 1.0)
            result[z, vector] = slopes[k, vector] + share * (slopes[k + 1, vector] - slopes[k, vector])
    return result
