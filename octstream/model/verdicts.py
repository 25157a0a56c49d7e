"""The verdicts on a scan, the reasons for them, and how each is put to an operator."""

from collections.abc import Mapping, Sequence
from itertools import groupby

VERDICTS = {"good": "Good scan", "review": "Check this scan", "repeat": "Scan again"}
# For each reason: what is wrong, and what to do about it.
REASONS = {
    "no_retina": ("No retina was found", "Check the aim and the working distance."),
    "blink": ("The eye blinked", "Ask for a blink just before the scan."),
    "cut_off": ("The retina is cut off or folded at the frame's edge", "Centre it in depth."),
    "motion": ("The eye moved", "Ask the patient to look steadily at the target."),
    "weak_signal": ("The signal is weak", "Check the focus, the pupil and the tear film."),
    "missing": ("Frames are missing", "Check the scanner and its connection."),
    "uncertain": ("The layers are doubtful", "Look at them before you use their thickness."),
}
CONFIDENT = 0.5  # a boundary with less confidence is doubtful
_MOST_RUNS = 6


def runs(indices: Sequence[int]) -> str:
    """Sorted indices in short, as "3-5, 9"."""
    groups = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    named = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups[:_MOST_RUNS]]
    more = sum(map(len, groups[_MOST_RUNS:]))
    return ", ".join(named) + (f" and {more:,} more" if more else "")


def explained(flagged: Mapping[str, Sequence[int]]) -> list[str]:
    """For each reason: what is wrong, in which slices, and what to do."""
    lines = []
    for reason, indices in flagged.items():
        wrong, advice = REASONS.get(reason, (reason, ""))
        where = f" (slice{'s' * (len(indices) > 1)} {runs(indices)})" if indices else ""
        lines.append(f"{wrong}{where}. {advice}".strip())
    return lines
