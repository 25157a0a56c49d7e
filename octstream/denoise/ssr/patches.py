"""What the learned coder is given: two planes, and the patches of a grid over them with the facts of each."""

from typing import NamedTuple

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.simd import LANES
from octstream.model.scan import REGIONS

# A patch's facts: first those that the network is told, then σ of the window's mean, its ratio to that of one frame,
# the two members' means, 1 if it is joint, and the factor on its atoms' scores. They fill a vector.
TOLD = 6
SIGMA, SHARE, MEAN, OWN, JOINT, WORTH = range(TOLD, TOLD + 6)
FACTS = LANES
SKIPPED = len(REGIONS)  # in place of the region of a patch that is not coded
AROUND = 9  # the patches of a 3×3 block


class Planes(NamedTuple):
    """Mirrored int16 planes, in which 1 is worth `step`. For a lone slice they are the same one."""

    own: np.ndarray
    window: np.ndarray
    step: float


class Listing(NamedTuple):
    """The patches that are coded, in runs: for each region those with one member, and then the joint ones."""

    ends: np.ndarray  # of each run
    places: np.ndarray  # (patch, 2) in the grid
    numbers: np.ndarray  # of the patch at each place of the grid, which has one more all round; −1 if it is not coded


@kernel
def listed(regions: np.ndarray, facts: np.ndarray) -> Listing:
    rows, columns = regions.shape
    found, count, sizes = np.empty((rows * columns, 3), np.int32), 0, np.zeros(2 * SKIPPED + 1, np.int64)
    for i in range(rows):
        for j in range(columns):
            if regions[i, j] != SKIPPED:
                run = 2 * regions[i, j] + (facts[i, j, JOINT] > 0)
                found[count, 0], found[count, 1], found[count, 2] = i, j, run
                count += 1
                sizes[run + 1] += 1
    next_, places = np.cumsum(sizes), np.empty((count, 2), np.int64)
    numbers = np.full((rows + 2, columns + 2), -1, np.int32)
    for k in range(count):
        i, j, n = found[k, 0], found[k, 1], next_[found[k, 2]]
        places[n, 0], places[n, 1], numbers[i + 1, j + 1], next_[found[k, 2]] = i, j, n, n + 1
    return Listing(next_[:-1], places, numbers)


@inline
def neighbour(listing: Listing, n: int, k: int) -> int:
    """The patch at place k of patch n's block, or n itself if that one is not coded."""
    i, j = listing.places[np.uint64(n), 0] + k // 3, listing.places[np.uint64(n), 1] + k % 3
    other = listing.numbers[np.uint64(i), np.uint64(j)]
    return n if other < 0 else other
