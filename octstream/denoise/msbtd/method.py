"""Multiscale sparsity based tomographic denoising (Fang et al., Biomedical Optics Express 3(5), 2012).

It denoises one B-scan on a dictionary that `multiscale` has learned from another. It needs no layers. Where they
are found, the search follows their slope and a dark one is not taken for background.
"""

from typing import Any

import numpy as np

from octstream.denoise.cells import drawn
from octstream.denoise.labels import labels_of
from octstream.denoise.msbtd.coding import STRIDE, Multiscale, grid, select, shrink
from octstream.denoise.msbtd.dictionaries import Dictionaries, Reference
from octstream.denoise.msbtd.first import first_estimate
from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Search
from octstream.denoise.slopes import slopes
from octstream.denoise.survey import survey
from octstream.kernels.plane import Scratch, plane
from octstream.kernels.resample import widen
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.bscan import BScan
from octstream.prepare.speckle import unskewed
from octstream.prepare.window import Window, Windows, has_neighbours
from octstream.segment.anatomy import Anatomy

_ESTIMATES = Scratch(), Scratch()
ROUNDS = 2
_CELL = 4, 8
SEARCH = Search(
    window=(7, 49), step=(1, 3), widening=1, falloff=(2, 30), keep=20, stride=STRIDE,
    patch=(5, 12), patch_step=(2, 3), tolerance=0.45, other_layer=1,
)  # fmt: skip
WEIGHTS = (0.38, 0.3, 0.11, 0.4)  # p, q, r and u of `shrink`

_MAPS = Scratch()
_WIDE = Scratch()
_SIMILAR = Scratch()


class Msbtd:
    """The `Denoiser` of one volume."""

    def __init__(self, reference: Reference | None, strength: float, frames: Frames, acquisition: Acquisition) -> None:
        self.windows, self.learns = Windows(frames, acquisition, 0), reference is None
        self._dictionaries = Dictionaries(reference, acquisition, frames, has_neighbours(acquisition))
        self._strength, self._acquisition = strength, acquisition

    @property
    def waiting(self) -> bool:
        return self._dictionaries.awaited

    def affected(self, index: int) -> list[int]:
        return self._dictionaries.affected(index)

    def denoise(self, window: Window, anatomy: Anatomy) -> tuple[np.ndarray, dict[str, Any]]:
        dictionary, note = self._dictionaries.get(window.index, lambda index: self.windows.position(index).average)
        strength = self._strength * window.own.average.strength_factor
        return denoise(window.own.bscan, anatomy, dictionary, strength, self._acquisition.upsample), {
            "dictionary": note
        }

    def release(self) -> None:
        self._dictionaries.release()


def denoise(
    bscan: BScan, anatomy: Anatomy, dictionary: Multiscale, strength: float = 1.0, upsample: int = 1
) -> np.ndarray:
    """The denoised B-scan as a plane. Skipped A-scans are filled in by cubic interpolation."""
    with stage("speckle"):
        own = unskewed(bscan)
    with stage("regions"):
        found = survey(own, own.image, labels_of(anatomy, bscan), _CELL, 1.0, strength)
        background, variance, tissue = plane((3, *own.image.shape), _MAPS)
        np.minimum(4 * found.busy, 1, out=found.busy)
        np.square(found.sigma * np.float32(strength), out=found.sigma)
        for patches, result in ((found.level, background), (found.sigma, variance), (found.busy, tissue)):
            drawn(patches, _CELL, result)
    estimate = _restore(own.floats(), variance, tissue, slopes(anatomy, bscan), dictionary)
    estimate -= background
    estimate *= tissue
    estimate += background
    if upsample == 1:
        return estimate
    return widen(estimate, estimate.shape[1] * upsample, upsample, 0.0, cubic=True, scratch=_WIDE)


def _restore(
    noisy: np.ndarray, variance: np.ndarray, tissue: np.ndarray, slopes: np.ndarray | None, dictionary: Multiscale
) -> np.ndarray:
    """Figure 5: choose each patch's subdictionary, then find β and α in turn."""
    with stage("select"):
        estimate, places = first_estimate(noisy, variance), grid(tissue)
        chosen = select(estimate, places, dictionary)
    for n in range(ROUNDS):
        with stage("search"):
            similar = nonlocal_average(estimate, variance, tissue, tissue, SEARCH, 1.0, _SIMILAR, slopes)
        with stage("code"):
            planes = noisy, similar, estimate
            estimate = shrink(planes, variance, places, chosen, dictionary, WEIGHTS, _ESTIMATES[n % 2])
    return estimate
