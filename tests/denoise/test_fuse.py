import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from octstream.denoise.fuse import compare, fuse, pick_rows, slack
from octstream.denoise.regions import Regions
from octstream.denoise.settings import Fusion
from octstream.kernels.plane import as_plane, plane
from octstream.kernels.taps import gaussian
from octstream.prepare.align import Match

random = np.random.default_rng(0)


SETTINGS = Fusion(falloff=1, blur=(0, 1.5), spread=(2, 0), allowance=1, tolerance=1.5, edges=2, outside=3)


def compared(image, other, rows, shifts, slack):
    window, weights = plane((2, len(rows), 40)), plane((2, len(rows) // 2, 40))
    pick_rows(as_plane(image), rows, window[0])
    weights[0] = slack
    compare(as_plane(other), Match(shifts, None, 0.5, 1.0, 1.0), 4, rows, 0.7, SETTINGS, window, weights, 1)
    return window[1], weights[1]


def test_a_neighbour_is_shifted_column_by_column():
    image, other = random.normal(size=(2, 30, 40))
    rows, shifts = np.array([29, 28, 11, 10, 1, 0]), np.linspace(-4.3, 5.2, 10)
    whole = np.rint(np.interp(np.arange(40), np.arange(10) * 4 + 1.5, shifts)).astype(int)
    moved = np.take_along_axis(np.pad(other, ((9, 9), (0, 0)), "reflect"), 9 + rows[:, None] + whole, axis=0)
    assert_allclose(compared(image, other, rows, shifts, 1)[0], moved - 0.5 - image[rows], atol=1e-6)


def test_agreement_falls_with_the_local_difference():
    difference, slack = random.normal(size=(24, 40)), random.uniform(0.2, 1, (12, 40))
    difference[10:14, 20:28] += 6
    _, weight = compared(np.zeros((24, 40)), difference + 0.5, np.arange(24), np.zeros(10), slack)

    across = gaussian(1.5)
    energy = ndimage.correlate1d((difference[::2] + difference[1::2]) / 2, across, 1) ** 2
    ratio = ndimage.correlate1d(energy, gaussian(1.0), 0) / (2 * slack * 0.5 * (across @ across))
    assert_allclose(weight, 0.7 * np.maximum(1 - np.maximum(ratio - 1, 0) / (4 * 1.5**2), 0) ** 4, atol=1e-5)
    assert weight[5:7, 21:27].max() == 0


def test_more_is_forgiven_on_a_slope_and_outside_the_retina():
    pooled, variance = as_plane(np.tile(5.0 * np.arange(40), (6, 1))), as_plane(np.full((10, 6), 50))
    retina = as_plane(np.tile(np.arange(6) < 3, (10, 1)))
    found = slack(pooled, Regions(variance, retina, None, None, None, None), SETTINGS, 1.0)
    assert_allclose(found[2:-2], np.tile((50 + (2 * 5) ** 2) * np.repeat([1, 9], 3), (6, 1)), rtol=0.1)


def fused(frames, weights, noises):
    parts, left = plane((2, *frames.shape[1:])), plane(frames.shape[1:])
    window = as_plane(np.concatenate([frames[:1], frames[1:] - frames[0]]))
    fuse(window, as_plane(weights), np.float32(noises), as_plane(np.ones(left.shape)), parts, left)
    return parts, left


def test_fusion_is_a_weighted_mean_that_knows_its_variance():
    noises = np.array([1, 1, 2])[:, None, None]
    frames, weights = random.normal(size=(3, 60, 70)) * noises**0.5, random.random((3, 30, 70))
    weights[0] = 1
    (mean, own), left = fused(frames, weights, noises.ravel())
    weights = np.repeat(weights / weights.sum(axis=0), 2, axis=1)
    assert_allclose(mean, (weights * frames).sum(axis=0), atol=1e-5)
    assert_allclose(own, frames[0] - mean, atol=1e-5)
    assert_allclose(left, (weights**2 * noises).sum(axis=0), atol=1e-5)


def test_copies_of_one_frame_are_not_taken_for_less_noisy():
    _, left = fused(np.repeat(random.normal(size=(1, 120, 140)), 5, axis=0), np.ones((5, 60, 140)), np.ones(5))
    assert 0.6 < left.mean() <= 1
