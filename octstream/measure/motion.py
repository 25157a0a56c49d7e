"""Whether the eye moved between two slices: in depth by the retina's row, and sideways by its vessels' shadows."""

import base64
from dataclasses import dataclass

import numpy as np

_JUMP = 0.25  # of the retina's thickness, some 70 µm
_SLANT = 2  # strips by which a slanting vessel may move from one slice to the next
_SAME, _BETTER = 0.6, 0.3  # a correlation that chance does not give, and by how much it must beat that in place
_FEWEST_STRIPS = 48  # among fewer, chance does give it


def packed(shadows: np.ndarray) -> str:
    """A byte for each strip, as text."""
    return base64.b64encode((shadows * (127 / (abs(shadows).max() or 1))).astype(np.int8)).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.int8).astype(float)


def jumped(rows: float, thickness: float) -> bool:
    """Whether a step in depth is more than breath and pulse give."""
    return bool(abs(rows) > _JUMP * thickness)


@dataclass(frozen=True)
class Likeness:
    """The highest correlation of two slices' shadows."""

    in_place: float
    shifted: float  # by up to a third of the width

    @property
    def slipped(self) -> bool:
        """The same vessels are seen, but further along."""
        return self.shifted > max(_SAME, self.in_place + _BETTER)


def compared(before: np.ndarray, after: np.ndarray) -> Likeness:
    count, scale = len(after), float(before @ before * (after @ after)) ** 0.5
    if len(before) != count or count < _FEWEST_STRIPS or not scale:
        return Likeness(0.0, 0.0)
    fits, still, reach = np.correlate(before, after, "full"), count - 1, count // 3
    in_place, shifted = fits[still - _SLANT : still + _SLANT + 1].max(), fits[still - reach : still + reach + 1].max()
    return Likeness(float(in_place) / scale, float(shifted) / scale)
