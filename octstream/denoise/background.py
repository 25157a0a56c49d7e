"""The background, which is smoothed on cells and not reconstructed, and what in it must not be smoothed away."""

import math

import numpy as np

from octstream.denoise.settings import Background
from octstream.kernels.jit import kernel
from octstream.kernels.plane import blurred, sheet, take_away
from octstream.kernels.simd import LANES, higher, load, lower, store
from octstream.kernels.taps import gaussian

_FINE_DOWN, _FINE_ACROSS, _TEXTURE = gaussian(0.4), gaussian(0.8), gaussian(0.6)
_FINE_NOISE = float(_FINE_DOWN @ _FINE_DOWN) * float(_FINE_ACROSS @ _FINE_ACROSS)  # share of a cell's variance
_TEXTURE_NOISE = float(_TEXTURE @ _TEXTURE) ** 2
_NEARBY, _WIDE, _WIDER = gaussian(2.5), gaussian(4.0), gaussian(5.0)
_AROUND = np.array([0.6, 1, 0.6], np.float32)
_OWN_TEXTURE = 0.5  # the choroid's vessels change from slice to slice, so the slice counts for more there


def separate(
    cells: np.ndarray,
    own_part: np.ndarray,
    variance: np.ndarray,
    pixels: tuple[float, float],
    settings: Background,
    strength: float,
    retina: np.ndarray,
    tissue: np.ndarray,
) -> np.ndarray:
    """The background of the window's `cells`. Adds what stands out from it to `tissue`.

    `own_part` is the slice's cells less the window's; a lesion there is added to `retina` too. `pixels` says how many
    a cell of the window, and of the slice, is the mean of.
    """
    down, across = (gaussian(sigma * math.sqrt(strength)) for sigma in settings.blur)
    first, whole = (strength * settings.detail[0]) ** 2, (strength * sum(settings.detail)) ** 2
    noises = _FINE_NOISE / pixels[0], _FINE_NOISE * (1 / pixels[1] - 1 / pixels[0])
    texture = (strength * settings.texture) ** 2 * _TEXTURE_NOISE / pixels[0]
    return _separate(cells, own_part, variance, down, across, first, whole, noises, texture, retina, tissue)


@kernel
def _separate(
    cells: np.ndarray,
    own_part: np.ndarray,
    variance: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    first: float,
    whole: float,
    noises: tuple[float, float],
    texture_noise: float,
    retina: np.ndarray,
    tissue: np.ndarray,
) -> np.ndarray:
    depth, width = cells.shape

    # A floater or a membrane is as dark as the vitreous on the whole, but stands out from its surroundings.
    departure = _smooth_between(cells, tissue, down, across)
    take_away(cells, departure)  # its sign is lost in the square
    energy = blurred(departure, _FINE_DOWN, _FINE_ACROSS, 1)
    for z in range(depth):
        for x in range(0, width, LANES):
            share = (load(energy, (z, x)) / (noises[0] * load(variance, (z, x))) - first) * (1 / (whole - first))
            store(tissue, (z, x), higher(lower(share, 1), load(tissue, (z, x))))

    # So does a lesion in this slice alone, where the slices are not unlike all around it, as they are in the choroid.
    if noises[1] > 0:
        energy = blurred(own_part, _FINE_DOWN, _FINE_ACROSS, 1)
        around = blurred(energy, _WIDE, _WIDER, 0)
        for z in range(depth):
            for x in range(0, width, LANES):
                usual = higher(noises[1] * load(variance, (z, x)), 0.5 * load(around, (z, x)))
                store(energy, (z, x), higher((load(energy, (z, x)) / usual - first) * (1 / (0.3 * first)), 0))
        lesions = blurred(energy, _AROUND, _AROUND, 0)
        for z in range(depth):
            for x in range(0, width, LANES):
                store(retina, (z, x), higher(lower(load(lesions, (z, x)), 1), load(retina, (z, x))))
                store(tissue, (z, x), higher(load(tissue, (z, x)), load(retina, (z, x))))
    background = _smooth_between(cells, tissue, down, across)

    # The dim choroid has no one feature that stands out, but its texture as a whole is stronger than noise. It is
    # kept by a Wiener filter: by the share of its local energy that is not noise.
    for z in range(depth):
        for x in range(0, width, LANES):
            rest = load(cells, (z, x)) - load(background, (z, x)) + _OWN_TEXTURE * load(own_part, (z, x))
            store(departure, (z, x), rest * (1 - load(tissue, (z, x))))
    texture = blurred(departure, _TEXTURE, _TEXTURE, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(departure, (z, x), load(texture, (z, x)) * load(texture, (z, x)))
    energy = blurred(departure, _NEARBY, _WIDE, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            share = load(energy, (z, x)) / (load(energy, (z, x)) + texture_noise * load(variance, (z, x)))
            store(background, (z, x), load(background, (z, x)) + share * share * load(texture, (z, x)))
    return background


@kernel
def _smooth_between(cells: np.ndarray, tissue: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Blur the cells that are not tissue, so that none of its brightness bleeds out."""
    depth, width = cells.shape
    weights, weighted = sheet(depth, width), sheet(depth, width)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(weights, (z, x), 1.002 - load(tissue, (z, x)))
            store(weighted, (z, x), load(weights, (z, x)) * load(cells, (z, x)))
    weights, weighted = blurred(weights, down, across, 0), blurred(weighted, down, across, 0)
    for z in range(depth):
        for x in range(0, width, LANES):
            store(weighted, (z, x), load(weighted, (z, x)) / load(weights, (z, x)))
    return weighted
