"""What every writer is told of a volume."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class VolumeHeader:
    """What a file says of its volume."""

    shape: tuple[int, ...]  # slice, depth, A-scan
    dtype: np.dtype
    spacing_um: Sequence[float | None] = (None, None, None)
    identity: Mapping[str, str] = field(default_factory=dict)  # by DICOM keyword; only DICOM files carry it
    derivation: str = ""  # how the pixels came about
