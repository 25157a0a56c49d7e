"""Which of a volume's own positions MSBTD learns from, for each slice. Every rule depends on the frames held alone."""

import math
from bisect import bisect_left, bisect_right

from octstream.model.scan import Frames

SHARED = 16  # in an unbroken run of repeated positions, up to this many share one dictionary
NEIGHBOURS = 3  # on each side, in the average that stands in for repeats


def nearest_repeated(frames: Frames, index: int) -> int | None:
    """The nearest position that has repeats, the lower of two; None if there is none.

    Within an unbroken run of them it is the run's first, or the last multiple of `SHARED`. Looking back means that a
    scan in order never changes a slice that is done.
    """
    if frames.count(index) > 1:
        while index % SHARED and frames.count(index - 1) > 1:
            index -= 1
        return index
    repeated = sorted(frames.repeated())
    at = bisect_left(repeated, index)
    return min(repeated[max(at - 1, 0) : at + 1], key=lambda position: abs(position - index), default=None)


def dependents(frames: Frames, position: int) -> list[int]:
    """The held slices whose dictionary may change with a frame at this repeated position."""
    repeated, held = sorted(frames.repeated()), frames.held()
    before, after = bisect_left(repeated, position), bisect_right(repeated, position)
    first = (repeated[before - 1] + position) // 2 + 1 if before else -math.inf
    last = (position + repeated[after]) // 2 if after < len(repeated) else math.inf
    while last < math.inf and (last + 1) % SHARED and frames.count(int(last)) > 1 and frames.count(int(last) + 1) > 1:
        last += 1
    if last - first < len(held):
        return [index for index in range(int(first), int(last) + 1) if index in held]
    return [index for index in list(held) if first <= index <= last]


def away_from_fovea(frames: Frames, reach: int) -> list[tuple[int, ...]]:
    """Two runs of held slices, a quarter and three quarters of the way through: a macular scan's fovea is halfway."""
    held = sorted(frames.held())
    centres = dict.fromkeys((held[len(held) // 4], held[3 * len(held) // 4]))
    return [tuple(i for i in range(centre - reach, centre + reach + 1) if frames.count(i)) for centre in centres]
