"""The filtering and resampling kernels against NumPy and SciPy, at sizes that are no multiple of a vector."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from octstream.kernels import taps
from octstream.kernels.paths import flatten, smooth
from octstream.kernels.plane import as_plane, blur, mirror
from octstream.kernels.resample import strips, widen

shapes = st.tuples(st.integers(12, 50), st.integers(16, 110))
few = settings(max_examples=25)


def noise(shape):
    return as_plane(np.random.default_rng(shape).normal(size=shape))


@few
@given(shapes, st.sampled_from([0, 0.6, 2.0]), st.sampled_from([0, 1.3, 4.0]))
def test_blur_is_a_separable_correlation(shape, down, across):
    image, skewed = noise(shape), taps.mixed((1, taps.gaussian(across)), (0.5, np.float32([-1, 0, 2])))
    expected = ndimage.correlate1d(ndimage.correlate1d(image, taps.gaussian(down), 0), skewed, 1)
    assert_allclose(blur(image, down, skewed), expected, atol=1e-5)


def test_blur_gives_the_energy_of_each_pair_of_rows():
    image = noise((20, 37))
    pairs = blur(image, np.full(2, 0.5, np.float32), 0, energy=2)
    assert_allclose(pairs, ((image[::2] + image[1::2]) / 2) ** 2, atol=1e-6)


@pytest.mark.parametrize(("width", "columns", "dtype"), [(21, 5, np.float32), (9, 5, np.int16), (40, 35, np.int16)])
def test_mirror_reflects_into_the_margin(width, columns, dtype):
    image = as_plane(100 * noise((9, width)), dtype=dtype)
    mirror(image, 3, columns)
    start = image.ctypes.data - 3 * image.strides[0] - columns * image.itemsize - image.base.ctypes.data
    padded = np.ndarray((15, width + 2 * columns), dtype, image.base, start, image.strides)
    assert_array_equal(padded, np.pad(image, ((3, 3), (columns, columns)), "symmetric"))


@few
@given(shapes, st.integers(1, 12))
def test_strips_are_means_of_columns(shape, width):
    image = noise(shape)
    starts = np.minimum(np.arange(0, shape[1], width), shape[1] - width)
    assert_allclose(strips(image, width), [image[:, x : x + width].mean(axis=1) for x in starts], atol=1e-5)


@few
@given(shapes, st.integers(1, 9))
def test_widen_interpolates_linearly(shape, step):
    image, first = noise(shape), (step - 1) / 2
    columns = np.arange(shape[1] * step - 1)
    wide = [np.interp(columns, first + step * np.arange(shape[1]), row) for row in image]
    assert_allclose(widen(image, len(columns), step, first), wide, atol=1e-5)


def test_cubic_widening_keeps_the_samples_and_a_parabola():
    x = np.arange(120) / 4
    wide = widen(as_plane(np.tile(x[::4] ** 2, (2, 1))), 120, 4, 0.0, cubic=True)[0]
    assert_allclose(wide[::4], x[::4] ** 2)
    assert_allclose(wide[4:-8], x[4:-8] ** 2, rtol=1e-5)


@few
@given(shapes)
def test_flatten_shifts_each_strip_and_holds_its_ends(shape):
    image, top = noise(shape), np.random.default_rng(0).uniform(-130, 130, shape[0])
    expected = [np.interp(t + np.arange(70), np.arange(shape[1]), strip) for t, strip in zip(top, image, strict=True)]
    assert_allclose(flatten(image, top, 70), expected, atol=1e-4)


def test_smoothing_a_curve_keeps_a_slope_to_its_ends():
    wobble = np.arange(40.0) * 3 + np.sin(np.arange(40) * np.pi / 3)
    assert_allclose(smooth(wobble, 3.0), np.arange(40) * 3, atol=0.1)
