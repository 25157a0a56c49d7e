import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from octstream.kernels.whole_products import whole, whole_products


def multiplied(image, starts, patch, weights, bias=0, least=-np.inf, dtype=np.float32):
    (pairs, units), found = whole(weights), np.empty((len(starts), weights.shape[1]), dtype)
    bias = np.full(weights.shape[1], bias, np.float32)
    whole_products(image, np.array(starts), patch, pairs, np.float32(units), bias, np.float32(least), found)
    return found


@pytest.mark.parametrize("count", [1, 6, 13])
def test_products_are_those_of_the_flattened_patches(count):
    random = np.random.default_rng(count)
    image, weights = random.integers(-3000, 3000, (20, 50), np.int16), random.normal(size=(18, 32))
    z, x = random.integers(0, 15, (2, count))
    expected = np.array([image[i : i + 3, j : j + 6].ravel() for i, j in zip(z, x, strict=True)]) @ weights + 7
    assert_allclose(multiplied(image, z * 50 + x, (3, 6), weights, 7, -99), np.maximum(expected, -99), atol=4)


def test_the_worst_patch_does_not_overflow_and_a_whole_result_saturates():
    weights = np.random.default_rng(0).normal(size=(256, 16))
    image = np.where(weights[:, :1].T > 0, 32_767, -32_768).astype(np.int16)
    assert_allclose(multiplied(image, [0], (1, 256), weights)[0, 0], image @ weights[:, 0], rtol=1e-3)
    assert multiplied(image, [0], (1, 256), weights, dtype=np.int16)[0, 0] == 32_767


def test_weights_that_ignore_a_constant_still_do():
    weights = np.random.default_rng(0).normal(size=(128, 16))
    assert_array_equal(multiplied(np.full((1, 128), 30_000, np.int16), [0], (1, 128), weights - weights.mean(0)), 0)
