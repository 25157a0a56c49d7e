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
    """Equations 8 and 9, one pixel at a time, with the weights of its cell's centre."""
    image, labels = (np.pad(each, 30, "symmetric") for each in (IMAGE, LABELS))
    offsets, result = np.mgrid[-2:3, -4:5].reshape(2, -1).T, np.empty_like(IMAGE)
    offsets[:, 0] += np.rint(slope * offsets[:, 1]).astype(int)
    taps = [
        [i - n // 2 for i in range(n) if (i - n // 2) % by == 0]
        for n, by in zip(settings.patch, settings.patch_step, strict=True)
    ]

    def patch(z, x):
        return image[np.ix_(np.add(taps[0], z), np.add(taps[1], x))]

    for pixel in np.ndindex(IMAGE.shape):
        centre = np.array(pixel) // settings.stride * settings.stride + np.array(settings.stride) // 2
        at, variance = centre + 30 + offsets, VARIANCE[tuple(np.minimum(centre, (13, 36)))]
        distances = np.array([np.mean((patch(*other) - patch(*centre + 30)) ** 2) for other in at])
        layers = labels[tuple(at.T)] - labels[tuple(centre + 30)]
        fit = 1 - distances / (4 * variance * settings.tolerance**2)
        weights = np.maximum(fit - (1 - settings.other_layer**0.25) * layers**2, 0) ** 4
        weights[np.argsort(-weights)[settings.keep or len(at) :]] = 0
        result[pixel] = np.average(image[tuple((offsets + pixel + 30).T)], weights=weights)
    return result


def average(settings, needed=1, **options):
    planes = (as_plane(np.broadcast_to(each, IMAGE.shape)) for each in (IMAGE, VARIANCE, LABELS, needed))
    return nonlocal_average(*planes, settings, 1.0, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"patch": (3, 4), "other_layer": 0},
        {"patch": (3, 10), "other_layer": 0.5, "stride": (2, 2)},
        {"patch": (2, 5), "other_layer": 0, "stride": (4, 3)},
        {"patch": (5, 12), "other_layer": 1, "stride": (2, 3), "patch_step": (2, 3)},
    ],
    ids=str,
)
def test_the_average_is_that_of_the_equations(options):
    settings = Search(window=(5, 9), tolerance=1.5, **options)
    assert_allclose(average(settings), plain(settings), atol=1e-4)


def test_only_the_most_similar_patches_count():
    settings = Search(window=(5, 9), patch=(3, 4), tolerance=1.5, other_layer=1, keep=8)
    close = np.isclose(average(settings), plain(settings), atol=1e-4)[4:-4, 6:-6]  # the reflected edge makes ties
    assert close.mean() > 0.95  # weights within 1/2,048 of each other are not told apart


def test_the_window_follows_the_slope():
    settings = Search(window=(5, 9), patch=(1, 1), tolerance=1.5, other_layer=1)
    assert_allclose(average(settings, slopes=np.full((14, 3), -1 / 3, np.float32)), plain(settings, -1 / 3), atol=1e-4)


def test_what_is_not_needed_is_left_alone():
    settings = Search(window=(5, 9), patch=(1, 1), tolerance=1.5, other_layer=1)
    result = average(settings, needed=np.arange(37) == 20)
    assert_array_equal(result[:, :16], IMAGE[:, :16].astype(np.float32))
    assert_allclose(result[:, 16:32], plain(settings)[:, 16:32], atol=1e-4)


def test_a_window_with_no_other_patch_leaves_the_image():
    settings = Search(window=(1, 1), patch=(3, 4), tolerance=1.5, other_layer=1, keep=5)
    assert_array_equal(average(settings), IMAGE.astype(np.float32))
