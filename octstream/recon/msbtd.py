"""Multiscale sparsity based tomographic denoising (Fang et al., Biomedical Optics Express 3(5), 2012).

It denoises one B-scan on a dictionary that `learn.multiscale` has learned from another. It needs no layers. Where they
are found, the search follows their slope and a dark one is not taken for background.
"""

import numpy as np

from octstream.recon.bscan import BScan
from octstream.recon.fuse import pick_rows
from octstream.recon.layout import Layout, survey
from octstream.recon.msbtd_coding import Multiscale, grid, select, shrink
from octstream.recon.plane import blur, plane
from octstream.recon.resample import widen
from octstream.recon.search import nonlocal_average
from octstream.recon.settings import Background, Search
from octstream.recon.stages import stage

ROUNDS = 2
BACKGROUND = Background(blur=(1.6, 2.8), dim=(0.12, 0.2), detail=(4.0, 3.0), texture=1.3)
SEARCH = Search(
    window=(7, 61), step=(1, 4), widening=1, falloff=(2, 30), keep=20,
    patch=(3, 16), patch_step=(1, 4), tolerance=0.7, other_layer=1,
)  # fmt: skip
WEIGHTS = (0.4, 0.3, 0.012)  # p, q and r of `shrink`
FIRST_BLUR = (0.62, 1.7)  # σ in depth and across


def denoise(
    bscan: BScan, dictionary: Multiscale, strength: float = 1.0, depth_um: float | None = None, upsample: int = 1
) -> tuple[np.ndarray, Layout]:
    """The denoised B-scan as a plane, and its layout. Skipped A-scans are filled in by cubic interpolation."""
    layout = survey(bscan, [], BACKGROUND, strength, depth_um)
    rows, width = layout.tissue_rows(), bscan.image.shape[1]
    estimate, variance, tissue = plane((3, len(rows), width), "maps")
    if len(rows):
        with stage("regions"):
            pick_rows(bscan.image, rows, estimate)
            layout.expand(layout.regions.variance, rows, variance)
            layout.expand(layout.regions.tissue, rows, tissue)
            variance *= np.float32(strength**2)
        estimate = _restore(estimate, variance, tissue, layout.slopes(rows), dictionary)
        if upsample > 1:
            estimate = widen(estimate, width * upsample, upsample, 0.0, cubic=True, scratch="wide")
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
            similar = nonlocal_average(estimate, variance, tissue, tissue, SEARCH, 1.0, "average 0", slopes)
        with stage("code"):
            planes = noisy, similar, estimate
            estimate = shrink(planes, variance, places, chosen, dictionary, WEIGHTS, f"estimate {n % 2}")
    return estimate


def _first_estimate(noisy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A slight blur, undone where it takes away more than noise, so that a clean image stays sharp."""
    estimate = blur(noisy, *FIRST_BLUR, "estimate 1")
    lost, kept = plane((2, *noisy.shape), "members")
    np.subtract(noisy, estimate, out=lost)
    energy = blur(np.square(lost, out=kept), 2.0, 5.0, "energy")
    np.multiply(variance, np.float32(1.5), out=kept)
    np.maximum(energy, kept, out=energy)
    lost *= 1 - kept / energy
    estimate += lost
    return estimate
