"""The one display stretch: which values are shown as black and as white."""

import math
from dataclasses import dataclass

import numpy as np

MAP = 0.5, 99.5  # percentiles, so that a few wild values decide nothing
BSCAN = 20, 99.9  # the first lies within the noise
_SAMPLE_SIDE = 256
_SANE = 1e36


@dataclass(frozen=True)
class Stretch:
    low: float
    high: float
    log: bool = False  # whether the greys between them follow the logarithm

    @classmethod
    def of(
        cls,
        image: np.ndarray,
        percentiles: tuple[float, float] = MAP,
        *,
        within: tuple[float, float] | None = None,
        log: bool = False,
    ) -> "Stretch":
        """From a sample of the finite values `within` a declared range. `flat` if they are all alike, or none."""
        values = sample(image).astype(float)
        least, most = within or (-_SANE, _SANE)
        values = values[(least <= values) & (values <= most)]
        if log := bool(log and (values > 0).any()):
            values = values[values > 0]
        if not values.size:
            return cls(0.0, 0.0)
        low, high = np.percentile(values, percentiles)
        return cls(float(low), float(high), log) if low < high else cls(float(values.min()), float(values.max()), log)

    @property
    def flat(self) -> bool:
        return self.high <= self.low

    def greys(self, image: np.ndarray) -> np.ndarray:
        """As uint8. NaN is black."""
        with np.errstate(all="ignore"):
            values, low, high = image.astype(np.float32), self.low, self.high
            if self.log:
                values, low, high = np.log(values), math.log(low), math.log(high)
            values = (values - np.float32(low)) * np.float32(255 / (high - low or 1))
            return np.rint(np.fmin(np.fmax(values, 0), 255)).astype(np.uint8)


def sample(image: np.ndarray) -> np.ndarray:
    """At most 256 evenly spread values along each axis."""
    return image[tuple(np.s_[:: max(math.ceil(side / _SAMPLE_SIDE), 1)] for side in image.shape)]


def bscan_greys(frame: np.ndarray, declared: tuple[float, float] | None = None, *, log: bool = False) -> np.ndarray:
    """A B-scan as uint8: over its `declared` range, or as it is if it has 8 bits, or else stretched."""
    if declared and not log:
        return Stretch(*declared).greys(frame)
    if frame.dtype == np.uint8 and not log:
        return frame
    return Stretch.of(frame, BSCAN, within=declared, log=log).greys(frame)
