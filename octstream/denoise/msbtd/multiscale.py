"""Learn MSBTD's multiscale structural dictionary from one B-scan (Fang et al. 2012, section 2.2)."""

import threading

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from threadpoolctl import threadpool_limits

from octstream.denoise.msbtd.coding import ATOMS, COLUMNS, PIXELS, ROWS, Multiscale, high_pass
from octstream.kernels.plane import as_plane, blur
from octstream.kernels.stages import stage
from octstream.prepare.noise import Noise

SCALES = (1.25**2, 1.25, 1.0, 1.5625**-1, 1.5625**-2, 1.5625**-3)
CLUSTERS = 70  # K, at each scale
SAMPLES = 4_000  # patches at each scale
_PIXELS_PER_CLUSTER = 1000  # a small image has fewer clusters, and as many fewer patches
_KMEANS_ROUNDS = 8
_PRIOR_PATCHES = 1  # what a cluster is assumed to hold besides its own, so that a small one still has a sound basis
_ONE_AT_A_TIME = threading.Lock()  # the limit on a BLAS's threads is the whole process's


def _cosines() -> np.ndarray:
    """The cosine patches but the flat one, as large as they are in a patch of layered tissue of unit energy."""
    down, across = (np.cos(np.pi * np.outer(np.arange(n), np.arange(n) + 0.5) / n) for n in (ROWS, COLUMNS))
    energies = 1 / np.outer(1 + 2 * np.arange(ROWS) ** 2, 1 + np.arange(COLUMNS) ** 2).ravel()[1:]
    patches = np.kron(down, across)[1:]
    return patches * np.sqrt(energies / energies.sum() / np.square(patches).sum(axis=1))[:, None]


def learn(image: np.ndarray, noise: Noise) -> Multiscale:
    """Cluster the patches of a clean image at six scales, and take each cluster's principal components.

    Only shapes are learned, so the image's size, gain and offset need not be those of the scan. A blank image gives
    cosine bases. It runs on one thread, since live and offline runs must learn the same bits.
    """
    import sklearn  # it takes a second to load, which SSR need not wait for
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    trusted = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    with stage("learn"), _ONE_AT_A_TIME, threadpool_limits(1), trusted:
        picture = Image.fromarray((image - np.float32(noise.floor)) / np.float32(noise.peak - noise.floor))
        random, cosines, centroids, bases, spectra = np.random.default_rng(0), _cosines(), [], [], []
        for scale in SCALES:
            size = max(round(picture.width * scale), COLUMNS), max(round(picture.height * scale), ROWS)
            scaled = as_plane(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))
            count = min(max(scaled.size // _PIXELS_PER_CLUSTER, 2), CLUSTERS)
            places = _sample(scaled, count * SAMPLES // CLUSTERS, random)
            patches, details = _patches(scaled, places), _patches(high_pass(scaled), places)
            details += random.standard_normal(details.shape, np.float32) * np.float32(1e-4)  # so that all are distinct
            clusters = KMeans(count, init="random", n_init=1, max_iter=_KMEANS_ROUNDS, random_state=0).fit(details)
            centroids.append(clusters.cluster_centers_)
            assumed = cosines * np.sqrt(_PRIOR_PATCHES * np.square(patches).sum(axis=1).mean() + 1e-12)
            for cluster in range(count):
                own = np.concatenate([patches[clusters.labels_ == cluster], assumed])
                # With each patch's negative, since a centroid is matched in either sign.
                found = PCA(ATOMS - 1, svd_solver="covariance_eigh").fit(np.concatenate([own, -own]))
                bases.append(np.vstack([np.full(PIXELS, PIXELS**-0.5), found.components_]))
                spectra.append([0, *found.explained_variance_ratio_])
        return Multiscale.of(np.concatenate(centroids), np.stack(bases), np.array(spectra))


def _sample(image: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Corners of patches, nearly all in tissue: most of a B-scan is background, which has no structure to learn."""
    places = random.integers((len(image) - ROWS + 1, image.shape[1] - COLUMNS + 1), size=(16 * count, 2))
    brightness = blur(image, 3.0, 3.0)[places[:, 0] + ROWS // 2, places[:, 1] + COLUMNS // 2]
    odds = np.square(brightness.clip(0.02, 0.4), dtype=float)
    return places[random.choice(len(places), count, replace=False, p=odds / odds.sum())]


def _patches(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(patch, pixel), each without its mean."""
    patches = sliding_window_view(image, (ROWS, COLUMNS))[places[:, 0], places[:, 1]].reshape(-1, PIXELS)
    return patches - patches.mean(axis=1, keepdims=True)
