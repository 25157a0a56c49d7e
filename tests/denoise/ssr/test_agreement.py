import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from octstream.denoise.settings import Fusion
from octstream.denoise.ssr.agreement import align, fuse, weigh
from octstream.kernels.plane import as_plane, plane
from octstream.kernels.taps import gaussian
from octstream.prepare.align import Match

random = np.random.default_rng(0)


def test_a_neighbour_is_shifted_column_by_column():
    other, shifts, found = random.normal(size=(30, 40)), np.linspace(-4.3, 5.2, 10), plane((30, 40))
    whole = np.rint(np.interp(np.arange(40), np.arange(10) * 4 + 1.5, shifts)).astype(int)
    moved = np.take_along_axis(np.pad(other, ((9, 9), (0, 0)), "reflect"), 9 + np.arange(30)[:, None] + whole, axis=0)
    difference = align(as_plane(other), Match(shifts, 0.5, 1.0, 1.0), 4, as_plane(other), found)
    assert_allclose(difference, moved - 0.5 - other, atol=1e-5)
    assert_allclose(found, moved - 0.5, atol=1e-6)


def test_agreement_falls_with_the_local_difference():
    difference, variance = random.normal(size=(24, 40)), random.uniform(0.4, 2, (24, 40))
    difference[10:14, 20:28] += 6
    settings = Fusion(falloff=1, blur=(0, 1.5), spread=(2, 0), allowance=1, tolerance=1.5)
    weights, across = plane((24, 40)), gaussian(1.5)
    weigh(as_plane(difference), as_plane(variance / 2), 2.0, 1.0, settings, weights)
    energy = ndimage.correlate1d((difference[::2] + difference[1::2]) / 2, across, 1) ** 2
    ratio = ndimage.correlate1d(energy, gaussian(1.0), 0) / (variance[::2] * 0.5 * (across @ across))
    assert_allclose(weights[::2], np.maximum(1 - np.maximum(ratio - 1, 0) / (4 * 1.5**2), 0) ** 4, atol=1e-5)
    assert weights[10:14, 21:27].max() == 0


def test_a_slice_takes_its_neighbours_detail_and_keeps_its_own_brightness():
    own, fused = np.full((400, 200), 50.0), plane((400, 200))
    other = own + np.where(np.arange(400) < 200, 6, -6)[:, None] + 4 * (-1) ** np.arange(200)
    weights = as_plane(np.broadcast_to([[[1]], [[3]]], (2, 400, 200)))
    fuse(as_plane(np.array([own, other])), weights, fused)
    assert_allclose(weights[:, 7, 7], [0.25, 0.75], atol=1e-6)
    for rows in (slice(100), slice(300, None)):
        assert_allclose(fused[rows], own[rows] + 3 * (-1) ** np.arange(200), atol=0.05)
