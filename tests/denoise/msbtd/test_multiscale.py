import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from octstream.denoise.msbtd import multiscale
from octstream.model.scan import Acquisition
from octstream.prepare.bscan import Encoding, decode
from octstream.simulate.phantom import Phantom

EYE = Phantom(5, 160, 240, tilt=0.03)


def learned(image):
    bscan = decode(image, Acquisition(), Encoding(False, (1, 1)))
    return multiscale.learn(bscan.image, bscan.noise)


@pytest.mark.parametrize("image", [EYE.frame(2), np.zeros((16, 16)), np.repeat(np.arange(40.0)[:, None] % 7, 50, 1)])
def test_six_scales_of_orthonormal_bases(image):
    analysis = learned(image).analysis
    assert 12 <= len(analysis) <= 420 and analysis.shape[1:] == (60, 16)
    np.testing.assert_allclose(analysis.mT @ analysis, np.broadcast_to(np.eye(16), (len(analysis), 16, 16)), atol=2e-3)


def test_a_dictionary_suits_the_tissue_that_it_learned_from():
    z, x = np.indices((120, 200))
    noise = np.random.default_rng(0).normal(0, 1, z.shape)
    rising, falling = (100 + 50 * np.sin(z + way * x / 2) + noise for way in (1, -1))
    patch = rising[50:56, 80:90].ravel() - rising[50:56, 80:90].mean()
    own, other = (np.square(patch @ learned(each).analysis[:, :, :3]).sum(axis=1).max() for each in (rising, falling))
    assert own > 0.95 * patch @ patch > other


def test_the_thread_count_changes_no_bit():
    with threadpool_limits(1):
        alone = learned(EYE.frame(2))
    with threadpool_limits(4):
        np.testing.assert_equal(vars(learned(EYE.frame(2))), vars(alone))
