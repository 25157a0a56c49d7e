import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from octstream.recon.fuse import agreement, fuse, pick_rows, subtract
from octstream.recon.plane import as_plane, plane
from octstream.recon.settings import Fusion
from octstream.recon.taps import gaussian

random = np.random.default_rng(0)


def test_a_neighbour_is_shifted_column_by_column():
    image, other = as_plane(random.normal(size=(2, 30, 45)))
    rows, shifts = np.array([29, 28, 11, 10, 1, 0]), np.arange(45) // 5 - 4
    own, result = plane((2, 6, 45))
    pick_rows(image, rows, own)
    subtract(other, rows, shifts, 0.5, own, result)
    moved = np.take_along_axis(np.pad(other, ((9, 9), (0, 0)), "reflect"), 9 + rows[:, None] + shifts, axis=0)
    assert_allclose(result, moved - 0.5 - image[rows], atol=1e-6)


def test_agreement_falls_with_the_local_difference():
    settings = Fusion(falloff=1, blur=(0, 1.5), spread=(2, 0), allowance=1, tolerance=1.5, edges=0, outside=1)
    difference, slack = random.normal(size=(24, 40)), random.uniform(0.2, 1, (12, 40))
    difference[10:14, 20:28] += 6
    weight = plane(slack.shape)
    agreement(as_plane(difference), as_plane(slack), 2.0, 0.7, settings, weight)

    across = gaussian(1.5)
    energy = ndimage.correlate1d((difference[::2] + difference[1::2]) / 2, across, 1) ** 2
    ratio = ndimage.correlate1d(energy, gaussian(1.0), 0) / (2 * slack * 0.5 * (across @ across))
    assert_allclose(weight, 0.7 * np.maximum(1 - np.maximum(ratio - 1, 0) / (4 * 1.5**2), 0) ** 4, atol=1e-5)
    assert weight[5:7, 21:27].max() == 0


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
