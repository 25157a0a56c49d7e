"""Read a neighbouring slice as it lies on this one."""

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.resample import between
from octstream.kernels.simd import LANES, load, store


@kernel
def shift_runs(shifts: np.ndarray, strip_width: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs of columns that have one shift: where each starts, with the width last, and that shift.

    Shifts are whole rows, since interpolating between rows would blur the layers more.
    """
    starts, moves, runs = np.empty(width + 1, np.int64), np.empty(width, np.int64), 0
    for x in range(width):
        left, right, share = between(x, strip_width, len(shifts))
        move = int(np.rint(shifts[left] + share * (shifts[right] - shifts[left])))
        if not runs or move != moves[runs - 1]:
            starts[runs], moves[runs] = x, move
            runs += 1
    starts[runs] = width
    return starts[: runs + 1], moves[:runs]


@inline
def aligned_row(image: np.ndarray, z: int, starts: np.ndarray, moves: np.ndarray, row: np.ndarray) -> None:
    """Fill `row`, which has room for a vector more, with what belongs in row z. The plane reflects at its ends."""
    for run in range(len(moves)):
        source = abs(z + moves[run])
        source = max(min(source, 2 * len(image) - 2 - source), 0)
        for x in range(starts[run], starts[run + 1], LANES):  # the next run overwrites what overshoots
            store(row, (x,), load(image, (source, x)))
