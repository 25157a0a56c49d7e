import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Search
from octstream.kernels.plane import as_plane

random = np.random.default_rng(0)
IMAGE = random.normal(size=(14, 37)) + 3 * (np.arange(14) > 6)[:, None]
VARIANCE = random.uniform(0.5, 2, IMAGE.shape)
LABELS = (np.arange(14)[:, None] + np.arange(37) // 9) // 5


def plain(settings, slope=0):
    """Equations 8 and 9, one pixel at a time."""
    image, labels = (np.pad(each, 20, "symmetric") for each in (IMAGE, LABELS))
    (rows, columns), result = settings.patch, np.empty_like(IMAGE)
    offsets = [(dz, dx) for dz in range(-2, 3) for dx in range(-4, 5)]

    def patch(z, x):
        return image[z - rows // 2 :, x - columns // 2 :][:rows, :columns]

    for z, x in np.ndindex(IMAGE.shape):
        at = [(z + 20 + dz + round(slope * dx), x + 20 + dx) for dz, dx in offsets]
        distances = np.array([np.mean((patch(*other) - patch(z + 20, x + 20)) ** 2) for other in at])
        layers = np.array([labels[other] for other in at]) - LABELS[z, x]
        fit = 1 - distances / (4 * VARIANCE[z, x] * settings.tolerance**2)
        weights = np.maximum(fit - (1 - settings.other_layer**0.25) * layers**2, 0) ** 4
        weights[np.argsort(-weights)[settings.keep or len(at) :]] = 0
        result[z, x] = np.average([image[other] for other in at], weights=weights)
    return result


def average(settings, needed=1, **options):
    planes = (as_plane(np.broadcast_to(each, IMAGE.shape)) for each in (IMAGE, VARIANCE, LABELS, needed))
    return nonlocal_average(*planes, settings, 1.0, **options)


@pytest.mark.parametrize("other_layer", [0, 0.5])
def test_the_average_is_that_of_the_equations(other_layer):
    settings = Search(window=(5, 9), patch=(3, 4), tolerance=1.5, other_layer=other_layer)
    assert_allclose(average(settings), plain(settings), atol=1e-4)


def test_only_the_most_similar_patches_count():
    settings = Search(window=(5, 9), patch=(3, 4), tolerance=1.5, other_layer=1, keep=8)
    close = np.isclose(average(settings), plain(settings), atol=1e-4)[4:-4, 6:-6]  # the reflected edge makes ties
    assert close.mean() > 0.95  # weights within 1e-4 of each other are not told apart


def test_the_window_follows_the_slope():
    settings = Search(window=(5, 9), patch=(1, 1), tolerance=1.5, other_layer=1)
    assert_allclose(average(settings, slopes=np.full((14, 3), -1 / 3, np.float32)), plain(settings, -1 / 3), atol=1e-4)


def test_what_is_not_needed_is_left_alone():
    settings = Search(window=(5, 9), patch=(1, 1), tolerance=1.5, other_layer=1)
    result = average(settings, needed=np.arange(37) == 20)
    assert_array_equal(result[:, :16], IMAGE[:, :16].astype(np.float32))
    assert_allclose(result[:, 16:32], plain(settings)[:, 16:32], atol=1e-4)
