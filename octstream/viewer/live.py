"""What the viewer needs of a daemon, if there is one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.store.writer import VolumeWriter


@dataclass(frozen=True, eq=False)
class Shot:
    """The newest slice of a volume that is being stored."""

    store: VolumeWriter
    index: int
    pixels: np.ndarray
    enhanced: bool
    time: float  # on the monotonic clock, when the last frame that it is made of came


@dataclass(frozen=True, eq=False)
class Aim:
    """The newest slice of a stream that is not recorded. It is nowhere but here."""

    volume: str
    index: int
    acquisition: Acquisition
    raw: np.ndarray
    slice: Slice
    time: float


@dataclass(frozen=True, eq=False)
class Unfinished:
    store: VolumeWriter  # current to the frame
    last_frame: float  # on the monotonic clock


class Live(Protocol):
    @property
    def source(self) -> str:
        """Where frames are awaited from."""

    def is_ready(self) -> bool:
        """Whether the kernels are loaded."""

    def status(self) -> Mapping[str, Any]:
        """The fields of the last `status` message."""

    def newest(self) -> Shot | Aim | None:
        """What a live view should show now."""

    def unfinished(self) -> Mapping[str, Unfinished]:
        """The volumes in the daemon's hands, by path."""
