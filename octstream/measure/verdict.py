"""Whether a scan should be taken again, from the figures of its slices. No pixel is read here."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from octstream.measure import motion
from octstream.model.verdicts import REASONS

Notes = Mapping[str, Any]

_DARK_DB, _USELESS_DB, _WEAK_DB = 0.0, 6.0, 8.0  # noise alone measures about -4 dB, and a sound single frame 10 or more
_DIM_WEAK_DB = 13.0  # for a picture that is dim as well
_DIMMED, _DIMMED_DB = 0.35, 8.0  # a fall from the volume's usual contrast, and one from its usual signal
_LONGEST_BLINK = 0.25  # of the slices, for one through which something is still seen
_CUT, _BADLY_CUT = 0.08, 0.25  # shares of a slice's width
_DOUBT, _WHOLE = 0.35, 0.55  # the most doubt, and the least share of the width with both of the retina's sides
# The share of its slices that a reason must spoil before a scan is to be repeated. Doubt never does: disease causes it.
_REPEAT_FROM = {"no_retina": 0.1, "blink": 0.02, "cut_off": 0.03, "motion": 0.05, "weak_signal": 0.2, "missing": 0.02}


@dataclass(frozen=True)
class Verdict:
    verdict: str
    flagged: dict[str, list[int]]  # the slices behind each reason, in the order of REASONS


def flags(notes: Notes, *, dim: bool = False, moved: bool = False, segmented: bool = True) -> list[str]:
    """The reasons that a slice gives by itself."""
    seen, signal, cut = notes["retina_row"] is not None, notes["signal_db"], notes["cut"] >= _CUT
    if not seen and signal < _DARK_DB:
        return ["blink"]
    weak = signal < (_DIM_WEAK_DB if dim else _WEAK_DB)
    applies = {
        "no_retina": not seen and not cut and segmented,
        "cut_off": cut and segmented,
        "motion": moved and not weak,
        "weak_signal": weak,
        "uncertain": not segmented or (seen and (notes["doubt"] > _DOUBT or (notes["whole"] < _WHOLE and not cut))),
    }
    return [reason for reason in REASONS if applies.get(reason)]


def judge(count: int, notes: Mapping[int, Notes], *, raster: bool, also: Collection[str] = ()) -> Verdict:
    """Of `count` slices. Only in a `raster` of close slices does one look like the next, so that motion shows.

    `also` are reasons for a review that no slice gives.
    """
    slices = {index: notes[index] for index in sorted(notes) if "flags" in notes[index]}
    reasons = _in_context(slices)
    flagged = {reason: [index for index in slices if reason in reasons[index]] for reason in REASONS}
    steady = {index: each for index, each in slices.items() if "shadows" in each and reasons[index] <= {"uncertain"}}
    moves = motion.moves(steady) if raster else {}
    flagged |= {"motion": list(moves), "missing": [n for n in range(count) if n not in notes]}

    flagged["uncertain"] = sorted({*flagged["uncertain"], *notes.keys() - slices.keys()})  # enhanced with no figures

    spoiled = {reason: sum(not _slight(reason, slices.get(n)) for n in flagged[reason]) for reason in _REPEAT_FROM}
    repeat = any(moves.values()) or any(
        number >= _REPEAT_FROM[reason] * count for reason, number in spoiled.items() if number
    )
    flagged = {reason: found for reason, found in flagged.items() if found or reason in also}
    return Verdict("repeat" if repeat else "review" if flagged else "good", flagged)


def _slight(reason: str, notes: Notes | None) -> bool:
    """Whether most of what this slice shows can still be used."""
    if notes is None or notes["retina_row"] is None:
        return False
    if reason == "cut_off":
        return _CUT <= notes["cut"] < _BADLY_CUT
    return reason == "weak_signal" and _USELESS_DB <= notes["signal_db"] < _WEAK_DB


def _in_context(slices: Mapping[int, Notes]) -> dict[int, set[str]]:
    """Each slice's reasons, in the light of the others: a dark slice is a blink only if the eye was open elsewhere."""
    reasons = {index: set(each["flags"]) - {"motion"} for index, each in slices.items()}
    seen = [each for each in slices.values() if each["retina_row"] is not None]
    if not seen:
        return {
            index: found if "uncertain" in found else found - {"blink", "cut_off"} | {"no_retina"}
            for index, found in reasons.items()
        }

    upside_down = 2 * sum(each["upside_down"] for each in seen) > len(seen)
    for index, each in slices.items():
        if each["retina_row"] is not None and each["upside_down"] != upside_down:  # a mirror image, from past the edge
            reasons[index].add("cut_off")

    contrast, signal = (_upper_quartile(each[key] for each in seen) for key in ("contrast", "signal_db"))

    def dimmed(index: int) -> bool:
        own = slices[index]
        fallen = own["signal_db"] < min(signal - _DIMMED_DB, _DIM_WEAK_DB)
        return "cut_off" not in reasons[index] and (fallen or (own["contrast"] or math.inf) < _DIMMED * contrast)

    for run in _runs(slices, dimmed):
        if len(run) == 1 and reasons[run[0]] <= {"uncertain"} and slices[run[0]]["signal_db"] > signal - _DIMMED_DB:
            continue  # some exports scale each slice to its brightest spot
        brief = len(run) <= max(_LONGEST_BLINK * len(slices), 1)
        reasons |= {index: {"blink" if brief or "blink" in reasons[index] else "weak_signal"} for index in run}
    for index, found in reasons.items():  # where the whole scan is weak, some slices are too weak to show anything
        if {"no_retina", "weak_signal"} <= found or ("blink" in found and not dimmed(index)):
            reasons[index] = {"weak_signal"}

    # A retina that left by the edge of the frame is still cut off when nothing of it is left to see.
    for run in _runs(slices, lambda index: slices[index]["retina_row"] is None):
        if any("cut_off" in reasons.get(index, ()) for index in (run[0] - 1, *run, run[-1] + 1)):
            ends_in_view = all(index in slices for index in (run[0] - 1, run[-1] + 1))
            if not (ends_in_view and all(reasons[index] == {"blink"} for index in run)):
                reasons |= {index: {"cut_off"} for index in run}
    return reasons


def _runs(indices: Iterable[int], chosen: Callable[[int], bool]) -> list[list[int]]:
    return [list(run) for taken, run in groupby(indices, chosen) if taken]


def _upper_quartile(values: Iterable[float | None]) -> float:
    ranked = sorted(value for value in values if value is not None)
    return ranked[len(ranked) * 3 // 4] if ranked else 0.0
