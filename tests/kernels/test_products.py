import numpy as np
import pytest
from numpy.testing import assert_allclose

from octstream.kernels.plane import as_plane
from octstream.kernels.products import products


@pytest.mark.parametrize("count", [1, 6, 17])
@pytest.mark.parametrize("way", [1, -1])
def test_products_are_those_of_the_flattened_patches(count, way):
    random = np.random.default_rng(count)
    image, weights = as_plane(random.normal(size=(30, 50)))[::way], np.float32(random.normal(size=(16, 32)))
    z, x = random.integers(25, size=(2, count))
    found = np.full((count + 1, 32), 7, np.float32)
    products(image, z * image.strides[0] // 4 + x, (3, 5), weights[1:], weights[0], np.float32(-1), found)
    patches = np.array([image[i : i + 3, j : j + 5].ravel() for i, j in zip(z, x, strict=True)])
    assert_allclose(found[:-1], np.maximum(patches @ weights[1:] + weights[0], -1), atol=1e-5)
    assert (found[-1] == 7).all()
