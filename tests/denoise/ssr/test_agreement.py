import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from octstream.denoise.settings import Fusion
from octstream.denoise.ssr.agreement import agreement, align
from octstream.kernels.plane import as_plane, plane
from octstream.kernels.taps import gaussian
from octstream.prepare.align import Match

random = np.random.default_rng(0)


def test_a_neighbour_is_shifted_column_by_column():
    other, shifts, found = random.normal(size=(30, 40)), np.linspace(-4.3, 5.2, 10), plane((30, 40))
    whole = np.rint(np.interp(np.arange(40), np.arange(10) * 4 + 1.5, shifts)).astype(int)
    moved = np.take_along_axis(np.pad(other, ((9, 9), (0, 0)), "reflect"), 9 + np.arange(30)[:, None] + whole, axis=0)
    align(as_plane(other), Match(shifts, None, 0.5, 1.0, 1.0), 4, found)
    assert_allclose(found, moved - 0.5, atol=1e-6)


def test_agreement_falls_with_the_local_difference():
    difference, variance = random.normal(size=(24, 40)), random.uniform(0.4, 2, (24, 40))
    difference[10:14, 20:28] += 6
    settings = Fusion(falloff=1, blur=(0, 1.5), spread=(2, 0), allowance=1, tolerance=1.5)
    weights, across = agreement(as_plane(difference), variance, settings), gaussian(1.5)
    energy = ndimage.correlate1d((difference[::2] + difference[1::2]) / 2, across, 1) ** 2
    ratio = ndimage.correlate1d(energy, gaussian(1.0), 0) / (variance[::2] * 0.5 * (across @ across))
    assert_allclose(weights[::2], np.maximum(1 - np.maximum(ratio - 1, 0) / (4 * 1.5**2), 0) ** 4, atol=1e-5)
    assert weights[10:14, 21:27].max() == 0
