"""Whether the eye moved between two slices, by the retina's depth, its course, and the shadows of its vessels."""

import base64
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_JUMP = 0.25  # of the retina's thickness, some 70 µm: more than breath and pulse give
_SLANT = 2  # strips by which a slanting vessel may move from one slice to the next
_SAME, _BETTER = 0.55, 0.3  # a correlation that chance does not give, and by how much it must beat that in place
_FEWEST_STRIPS = 48  # among fewer, chance does give it
_ALIKE, _TORN = 0.45, 0.45  # the least correlation on either side, and the share of it that is left at a tear
_BENT, _TURNED = 0.012, 0.04  # a change of course, and one that only a saccade gives, over the retina's thickness
_UNUSUAL = 8  # times the change of course on either side. A steady eye gives up to 5
_NEARBY = 4  # pairs of slices on each side


def packed(shadows: np.ndarray) -> str:
    """A byte for each strip, as text."""
    return base64.b64encode(shadows.tobytes()).decode()


def displaced(shifts: list[float], thickness: float) -> bool:
    """For a slice by itself: whether the one before it, aligned by these evenly spread shifts, lay deeper or tilted."""
    if len(shifts) < 4:
        return False
    # A curved retina that moves along the B-scan tilts all along it, as no lesion does.
    tilts = sorted((far - near) / 2 for near, far in zip(shifts, shifts[len(shifts) // 2 :], strict=False))
    least = max(tilts[len(tilts) // 4], -tilts[-1 - len(tilts) // 4])
    return abs(sorted(shifts)[len(shifts) // 2]) > _JUMP * thickness or least > _TURNED * thickness


def moves(slices: Mapping[int, Mapping[str, Any]]) -> dict[int, bool]:
    """The slices, of these in order, before which the eye moved. True for a saccade, which tears the maps apart."""
    pairs = [(slices[before], slices[after], after) for before, after in pairwise(slices) if after == before + 1]
    if not pairs:
        return {}
    thickness = float(np.median([each["retina_px"] for each in slices.values()]))
    in_place, shifted = np.array([_correlations(_unpacked(one), _unpacked(other)) for one, other, _ in pairs]).T
    changes = np.array([(one["course"], other["course"]) for one, other, _ in pairs], float)
    steps = _medians(changes := changes[:, 1] - changes[:, 0])
    bends = _medians(abs(changes - steps[:, None]))

    # Fixation and disease set what is usual, so each pair is held against those on either side of it.
    usual = np.minimum(*_either_side(in_place))
    torn = (in_place < _TORN * usual) & (in_place < usual - _BETTER) & (usual > _ALIKE)
    bent = (bends > _BENT * thickness) & (bends > _UNUSUAL * np.maximum(*_either_side(bends)))
    slipped = (shifted > _SAME) & (shifted > in_place + _BETTER)  # the same vessels are seen, but further along
    saccades = slipped | (bent & (torn | (bends > _TURNED * thickness)))
    slope = _medians(steps[None]) if len(steps) > 2 else 0
    moved = saccades | torn | bent | (abs(steps - slope) > _JUMP * thickness)
    return {pairs[n][2]: bool(saccades[n]) for n in np.flatnonzero(moved)}


def _correlations(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The highest of two slices' shadows: in place, and shifted by up to a third of the width."""
    before, after = before.astype(float), after.astype(float)
    count, scale = len(after), float(before @ before * (after @ after)) ** 0.5
    if len(before) != count or count < _FEWEST_STRIPS or not scale:
        return 0.0, 0.0
    fits, still, reach = np.correlate(before, after, "full").tolist(), count - 1, count // 3
    return max(fits[still - _SLANT : still + _SLANT + 1]) / scale, max(fits[still - reach : still + reach + 1]) / scale


def _unpacked(notes: Mapping[str, Any]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(notes["shadows"]), np.int8)


def _medians(rows: np.ndarray) -> np.ndarray:
    """Of what is not NaN in each row, and NaN for a row with nothing else."""
    ranked, counts = np.sort(rows), np.isfinite(rows).sum(axis=1, keepdims=True)
    return np.take_along_axis(ranked, np.hstack([(counts - 1) // 2, counts // 2]), 1).mean(axis=1)


def _either_side(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median of the few values before each, and of the few after. NaN at the two ends."""
    medians = _medians(sliding_window_view(np.pad(values, _NEARBY, constant_values=np.nan), _NEARBY))
    return medians[: len(values)], medians[_NEARBY + 1 :]
