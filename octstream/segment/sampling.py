"""The two small pictures that the networks see: an overview of the frame, and the band that holds the retina.

Both are (column, row), and run from about −0.4 in the background to 0.6 in the brightest tissue.
"""

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.quantiles import quantile

OVERVIEW = 64, 128
OVERVIEW_UM, SCALE_UNIT = 12.0, 0.2  # where the finder gives n, a row of the overview is 12 µm · exp(0.2 n) deep
BAND_UM = 5.0  # the depth of a band's row
BLOCK = 16, 32  # a network takes whole multiples of this
CELL = 2, 4  # the columns and rows that its first layer takes in one step, and that its last gives back
OFF_FRAME = -0.7
USUAL_UM = 290.0  # from the ILM to the guide, where nothing under the ILM shows


@kernel
def resampled(strips: np.ndarray, first: np.ndarray, step: float, rows: int) -> np.ndarray:
    """Row k of each strip is its mean from `first` + k `step` on. The step may be negative. NaN off the frame."""
    count, depth = strips.shape
    result, sums, half = np.empty((count, rows), np.float32), np.zeros(depth + 2), max(abs(step), 1.0) / 2
    for s in range(count):
        low, high = min(first[s], first[s] + rows * step) - half, max(first[s], first[s] + rows * step) + half
        start, total = min(max(int(low), 0), depth), 0.0
        sums[start] = 0
        for z in range(start, min(int(high) + 2, depth)):
            total += strips[s, z]
            sums[z + 1] = total
        for k in range(rows):
            centre = first[s] + (k + 0.5) * step
            if 0 <= centre <= depth:
                top, bottom = max(centre - half, 0.0), min(centre + half, depth - 1e-6)
                above, below = np.uint32(top), np.uint32(bottom)
                upper = sums[above] + (top - above) * strips[s, above]
                result[s, k] = (sums[below] + (bottom - below) * strips[s, below] - upper) / (bottom - top)
            else:
                result[s, k] = np.nan
    return result


@kernel
def normalise(image: np.ndarray) -> None:
    """Stretch a picture in place, and mark what is NaN as `OFF_FRAME`."""
    pixels = image.reshape(-1)
    sample = pixels[:: 1 + pixels.size // 2400 * 2].copy()
    low, high = quantile(sample, 0.06), quantile(sample, 0.99)
    gain, floor = np.float32(1 / (high - low) if high > low else 0), np.float32(low)
    for n in range(len(pixels)):
        value = (pixels[n] - floor) * gain
        pixels[n] = OFF_FRAME if np.isnan(value) else min(max(value, -0.15), 1.6) - 0.4


@kernel
def overview(strips: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The rows that have anything bright, normalised; the first of them; and the rows in each of its own."""
    count, depth = strips.shape
    columns, rows = OVERVIEW
    narrow, peaks = np.zeros((columns, depth), np.float32), np.full((1, depth), -np.inf, np.float32)
    for column in range(columns):
        left, right = column * count / columns, (column + 1) * count / columns
        for s in range(int(left), min(int(right) + 1, count)):
            share = np.float32((min(right, s + 1.0) - max(left, float(s))) / (right - left))
            for z in range(depth):
                narrow[column, z] += share * strips[s, z]
        for z in range(depth):
            peaks[0, z] = max(peaks[0, z], narrow[column, z])
    profile = resampled(peaks, np.zeros(1), depth / rows, rows)[0]
    dim, top, bottom = profile.min() + 0.3 * (profile.max() - profile.min()), 0, rows
    while top < rows - 1 and profile[top] < dim:
        top += 1
    while bottom > top + 1 and profile[bottom - 1] < dim:
        bottom -= 1
    margin = max(0.3 * (bottom - top), 4.0)
    first, last = max(top - margin, 0.0) * depth / rows, min(bottom + margin, float(rows)) * depth / rows
    step = (last - first) / rows
    image = resampled(narrow, np.full(columns, first), step, rows)
    normalise(image)
    return image, first, step


@kernel
def unsheared(strips: np.ndarray, image: np.ndarray, width: int, guide: np.ndarray) -> np.ndarray:
    """The strips, but where the curve `guide` is so steep that they smear the layers, `image`'s mean along it."""
    count, depth = strips.shape
    result = np.empty((count, depth), np.float32)
    for s in range(count):
        left, right = max(s - 1, 0), min(s + 1, count - 1)
        slope = (guide[right] - guide[left]) / (max(right - left, 1) * width)
        if abs(slope) * width < 2.5:
            for z in range(depth):
                result[s, z] = strips[s, z]
            continue
        result[s] = 0
        for k in range(width):
            x, shift = min(s * width, image.shape[1] - width) + k, int(np.rint(slope * (k - (width - 1) / 2)))
            for z in range(depth):
                result[s, z] += image[min(max(z + shift, 0), depth - 1), x] * np.float32(1 / width)
    return result
