"""Multiscale sparsity based tomographic denoising (Fang et al., Biomedical Optics Express 3(5), 2012).

It denoises one B-scan on a dictionary that `multiscale` has learned from another. It needs no layers. Where they
are found, the search follows their slope and a dark one is not taken for background.
"""

from typing import Any

import numpy as np

from octstream.denoise.fuse import pick_rows
from octstream.denoise.msbtd.coding import Multiscale, grid, select, shrink
from octstream.denoise.msbtd.dictionaries import Dictionaries, Reference
from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Background, Search
from octstream.denoise.survey import Survey, survey
from octstream.kernels.plane import Scratch, blur, plane
from octstream.kernels.resample import widen
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.window import Window, Windows, has_neighbours
from octstream.segment.anatomy import Anatomy

_ESTIMATES = Scratch(), Scratch()
ROUNDS = 2
BACKGROUND = Background(blur=(1.6, 2.8), dim=(0.12, 0.2), detail=(4.0, 3.0), texture=1.3)
SEARCH = Search(
    window=(7, 61), step=(1, 4), widening=1, falloff=(2, 30), keep=20,
    patch=(3, 16), patch_step=(1, 4), tolerance=0.7, other_layer=1,
)  # fmt: skip
WEIGHTS = (0.4, 0.3, 0.012)  # p, q and r of `shrink`
FIRST_BLUR = (0.62, 1.7)  # σ in depth and across

_MAPS = Scratch()
_WIDE = Scratch()
_SIMILAR = Scratch()
_MEMBERS = Scratch()
_ENERGY_SCRATCH = Scratch()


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
        return denoise(window, anatomy, dictionary, strength, self._acquisition.upsample)[0], {"dictionary": note}

    def release(self) -> None:
        self._dictionaries.release()


def denoise(
    window: Window, anatomy: Anatomy, dictionary: Multiscale, strength: float = 1.0, upsample: int = 1
) -> tuple[np.ndarray, Survey]:
    """The denoised B-scan as a plane, and its layout. Skipped A-scans are filled in by cubic interpolation."""
    bscan, layout = window.own.bscan, survey(window, anatomy, BACKGROUND, strength)
    rows, width = layout.tissue_rows(), bscan.image.shape[1]
    estimate, variance, tissue = plane((3, len(rows), width), _MAPS)
    if len(rows):
        with stage("regions"):
            pick_rows(bscan.image, rows, estimate)
            layout.expand(layout.regions.variance, rows, variance)
            layout.expand(layout.regions.tissue, rows, tissue)
            variance *= np.float32(strength**2)
        estimate = _restore(estimate, variance, tissue, layout.slopes(rows), dictionary)
        if upsample > 1:
            estimate = widen(estimate, width * upsample, upsample, 0.0, cubic=True, scratch=_WIDE)
    return layout.compose(rows, estimate, upsample), layout


def _restore(
    noisy: np.ndarray, variance: np.ndarray, tissue: np.ndarray, slopes: np.ndarray | None, dictionary: Multiscale
) -> np.ndarray:
    """Figure 5: choose each patch's subdictionary, then find β and α in turn."""
    with stage("select"):
        estimate, places = _first_estimate(noisy, variance), grid(tissue)
        chosen = select(estimate, places, dictionary)
    for n in range(ROUNDS):
        with stage("search"):
            similar = nonlocal_average(estimate, variance, tissue, tissue, SEARCH, 1.0, _SIMILAR, slopes)
        with stage("code"):
            planes = noisy, similar, estimate
            estimate = shrink(planes, variance, places, chosen, dictionary, WEIGHTS, _ESTIMATES[n % 2])
    return estimate


def _first_estimate(noisy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A slight blur, undone where it takes away more than noise, so that a clean image stays sharp."""
    estimate = blur(noisy, *FIRST_BLUR, _ESTIMATES[1])
    lost, kept = plane((2, *noisy.shape), _MEMBERS)
    np.subtract(noisy, estimate, out=lost)
    energy = blur(np.square(lost, out=kept), 2.0, 5.0, _ENERGY_SCRATCH)
    np.multiply(variance, np.float32(1.5), out=kept)
    np.maximum(energy, kept, out=energy)
    lost *= 1 - kept / energy
    estimate += lost
    return estimate
