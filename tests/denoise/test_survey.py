import numpy as np
import pytest
from numpy.testing import assert_allclose

from octstream.denoise.cells import cell_means, drawn, tapered
from octstream.denoise.survey import survey
from octstream.kernels.plane import as_plane, mirror, plane
from octstream.prepare.noise import Noise
from octstream.prepare.speckle import Unskewed

NOISE = Noise(np.linspace(50, 210, 5), np.array([10.0, 20, 30, 30, 30]))
EMPTY = np.random.default_rng(0).normal(50, 10, (160, 320))
DARK = np.zeros(EMPTY.shape, np.uint8)


def mirrored(image, dtype=np.float32):
    mirror(image := as_plane(image, dtype=dtype), 16, 32)
    return image


def surveyed(image, labels=DARK, window=None, share=1.0, texture=(1, 1, 1)):
    own, mean = (
        mirrored(np.rint(64 * (each - 100)), np.int16) for each in (image, image if window is None else window)
    )
    return survey(Unskewed(own, 100.0, 1 / 64, mirrored(image), NOISE, texture), mean, labels, (4, 8), share)


@pytest.mark.parametrize(("rows", "columns"), [(4, 8), (3, 1), (8, 16)])
def test_cells_are_block_means_with_a_mirrored_ring(rows, columns):
    image = EMPTY[:37, :50]
    padded = np.pad(image, ((rows, rows + -37 % rows), (columns, columns + -50 % columns)), "symmetric")
    expected = padded.reshape(len(padded) // rows, rows, -1, columns).mean(axis=(1, 3))
    assert_allclose(cell_means(mirrored(image), rows, columns, 3.0, 2.0), 3 + 2 * expected, rtol=1e-5)


def test_levels_are_drawn_as_tapered_flat_patches():
    levels, expected = EMPTY[:6, :5], np.zeros((28, 48))
    for (i, j), level in np.ndenumerate(levels):
        expected[4 * i : 4 * i + 8, 8 * j : 8 * j + 16] += level * np.outer(tapered(8), tapered(16))
    assert_allclose(drawn(as_plane(levels), (4, 8), plane((19, 30))), expected[4:23, 8:38], rtol=1e-5)


def test_noise_is_empty_and_the_tissue_does_not_bleed_into_it():
    image = EMPTY.copy()
    image[60:100] += 120
    found = surveyed(image)
    assert (found.busy[15:26] > 0).all() and (found.busy[1:11] > 0).mean() < 0.03
    assert_allclose(found.level[3:12, 2:-2], 50, atol=1.5)
    assert_allclose(found.sigma[17:24], 30, atol=0.1)
    assert_allclose((found.level + found.mean)[20, 20], image[76:84, 152:168].mean(), rtol=1e-4)


@pytest.mark.parametrize(
    ("where", "contrast"),
    [(np.s_[78:82, 156:164], 25), (np.s_[79:81], 17), (np.s_[70:90, 140:180], -7)],
    ids=["floater", "membrane", "shade"],
)
def test_what_stands_out_is_not_empty_even_if_one_slice_alone_shows_it(where, contrast):
    image = EMPTY.copy()
    image[where] += contrast
    window = 50 + (EMPTY - 50) / 2 + (image - EMPTY) / 4
    assert not surveyed(EMPTY).busy[20, 20]
    assert surveyed(image).busy[20, 20] and surveyed(image, window=window, share=0.5).busy[20, 20]


def test_a_patch_is_joint_in_a_layer_or_where_the_slice_differs_from_its_window():
    tissue, window = EMPTY + 60, 110 + (EMPTY - 50) / 2
    window[78:82, 156:164] += 60  # a neighbour's lesion, which only the slice's own part can take out again
    joint = surveyed(tissue, window=window, share=0.5).joint > 0
    assert joint[20, 20] and joint.mean() < 0.02
    assert (surveyed(tissue, DARK + 5, window, 0.5).joint > 0).all() and not surveyed(tissue, DARK + 5).joint.any()


def test_a_layer_is_never_empty():
    assert (surveyed(EMPTY, DARK + 5).busy > 0).all()


def test_a_noisier_stretch_of_background_is_still_empty():
    image = EMPTY.copy()
    image[:80] = 50 + 2 * (EMPTY[:80] - 50)
    found = surveyed(image, texture=(0.75, 0.75, 1))
    assert (found.busy[:16] > 0).mean() < 0.2 and found.sigma[:16].mean() > 16 and found.sigma[28:].mean() < 11.5
