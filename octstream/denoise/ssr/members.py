"""From a window to what the coder takes: two planes, and each patch's region and facts. The retina is upright."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from octstream.denoise.settings import Learned
from octstream.denoise.ssr.mean import window_mean
from octstream.denoise.ssr.patches import FACTS, JOINT, MEAN, OWN, SHARE, SIGMA, SKIPPED, WORTH, Planes
from octstream.denoise.survey import Survey, survey
from octstream.kernels.jit import kernel, variable
from octstream.kernels.plane import block
from octstream.kernels.simd import peek, store
from octstream.kernels.stages import stage
from octstream.prepare.speckle import Unskewed
from octstream.prepare.window import Window

# What can be seen of an atom goes by the contrast, and not by the noise. So the threshold is in units of this share of
# the contrast, a usual window's σ, unless the patch is more than so many times noisier than that.
_USUAL_NOISE, _MOST_TIMES = 0.085, 1.8


@dataclass(frozen=True)
class Members:
    planes: Planes  # the slice, and the aligned window's mean
    regions: np.ndarray  # of each patch of the grid, or `SKIPPED`
    facts: np.ndarray  # (row, column, fact), of those that are not skipped
    levels: np.ndarray  # a plane: what each patch is drawn on top of


def members(
    window: Window, slices: Mapping[int, Unskewed], labels: np.ndarray, way: int, settings: Learned, strength: float
) -> Members:
    """`slices` are keyed by signed distance. `labels` has the B-scan's size. A `way` of −1 turns all upside down."""
    own, noise = slices[0], slices[0].noise
    with stage("fuse"):
        mean, share = window_mean(window, slices, settings.falloff) if window.neighbours else (own.image, 1.0)
    with stage("regions"):
        if way < 0:
            own, mean, labels = own.turned(), mean[::-1], labels[::-1]
        found = survey(own, mean, labels, settings.cell, share, strength)
        facts = _facts(found, noise.floor, noise.span, share, own.texture)
    return Members(Planes(own.image, mean, own.step), found.regions, facts, found.level)


@kernel
def _facts(
    found: Survey, floor: float, contrast: float, share: float, texture: tuple[float, float, float]
) -> np.ndarray:
    """Also marks the patches that are not busy as skipped, in the survey's regions."""
    regions, busy, joint, level, mean, own, sigma = found
    facts = block((len(regions), regions.shape[1], variable(FACTS)))
    for i in range(len(regions)):
        for j in range(regions.shape[1]):
            if not peek(busy, (i, j)) > 0:
                regions[i, j] = SKIPPED
                continue
            store(facts, (i, j, 0), 0)
            noise = peek(sigma, (i, j))
            facts[i, j, 0] = min(max((peek(level, (i, j)) - floor) / contrast, -0.5), 1.5) - 0.4
            facts[i, j, 1] = noise / (noise + 0.15 * contrast) - 0.5
            facts[i, j, 2] = share - 0.8
            facts[i, j, 3], facts[i, j, 4], facts[i, j, 5] = texture[0] - 0.9, texture[1] - 0.9, texture[2] - 0.9
            facts[i, j, SIGMA], facts[i, j, SHARE], facts[i, j, JOINT] = noise * share, share, peek(joint, (i, j)) > 0
            facts[i, j, MEAN], facts[i, j, OWN] = peek(mean, (i, j)), peek(own, (i, j))
            facts[i, j, WORTH] = min(noise * share / (_USUAL_NOISE * contrast), _MOST_TIMES) ** 2
    return facts
