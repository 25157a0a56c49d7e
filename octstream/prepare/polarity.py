"""Tell a black-on-white picture, as viewers can export one, from the usual white on black."""

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.quantiles import quantile
from octstream.kernels.simd import LANES, load, total
from octstream.prepare.noise import Noise

_ROWS, _STRIPS, _END = 48, 16, 3  # blocks down a strip; strips across the frame; blocks that make a strip's end
_WHITE = 0.62  # of the way from the darkest block to the brightest. The background of a usual scan is under 0.5
_CONTRAST = 1.6  # σ between those blocks: noise alone gives half of it


def white_of(dtype: np.dtype) -> float:
    """What a negative is subtracted from. Where the type does not say, any value does, since offsets do not matter."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 0.0


def is_negative(image: np.ndarray, noise: Noise) -> bool:
    """The background is most of a B-scan, and both ends of each A-scan. In a negative it is the brightest part."""
    return _contrast_on_white(image) > _CONTRAST * noise.typical


@kernel
def _contrast_on_white(image: np.ndarray) -> float:
    """Between the darkest blocks and the brightest, or 0 if the background is not white."""
    blocks, ends = _blocks(image)
    if len(blocks) < _ROWS:
        return 0.0
    low, middle, high = quantile(blocks, 0.01), quantile(blocks, 0.5), quantile(blocks, 0.99)
    background = (middle + 2 * ends) / 3
    is_white = background - low > _WHITE * (high - low) and middle - low > high - middle
    return high - low if is_white else 0.0


@kernel
def _blocks(image: np.ndarray) -> tuple[np.ndarray, float]:
    """The means of small blocks on a grid, without those that are hidden; and the mean of the first and last ones."""
    depth, width = image.shape
    rows, strips = min(_ROWS, depth // 2), min(_STRIPS, width // LANES)
    blocks, count, ends, whole = np.empty(rows * strips, np.float32), 0, 0.0, 0
    for strip in range(strips):
        x, first = strip * (width - LANES) // max(strips - 1, 1), count
        for row in range(rows):
            z = row * (depth - 2) // max(rows - 1, 1)
            blocks[count] = total(load(image, (z, x)) + load(image, (z + 1, x))) / (2 * LANES)
            count += np.isfinite(blocks[count])
        if count - first > 3 * _END:
            for n in range(_END):
                ends += blocks[first + n] + blocks[count - 1 - n]
            whole += 1
    return blocks[: count if whole else 0], ends / max(2 * _END * whole, 1)
