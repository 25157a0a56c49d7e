import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from octstream.denoise.msbtd import multiscale
from octstream.kernels.plane import as_plane
from octstream.model.scan import Acquisition
from octstream.prepare.bscan import Encoding, decode
from octstream.simulate.phantom import Phantom

EYE = Phantom(5, 160, 240, tilt=0.03)


def learned(image):
    return multiscale.learn(decode(image, Acquisition(), Encoding(False, (1, 1))))


def test_kmeans_is_lloyds_algorithm():
    random = np.random.default_rng(0)
    image = random.normal(size=(60, 300))
    places = np.stack(np.divmod(random.choice(58 * 281, 600, replace=False), 281), axis=1)
    patches = np.array([image[z : z + 3, x : x + 20].ravel() for z, x in places])
    patches -= patches.mean(axis=1, keepdims=True)
    centres = patches[:70]
    for _ in range(8):
        members = np.square(patches[:, None] - centres).sum(axis=2).argmin(axis=1)
        centres = np.array([patches[members == k].mean(axis=0) for k in range(70)])
    found, clusters = multiscale.kmeans(as_plane(image), places)
    np.testing.assert_array_equal(clusters, members)
    np.testing.assert_allclose(found[:, :60], centres, atol=1e-5)


def test_principal_components_are_the_leading_eigenvectors():
    random = np.random.default_rng(0)
    patches = random.normal(size=(2000, 60)) / np.arange(1, 61) @ np.linalg.qr(random.normal(size=(60, 60)))[0]
    patches = np.pad(patches - patches.mean(axis=1, keepdims=True), ((0, 0), (0, 4)))
    scatter = patches.T @ patches
    values, vectors = np.linalg.eigh(scatter)
    basis = multiscale.principal_components(np.float32(scatter))
    assert abs(basis[1] @ vectors[:, -1]) > 0.99
    for count in (4, 12, 31):
        assert np.trace(basis[1 : count + 1] @ scatter @ basis[1 : count + 1].T) > 0.98 * values[-count:].sum()


@pytest.mark.parametrize(
    "image", [EYE.clean(2), EYE.frame(2), np.zeros((16, 16)), np.repeat(np.arange(40.0)[:, None] % 7, 50, 1)]
)
def test_six_scales_of_seventy_orthonormal_bases(image):
    analysis = learned(image).analysis
    assert analysis.shape == (420, 60, 32)
    np.testing.assert_allclose(analysis.mT @ analysis, np.broadcast_to(np.eye(32), (420, 32, 32)), atol=2e-3)


def test_a_dictionary_suits_the_tissue_that_it_learned_from():
    z, x = np.indices((120, 200))
    noise = np.random.default_rng(0).normal(0, 1, z.shape)
    rising, falling = (100 + 50 * np.sin(z + way * x / 2) + noise for way in (1, -1))
    patch = rising[50:53, 80:100].ravel() - rising[50:53, 80:100].mean()
    own, other = (np.square(patch @ learned(each).analysis[:, :, :3]).sum(axis=1).max() for each in (rising, falling))
    assert own > 0.95 * patch @ patch > other


def test_the_thread_count_changes_no_bit():
    with threadpool_limits(1):
        alone = learned(EYE.frame(2))
    with threadpool_limits(4):
        np.testing.assert_equal(vars(learned(EYE.frame(2))), vars(alone))
