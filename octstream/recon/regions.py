"""What lies outside the layers: dark and bright regions, and the background that is smoothed and not reconstructed.

All of it is worked out on cells, which are `CELL_ROWS` rows of one strip.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.recon.jit import kernel
from octstream.recon.noise import Noise
from octstream.recon.plane import blur, plane
from octstream.recon.resample import between
from octstream.recon.settings import Background
from octstream.recon.simd import LANES, higher, if_less, largest, load, lower, ramp, splat, store, store_bytes, total
from octstream.recon.taps import gaussian
from octstream.scan import BRIGHT

CELL_ROWS = 4
_SOFT, _FINE = (gaussian(1.0), gaussian(1.2)), (gaussian(0.4), gaussian(0.8))
_FINE_GAIN = math.sqrt(float(_FINE[0] @ _FINE[0]) * float(_FINE[1] @ _FINE[1]))
_AROUND = np.array([0.6, 1, 0.6], np.float32)
_TEXTURE = gaussian(0.6), gaussian(0.6)
_TEXTURE_GAIN = float(_TEXTURE[0] @ _TEXTURE[0])
_OWN_TEXTURE = 0.5  # the choroid's vessels change from slice to slice, so the slice counts for more there


@dataclass(frozen=True)
class Regions:
    """Planes of cells."""

    variance: np.ndarray  # of one frame's noise
    retina: np.ndarray  # 1 in the layers, and on any lesion outside them that this slice alone shows; else 0
    brightness: np.ndarray  # above zero in the bright region
    tissue: np.ndarray  # 1 where the image is reconstructed, 0 where it is `background`
    background: np.ndarray
    level: np.ndarray  # what brings the window back to the slice's own brightness


def find_regions(
    cells: np.ndarray,
    own: np.ndarray,
    pixels: tuple[float, float],
    noise: Noise,
    extent: np.ndarray,
    settings: Background | None,
    strength: float,
) -> Regions:
    """`cells` are the window's and `own` the slice's, and `pixels` says how many each of those is the mean of.

    `extent` is the retina's first and last row in each strip, with the first below the last where there is none.
    """
    samples, own_samples = pixels
    soft = blur(cells, *_SOFT, "soft cells")
    variance, retina, brightness, tissue, background = plane((5, *cells.shape), "regions")
    dim = (0.0, 0.0) if settings is None else settings.dim
    floor = noise.floor + 0.08 * (noise.peak - noise.floor)  # the floor is that of the darkest rows
    span = max(noise.peak - floor, noise.typical)
    _classify(soft, noise.levels, noise.sigmas, extent, floor + dim[0] * span, dim[1] * span, variance, retina, tissue)
    split = _two_means(soft, retina, noise.floor, noise.peak, 4 * noise.sigmas[0] / math.sqrt(8 * samples))
    np.subtract(soft, np.float32(min(split, 1e30)), out=brightness)
    # Neighbours lend a slice their smoothness, and not their brightness.
    peculiar = np.subtract(own, cells, out=plane(cells.shape, "peculiar"))
    level = blur(peculiar, 8.0, 8.0, "level")
    peculiar -= level
    if settings is None:
        tissue[...], background[...] = 1, 0
        return Regions(variance, retina, brightness, tissue, background, level)

    # A floater or a membrane is as dark as the vitreous on the whole, but stands out from its surroundings.
    sigmas = settings.blur[0] * math.sqrt(strength), settings.blur[1] * math.sqrt(strength)
    _smooth_between(cells, tissue, sigmas, background)
    limits = np.square(strength * np.cumsum(settings.detail))
    energy = blur(np.subtract(cells, background, out=plane(cells.shape, "weight")), *_FINE, "soft cells", energy=1)
    _ramp(energy, energy, 0.0, variance, _FINE_GAIN**2 / samples, *limits)
    np.maximum(tissue, np.minimum(energy, 1, out=energy), out=tissue)
    if samples > own_samples:
        # So does a lesion in this slice alone, where the slices are not unlike all around it, as in the choroid.
        energy = blur(peculiar, *_FINE, "soft cells", energy=1)
        noisy = _FINE_GAIN**2 * (1 / own_samples - 1 / samples)
        _ramp(energy, blur(energy, 4.0, 5.0, "weight"), 0.5, variance, noisy, limits[0], 1.3 * limits[0])
        lesions = blur(energy, _AROUND, _AROUND, "weight")
        np.maximum(retina, np.minimum(lesions, 1, out=lesions), out=retina)
        np.maximum(tissue, retina, out=tissue)
    _smooth_between(cells, tissue, sigmas, background)

    # The dim choroid has no one feature that stands out, but its texture as a whole is stronger than noise.
    texture = np.subtract(cells, background, out=plane(cells.shape, "weight"))
    texture += _OWN_TEXTURE * peculiar
    texture *= 1 - tissue
    texture = blur(texture, *_TEXTURE, "soft cells")
    energy = blur(np.square(texture, out=plane(cells.shape, "weight")), 2.5, 4.0, "weighted")
    _add_texture(texture, energy, variance, (strength * settings.texture * _TEXTURE_GAIN) ** 2 / samples, background)
    return Regions(variance, retina, brightness, tissue, background, level)


@kernel
def _classify(
    soft: np.ndarray,
    levels: np.ndarray,
    sigmas: np.ndarray,
    extent: np.ndarray,
    dim: float,
    span: float,
    variance: np.ndarray,
    retina: np.ndarray,
    tissue: np.ndarray,
) -> None:
    for z in range(soft.shape[0]):
        row = CELL_ROWS * (z + 0.5) - 0.5
        for x in range(0, soft.shape[1], LANES):
            level, sigma = load(soft, (z, x)), splat(sigmas[0])
            for k in range(1, len(levels)):
                share = (level - levels[k - 1]) * (1 / (levels[k] - levels[k - 1]))
                sigma += lower(higher(share, 0), 1) * (sigmas[k] - sigmas[k - 1])
            store(variance, (z, x), sigma * sigma)
            inside = lower(row - load(extent, (0, x)), load(extent, (1, x)) - row) * (1 / CELL_ROWS) + 1
            inside = lower(higher(inside, 0), 1)
            store(retina, (z, x), inside)
            store(tissue, (z, x), higher(lower(higher((level - dim) * (1 / span), 0), 1), inside))


@kernel
def _two_means(soft: np.ndarray, retina: np.ndarray, floor: float, peak: float, noise: float) -> float:
    """k-means with K=2 on the brightness of the patches outside the retina: the level that parts the two clusters.

    Infinite if the clusters are no further apart than `noise`.
    """
    dark, bright = floor, floor + 0.4 * (peak - floor)
    for _ in range(6):
        split = (dark + bright) / 2
        dark_sum = dark_count = bright_sum = bright_count = splat(0)
        for z in range(soft.shape[0]):
            for x in range(0, soft.shape[1], LANES):
                outside = if_less(ramp() + x, soft.shape[1], if_less(load(retina, (z, x)), 0.01, 1, 0), 0)
                level = if_less(0, outside, load(soft, (z, x)) - split, 0)
                below = if_less(level, 0, outside, 0)
                dark_sum, dark_count = dark_sum + lower(level, 0), dark_count + below
                bright_sum, bright_count = bright_sum + higher(level, 0), bright_count + outside - below
        if total(dark_count):
            dark = split + total(dark_sum) / total(dark_count)
        if total(bright_count):
            bright = split + total(bright_sum) / total(bright_count)
    return (dark + bright) / 2 if bright - dark > noise else np.inf


def _smooth_between(cells: np.ndarray, tissue: np.ndarray, sigmas: tuple[float, float], result: np.ndarray) -> None:
    """Blur the cells that are not tissue, so that none of its brightness bleeds out."""
    weight = np.subtract(np.float32(1.002), tissue, out=plane(cells.shape, "weight"))
    total_weight = blur(weight, *sigmas, "total weight")
    weight *= cells
    np.divide(blur(weight, *sigmas, "weighted"), total_weight, out=result)


@kernel
def _ramp(
    energy: np.ndarray,
    around: np.ndarray,
    crowding: float,
    variance: np.ndarray,
    gain: float,
    first: float,
    whole: float,
) -> None:
    """Replace `energy` by its ratio to the larger of the noise's and that around it, scaled so that it passes from 0 to
    1 between `first` and `whole`."""
    for z in range(energy.shape[0]):
        for x in range(0, energy.shape[1], LANES):
            usual = higher(gain * load(variance, (z, x)), crowding * load(around, (z, x)))
            store(energy, (z, x), higher((load(energy, (z, x)) / usual - first) * (1 / (whole - first)), 0))


@kernel
def _add_texture(
    texture: np.ndarray, energy: np.ndarray, variance: np.ndarray, noise: float, background: np.ndarray
) -> None:
    """A Wiener filter: the texture counts by the share of its local energy that is not noise."""
    for z in range(len(texture)):
        for x in range(0, texture.shape[1], LANES):
            share = load(energy, (z, x)) / (load(energy, (z, x)) + noise * load(variance, (z, x)))
            store(background, (z, x), load(background, (z, x)) + share * share * load(texture, (z, x)))


@kernel
def slopes(rows: np.ndarray, strip_width: int, result: np.ndarray) -> None:
    """Fill (cell row, 16 columns) `result` with the layers' slope, from the (boundary, strip) `rows` that lead them."""
    last = rows.shape[1] - 1
    for vector in range(result.shape[1]):
        s = min((vector * LANES + LANES // 2) // strip_width, last)
        left, right = max(s - 3, 0), min(s + 3, last)
        k = 0
        for z in range(len(result)):
            row = CELL_ROWS * (z + 0.5)
            while k < len(rows) - 2 and row > rows[k + 1, s]:
                k += 1
            share = min(max((row - rows[k, s]) / max(rows[k + 1, s] - rows[k, s], 1.0), 0.0), 1.0)
            rise = (1 - share) * (rows[k, right] - rows[k, left]) + share * (rows[k + 1, right] - rows[k + 1, left])
            result[z, vector] = rise / (max(right - left, 1) * strip_width)


@kernel
def label(
    brightness: np.ndarray, cell_rows: int, tops: np.ndarray, bottoms: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> None:
    """Fill the uint8 `labels` of these rows of a B-scan. It must have room for a vector past its last row.

    `brightness` is a plane of cells, widened to columns, that is above zero in the bright region. Layer k + 1 takes
    the rows of each column from `tops[k]` up to `bottoms[k]`, which are planes.
    """
    first, last = splat(np.inf), splat(-np.inf)
    for k in range(len(tops)):
        for x in range(0, tops.shape[1], LANES):
            inside = if_less(ramp() + x, tops.shape[1], load(bottoms, (k, x)) - load(tops, (k, x)), 0)
            first = if_less(0, inside, lower(first, load(tops, (k, x))), first)
            last = if_less(0, inside, higher(last, load(bottoms, (k, x))), last)
    highest, lowest = -largest(0 - first), largest(last)
    for z in range(len(rows)):
        row = np.float32(rows[z] + 0.5)
        above, below, share = between(rows[z], cell_rows, len(brightness))
        for x in range(0, labels.shape[1], LANES):
            upper = load(brightness, (above, x))
            value = if_less(0, upper + share * (load(brightness, (below, x)) - upper), BRIGHT, 0)
            if highest <= row <= lowest:
                for k in range(BRIGHT - 1):
                    inside = if_less(row, load(bottoms, (k, x)), k + 1, value)
                    value = if_less(row, load(tops, (k, x)), value, inside)
            store_bytes(labels, (z, x), value)
