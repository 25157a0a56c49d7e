"""Learn MSBTD's multiscale structural dictionary from one B-scan (Fang et al. 2012, section 2.2).

Live and offline runs must learn the same bits, so nothing here goes through a threaded library.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from octstream.denoise.msbtd.coding import (
    ATOMS,
    COLUMNS,
    PADDED,
    PIXELS,
    ROWS,
    Multiscale,
    best_centroids,
    columns,
    high_pass,
    product,
)
from octstream.kernels.jit import kernel
from octstream.kernels.plane import as_plane, blur
from octstream.kernels.simd import LANES, load, splat, store, total
from octstream.kernels.stages import stage
from octstream.prepare.bscan import BScan

SCALES = (1.25**2, 1.25, 1.0, 1.5625**-1, 1.5625**-2, 1.5625**-3)
CLUSTERS = 70  # K, at each scale
SAMPLES = 4_000  # patches at each scale
_KMEANS_ROUNDS, _PCA_ROUNDS = 8, 5
_PRIOR_PATCHES = 5  # what a cluster is assumed to hold besides its own, so that a small one still has a sound basis


def _cosines() -> tuple[np.ndarray, np.ndarray]:
    """The cosine patches, flat one first, in order of their energy in layered tissue; and those energies."""
    down, across = (np.cos(np.pi * np.outer(np.arange(n), np.arange(n) + 0.5) / n) for n in (ROWS, COLUMNS))
    energies = 1 / np.outer(1 + 2 * np.arange(ROWS) ** 2, 1 + np.arange(COLUMNS) ** 2).ravel()
    order = np.argsort(-energies, kind="stable")
    patches: np.ndarray = np.pad(np.kron(down, across), ((0, 0), (0, PADDED - PIXELS)))
    patches /= np.sqrt(np.square(patches).sum(axis=1, keepdims=True))
    return patches[order].astype(np.float32), (energies[order] / energies[1:].sum()).astype(np.float32)


_COSINES, _ENERGIES = _cosines()


def learn(bscan: BScan) -> Multiscale:
    """Cluster the patches of the image at six scales, and take each cluster's principal components.

    Only shapes are learned, so the image's size, gain and offset need not be those of the scan. A blank image gives
    cosine bases.
    """
    with stage("learn"):
        noise, random = bscan.noise, np.random.default_rng(0)
        picture = Image.fromarray((bscan.image - np.float32(noise.floor)) / np.float32(noise.peak - noise.floor))
        prior = product((_COSINES[1:].T * _ENERGIES[1:]).copy(), _COSINES[1:])
        centroids, bases = [], []
        for scale in SCALES:
            size = max(round(picture.width * scale), COLUMNS), max(round(picture.height * scale), ROWS)
            image = as_plane(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))
            places = _sample(image, random)
            centres, members = kmeans(high_pass(image), places)
            centroids.append(centres / np.maximum(np.sqrt(np.square(centres).sum(axis=1, keepdims=True)), 1e-20))
            patches = _patches(image, places)
            assumed = prior * np.float32(_PRIOR_PATCHES * np.square(patches).sum(axis=1).mean() + 1e-12)
            for cluster in range(CLUSTERS):
                own = patches[members == cluster]
                bases.append(principal_components(product(own.T.copy(), own) + assumed))
        synthesis = np.stack(bases)
        return Multiscale(columns(np.concatenate(centroids)), synthesis[:, :, :PIXELS].mT.copy(), synthesis)


def _sample(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Corners of patches, nearly all in tissue: most of a B-scan is background, which has no structure to learn."""
    places = random.integers((len(image) - ROWS + 1, image.shape[1] - COLUMNS + 1), size=(16 * SAMPLES, 2))
    brightness = blur(image, 3.0, 3.0)[places[:, 0] + ROWS // 2, places[:, 1] + COLUMNS // 2]
    odds = np.square(brightness.clip(0.02, 0.4), dtype=float)
    return places[random.choice(len(places), SAMPLES, replace=False, p=odds / odds.sum())]


def _patches(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(patch, padded pixel), each without its mean."""
    patches = sliding_window_view(image, (ROWS, COLUMNS))[places[:, 0], places[:, 1]].reshape(-1, PIXELS)
    return np.pad(patches - patches.mean(axis=1, keepdims=True), ((0, 0), (0, PADDED - PIXELS)))


def kmeans(image: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd's algorithm on a plane's patches, from the first few. Returns the centroids and each patch's cluster."""
    patches = _patches(image, places)
    centres = patches[:CLUSTERS].copy()
    for _ in range(_KMEANS_ROUNDS):
        table = columns(centres)
        members = best_centroids(image, places, table, np.square(table).sum(axis=0) * np.float32(-0.5), 1.0)
        counts = np.bincount(members, minlength=CLUSTERS)
        (used,) = np.nonzero(counts)
        sums = np.add.reduceat(patches[np.argsort(members, kind="stable")], (counts.cumsum() - counts)[used])
        centres[used] = sums / counts[used, None]
    return centres, members


def principal_components(scatter: np.ndarray) -> np.ndarray:
    """The flat patch and then the leading eigenvectors of a scatter matrix, as rows, by orthogonal iteration."""
    scatter, basis = scatter / np.trace(scatter), _COSINES[:ATOMS]
    for _ in range(_PCA_ROUNDS):
        basis = product(basis, scatter)
        basis[0] = _COSINES[0]
        _orthonormalise(basis)
    return basis


@kernel
def _orthonormalise(rows: np.ndarray) -> None:
    """Modified Gram-Schmidt."""
    for i in range(len(rows)):
        for j in range(i, len(rows)):
            products = splat(0)
            for x in range(0, PADDED, LANES):
                products += load(rows, (i, x)) * load(rows, (j, x))
            overlap = total(products)
            for x in range(0, PADDED, LANES):
                row = load(rows, (i, x))
                store(rows, (j, x), row / np.sqrt(overlap) if j == i else load(rows, (j, x)) - overlap * row)
