"""Tell the frames that show one place from blinks and saccades, by normalised cross-correlation (NCC).

Plain NCC falls with the noise, so no one limit would suit every scanner. Here each product pairs a strip with the next
strip: the layers run on from one to the other and the speckle does not, which leaves the NCC of the tissue alone.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from octstream.prepare.align import landmarks

_DIM = 0.3  # a frame with less than this share of the others' layering, in energy, is a blink
_JUDGES = 5  # frames that are compared with one another, to find the most typical
# Of 1 − NCC with that frame: what is always accepted, how many times the usual value is too, and what never is.
_ALWAYS, _TIMES_USUAL, _NEVER = 0.02, 3.0, 0.1


def layering(strips: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
    """What is compared of a (strip, depth) plane: its layers, and NaN where `visible` is false."""
    layers = landmarks(strips)
    return layers.copy() if visible is None else np.where(visible, layers, np.float32(np.nan))


def energy(layers: np.ndarray) -> tuple[float, float]:
    """The sum of the squares of what is not noise, and how far chance may have moved that sum."""
    each = (layers[1:] * layers[:-1]).sum(axis=1, dtype=float)
    return float(each.sum()), 3 * math.sqrt(float(np.square(np.diff(each)).sum()) / 2)


def mismatch(a: np.ndarray, b: np.ndarray) -> float:
    """1 − NCC of two registered layerings where both are visible, less what chance could explain."""
    both = ~np.isnan(a + b)
    if both.mean() < 0.2:
        return 1.0
    a, b = (np.where(both, each, np.float32(0)) for each in (a, b))
    a, b = (each / np.float32(math.sqrt(max(*energy(each), 1e-30))) for each in (a, b))
    difference, doubt = energy(a - b)
    return max(difference - doubt, 0.0) / 2


def judges(numbers: Sequence[int], most: int = _JUDGES) -> Sequence[int]:
    """A few of the frames, evenly spread, to speak for all."""
    return numbers[:: math.ceil(len(numbers) / most)]


def least_energy(energies: Collection[float]) -> float:
    """What a frame must show, given what some do, not to be a blink. One of those always does."""
    usual = float(np.quantile(list(energies), 0.75, method="higher"))
    return min(_DIM * usual, usual)


def most_typical(energies: Mapping[int, float], apart: Callable[[int, int], float]) -> int:
    """A frame that the others agree with. `apart` registers two and gives their mismatch, so it is asked sparingly."""
    some = judges(list(energies))
    if len(some) <= 2:  # two cannot outvote each other, but one cut short by a blink shows less
        return some[-1] if energies[some[-1]] > 1.15 * energies[some[0]] else some[0]
    totals = {}
    for one in some:
        mismatches = [min(apart(*sorted((one, other))), 2 * _NEVER) for other in some if other != one]
        if np.median(mismatches) <= _ALWAYS:
            return one
        totals[one] = sum(mismatches)
    return min(totals, key=totals.__getitem__)


def most_mismatch(mismatches: Collection[float]) -> float:
    """The most that eyes which hold still would give, judging by some frames' mismatch with the most typical one."""
    usual = float(np.quantile(list(mismatches), 0.25, method="lower")) if mismatches else 0.0
    return min(_ALWAYS + _TIMES_USUAL * usual, _NEVER)
