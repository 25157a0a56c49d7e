"""What every writer is told of a volume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from octstream.model.scan import Acquisition


@dataclass(frozen=True)
class VolumeHeader:
    """What a file says of its volume."""

    shape: tuple[int, ...]  # slice, depth, A-scan
    dtype: np.dtype
    spacing_um: Sequence[float | None] = (None, None, None)
    identity: Mapping[str, str] = field(default_factory=dict)  # by DICOM keyword; only DICOM files carry it
    derivation: str = ""  # how the pixels came about
    acquisition: Acquisition = field(default_factory=Acquisition)  # for its eye, pattern and directions
    locations: Any = None  # where a DICOM source put each frame. It may come from a store's `meta`, and be anything
    labels: bool = False  # the pixels are the numbers of regions
