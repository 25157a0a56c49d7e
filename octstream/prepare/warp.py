"""Move a plane by a fraction of a pixel without blurring it: one shift across, and a shift in depth for each column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import Scratch, mirror, plane
from octstream.kernels.simd import LANES, load, splat, store

LOBES = 4  # of the windowed sinc
_PHASES = 64

_TAPS_SCRATCH = Scratch()
_SLID = Scratch()


def _lanczos() -> np.ndarray:
    """(tap, phase): the weight of sample `tap + 1 − LOBES` for a point `phase / _PHASES` past sample 0."""
    distance = np.arange(1 - LOBES, LOBES + 1)[:, None] - np.arange(_PHASES) / _PHASES
    taps = np.sinc(distance) * np.sinc(distance / LOBES)
    return (taps / taps.sum(axis=0)).round(7).astype(np.float32)


_TAPS = _lanczos()


@dataclass(frozen=True)
class Motion:
    """Pixel (z, x) of the fixed image shows what pixel (z + down[x], x + across) of the moving one does."""

    across: float
    down: np.ndarray

    def spans(self, depth: int) -> np.ndarray:
        """(2, column) plane: the first row that the moving image covers in each column, and the row after the last."""
        width = len(self.down)
        source, spans = np.arange(width) + self.across, plane((2, width))
        spans[...] = np.clip(np.ceil([-0.5 - self.down, depth - 0.5 - self.down]), 0, depth)
        spans[:, (source < -0.5) | (source > width - 0.5)] = 0
        return spans

    def covered(self, depth: int) -> np.ndarray:
        first, end = self.spans(depth)
        rows = np.arange(depth, dtype=np.float32)[:, None]
        return (first <= rows) & (rows < end)

    def since(self, other: Self) -> Self:
        """This motion with `other`'s moving image as the fixed one. Both must start from the same fixed image."""
        columns = np.arange(len(self.down))
        return type(self)(
            self.across - other.across, np.interp(columns - other.across, columns, self.down - other.down)
        )

    def unbinned(self, binning: tuple[int, int], width: int) -> Self:
        """The same motion in a frame `width` wide, having been found in one binned by these factors."""
        centres = np.arange(len(self.down)) * binning[1] + (binning[1] - 1) / 2
        return type(self)(self.across * binning[1], np.interp(np.arange(width), centres, self.down) * binning[0])


def warp(image: np.ndarray, motion: Motion, scratch: Scratch | None = None) -> np.ndarray:
    """The plane `image`, moved onto the fixed one. Where it does not reach, its edge is continued."""
    shift, phase = divmod(round(motion.across * _PHASES), _PHASES)
    shifts, phases = np.divmod(np.rint(motion.down * _PHASES).astype(np.int64), _PHASES)
    weights, slid, result = (
        plane((2 * LOBES, len(phases)), _TAPS_SCRATCH),
        plane(image.shape, _SLID),
        plane(image.shape, scratch),
    )
    weights[...] = _TAPS[:, phases]
    mirror(image, 0, LANES + 2 * LOBES)
    _slide(image, shift, _TAPS[:, phase].copy(), slid)
    _sink(slid, shifts, weights, result)
    return result


@kernel
def _slide(image: np.ndarray, shift: int, taps: np.ndarray, result: np.ndarray) -> None:
    depth, width = image.shape
    for z in range(depth):
        for x in range(0, width, LANES):
            first, value = min(max(x + shift, -LANES), width) + 1 - LOBES, splat(0)
            for k in range(2 * LOBES):
                value += taps[k] * load(image, (z, first + k))
            store(result, (z, x), value)


@kernel
def _sink(image: np.ndarray, shifts: np.ndarray, weights: np.ndarray, result: np.ndarray) -> None:
    depth, width = image.shape
    starts, count = np.zeros(width, np.int64), 1
    for x in range(1, width):
        if shifts[x] != shifts[x - 1] or x - starts[count - 1] == LANES:
            starts[count] = x
            count += 1
    for z in range(depth):
        for x in starts[:count]:  # the next run of columns overwrites what overshoots
            first, value = z + shifts[x] + 1 - LOBES, splat(0)
            for k in range(2 * LOBES):
                value += load(weights, (k, x)) * load(image, (min(max(first + k, 0), depth - 1), x))
            store(result, (z, x), value)
