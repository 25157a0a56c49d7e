import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from octstream.model.scan import Acquisition
from octstream.prepare.bscan import decode
from octstream.prepare.speckle import unskewed

CLEAN = np.repeat(np.linspace(0, 5, 400)[:, None], 600, axis=1)


def decoded(clean, noise):
    return decode(clean + (noise - noise.mean()) / noise.std(), Acquisition(scale="log"))


def corrected(clean, noise):
    return unskewed(decoded(clean, noise))


def speckle(frames):
    return np.log(np.random.default_rng(0).gamma(frames, size=CLEAN.shape))


@pytest.mark.parametrize(("frames", "gain_db"), [(1, 1.0), (2, 0.6), (4, 0.3)])
def test_a_mean_of_corrected_speckle_is_closer_and_its_noise_is_known(frames, gain_db):
    found = corrected(CLEAN, speckle(frames))
    before, after = (gaussian_filter(image - CLEAN, 2.5) for image in (found.plain, found.floats()))
    assert 20 * np.log10(before.std() / after.std()) > gain_db and abs(after.mean()) < 0.02
    assert_allclose(found.noise.sigmas[1:-1].mean(), after.std() / before.std(), rtol=0.07)


def test_bright_layers_do_not_hide_the_skewness():
    layers = 2.5 + 2.5 * np.sin(np.arange(400)[:, None] * 0.8) + 0 * CLEAN
    assert (corrected(layers, speckle(1)).noise.sigmas < 0.93 * decoded(layers, speckle(1)).noise.sigmas).all()


def test_a_true_spot_keeps_its_contrast():
    spots = np.zeros(CLEAN.shape)
    spots[(np.arange(400) % 40 < 3)[:, None] & (np.arange(600) % 40 < 6)] = 2
    change = corrected(CLEAN + spots, speckle(1)).floats() - corrected(CLEAN, speckle(1)).floats()
    assert 0.9 < change[spots > 0].mean() / 2 < 1.08


def test_symmetric_noise_is_left_alone_and_its_texture_is_told():
    white = np.random.default_rng(0).normal(size=CLEAN.shape)
    found = corrected(CLEAN, white)
    assert_allclose(found.floats(), found.plain, atol=found.step)
    assert_allclose(found.texture, 1, atol=0.08)
    down, across, _ = corrected(CLEAN, gaussian_filter(white, (1, 0))).texture
    assert down < 0.6 and across > 0.9


def test_padding_is_not_corrected():
    bscan = decode(np.pad(CLEAN + speckle(1), ((60, 0), (0, 0)), constant_values=9), Acquisition(scale="log"))
    found = unskewed(bscan)
    change = found.floats() - found.plain
    assert abs(change[:55]).max() < found.step and abs(change[62:120].mean()) < 0.05
