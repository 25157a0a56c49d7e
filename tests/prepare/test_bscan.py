"""Measuring the noise, and telling tissue from padding and dead pixels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from octstream.kernels.plane import as_plane
from octstream.model.scan import Acquisition
from octstream.prepare import noise
from octstream.prepare.bscan import decode, encode
from octstream.simulate.look import Look
from octstream.simulate.phantom import Phantom

FRAME = Phantom(1, 300, 500).frame(0)
WHITE = np.random.default_rng(0).normal(size=(400, 600))


def test_the_probe_is_a_third_difference_of_blocks():
    samples, levels = noise.probe(as_plane(WHITE[:3, :16]), 1)
    blocks = WHITE[:3, :12].reshape(3, 4, 3).sum(axis=(0, 2))
    assert_allclose([samples[0], levels[0]], [-np.diff(blocks, 3)[0] / 180**0.5, blocks.sum() / 36], atol=1e-5)


def test_noise_is_measured_at_each_brightness_and_not_fooled_by_sloping_layers():
    level = np.repeat([40, 80, 120, 160, 200], 80)[(np.arange(400)[:, None] + np.arange(600) // 6) % 400]
    measured = noise.measure(as_plane(level + WHITE * level / 20))
    assert_allclose(measured.sigmas, measured.levels / 20, rtol=0.15)
    assert_allclose([measured.floor, measured.peak], [40, 200], atol=4)


def test_noise_that_pixels_share_counts_for_what_survives_smoothing():
    shared = ndimage.gaussian_filter(WHITE, 0.6)
    survives = ndimage.gaussian_filter(shared, (1, 2)).std() / ndimage.gaussian_filter(WHITE, (1, 2)).std()
    assert shared.std() < 0.6 * survives
    assert_allclose(noise.measure(as_plane(shared)).typical, survives, rtol=0.25)


@pytest.mark.parametrize("factors", [(1, 1), (3, 1), (1, 4), (2, 2)])
def test_an_oversampled_scan_is_binned_to_a_little_finer_than_its_speckle(factors):
    bscan = decode(ndimage.zoom(FRAME, factors, order=3), Acquisition())
    assert bscan.encoding.binning == tuple(2 if factor > 2 else 1 for factor in factors)


def test_so_is_one_whose_background_is_far_quieter_than_its_tissue():
    frame = Phantom(1, 300, 400, look=Look(dark_noise=0.3)).frame(0)
    assert decode(ndimage.zoom(frame, (1, 6), order=1), Acquisition()).encoding.binning[1] > 2


@pytest.mark.parametrize("shape", [(300, 2000), (192, 320), (200, 400), (96, 128), (450, 900)])
@pytest.mark.parametrize("seed", range(6))
def test_a_noiseless_image_is_not_binned(shape, seed):
    assert decode(Phantom(1, *shape, seed=seed, drusen=3).clean(0), Acquisition()).encoding.binning == (1, 1)


@pytest.mark.parametrize("value", [0, 255])
def test_padding_is_hidden_and_comes_back(value):
    padded = np.pad(FRAME, ((40, 90), (30, 0)), constant_values=value)
    padded[np.arange(430)[:, None] < np.arange(530) // 5] = value  # the wedge that registration leaves
    padded[:, 200] = value
    bscan = decode(padded, Acquisition())
    padding = ndimage.binary_opening(padded == value, np.ones((40, 1))) | (np.arange(430) < 40)[:, None]
    assert bscan.hidden[padding].all() and (bscan.hidden & ~padding).mean() < 0.005
    assert_allclose(bscan.noise.sigmas[:3], decode(FRAME, Acquisition()).noise.sigmas[:3], rtol=0.15)
    assert_array_equal(encode(as_plane(bscan.image), bscan), padded)


def test_a_dead_pixel_takes_the_mean_of_its_layer():
    frame = FRAME.astype(np.float32)
    frame[150, 100] = np.nan
    assert_allclose(decode(frame, Acquisition()).image[150, 100], np.nanmean(frame[150, 97:104]), rtol=1e-6)


@pytest.mark.parametrize(("decades", "linear"), [(0, False), (2, True), (5, True)])
def test_the_scale_is_worked_out_unless_it_is_given(decades, linear):
    frame = 10 ** (FRAME / 255 * decades) if decades else FRAME
    assert decode(frame, Acquisition()).encoding.linear == linear
    assert decode(frame, Acquisition(scale="log" if linear else "linear")).encoding.linear != linear


@pytest.mark.parametrize("frames", [4, 16])
def test_the_fourth_root_of_an_average_is_not_taken_for_linear(frames):
    random, power = np.random.default_rng(0), 10 ** ((Phantom(1, 300, 500).clean(0) - 86) / 45)
    intensity = power * random.gamma(frames, 1 / frames, power.shape) - 1  # the noise floor is taken off
    assert decode(intensity.clip(0), Acquisition()).encoding.linear
    assert not decode((35 * intensity.clip(0) ** 0.25).astype(np.uint8), Acquisition()).encoding.linear
