import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import octstream
from octstream.denoise.cells import sine_taper
from octstream.denoise.msbtd import coding
from octstream.denoise.msbtd.multiscale import learn
from octstream.kernels.plane import as_plane
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition
from octstream.prepare.bscan import decode
from octstream.simulate.phantom import Phantom

EYE = Phantom(5, 200, 300, drusen=2)
CLEAN, NOISY, OTHER = EYE.clean(2), EYE.frame(2), Phantom(5, 180, 340, seed=1).clean(2)


@pytest.fixture(scope="module")
def dictionary():
    bscan = decode(OTHER, Acquisition())
    return learn(bscan.image, bscan.noise)


def denoised(image, reference=OTHER, **options):
    return octstream.enhance(image, method="msbtd", reference=reference, **options).enhanced[0]


def error(image, truth=CLEAN):
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def patch(image, z, x):
    return np.pad(image, 10, "symmetric")[z + 10 : z + 16, x + 10 : x + 20].ravel()


def test_the_centroid_that_correlates_best_is_selected(dictionary):
    image = as_plane(NOISY[60:71, :47])
    places = coding.grid(image)[:-1]
    detail = np.array(coding.high_pass(image))
    fits = abs(np.array([patch(detail, *place) for place in places]) @ dictionary.span @ dictionary.centroids)
    chosen = coding.select(image, places, dictionary)
    assert chosen.max() < len(dictionary.analysis)
    np.testing.assert_allclose(fits[np.arange(len(places)), chosen], fits.max(axis=1), rtol=1e-5)


def test_shrinkage_and_aggregation(dictionary):
    random = np.random.default_rng(0)
    images, variance = random.normal(100, 20, (3, 9, 43)), random.uniform(50, 400, (9, 43))
    places = coding.grid(variance)
    chosen, (p, q, r, u) = random.integers(len(dictionary.analysis), size=len(places)), (0.5, 0.3, 0.1, 0.4)
    expected, cover = np.pad(images[1], 10), np.zeros((29, 63))
    window = np.outer(sine_taper(6, 2), sine_taper(10, 3))
    for (z, x), k in zip(places, chosen, strict=True):
        atoms, v = dictionary.analysis[k].T, variance[np.clip(z + 3, 0, 8), np.clip(x + 5, 0, 42)]
        a, beta, c = (atoms @ (patch(image, z, x) - patch(images[1], z, x).mean()) for image in images)
        e = np.r_[c[0] ** 2, (1 - u) * c[1:] ** 2 + u * dictionary.spectra[k, 1:] * (c[1:] ** 2).sum()]
        s = p * (c - beta) ** 2 + q * e
        alpha = (beta + (a - beta) * s / (s + v)) * e / (e + r * v)
        expected[z + 10 : z + 16, x + 10 : x + 20] += ((alpha - beta) @ atoms).reshape(6, 10) * window
        cover[z + 10 : z + 16, x + 10 : x + 20] += window
    found = coding.shrink(tuple(map(as_plane, images)), as_plane(variance), places, chosen, dictionary, (p, q, r, u))
    np.testing.assert_allclose(cover[10:-10, 10:-10], 1)
    np.testing.assert_allclose(found, expected[10:-10, 10:-10], atol=2e-3)


def test_a_reference_of_the_same_kind_beats_one_of_white_noise():
    assert error(denoised(NOISY)) < 0.975 * error(denoised(NOISY, np.random.default_rng(0).normal(size=OTHER.shape)))


def test_it_beats_every_gaussian_and_finds_the_layers():
    result = octstream.enhance(NOISY, method="msbtd", reference=OTHER)
    blurs = [gaussian_filter(np.float32(NOISY), (down, across)) for down in (0.7, 1, 1.5) for across in (2, 3, 5)]
    assert error(result.enhanced[0]) < 0.92 * min(map(error, blurs))
    assert np.nanmean(abs(result.boundaries[0] - EYE.boundaries(2))) < 2
    assert np.isfinite(result.boundaries).mean() > 0.9


def test_a_clean_image_is_not_blurred():
    smooth = gaussian_filter(CLEAN, (0, 3))
    assert error(denoised(smooth + np.random.default_rng(0).normal(0, 2, CLEAN.shape)), smooth) < 1.2


def test_strength_trades_detail_for_smoothness():
    roughness = [np.diff(np.float32(denoised(NOISY, strength=strength))).std() for strength in (0.3, 1, 3)]
    assert roughness[0] > 1.2 * roughness[1] > 1.3 * roughness[2]


def test_tissue_that_is_not_retina():
    z, x = np.indices((160, 200))
    disc = np.where(np.hypot(z - 80, x - 100) < 45, 170.0, 90.0)
    noisy = Phantom.speckled(disc, np.random.default_rng(0))
    result = octstream.enhance(noisy, method="msbtd")
    assert np.isnan(result.boundaries).all()
    assert error(result.enhanced[0], disc) < 0.25 * error(noisy, disc)


@pytest.mark.parametrize(
    "reference",
    [
        (OTHER * 16).astype(">u2"),
        OTHER * 1e-6 - 1,
        np.exp(OTHER / 26),
        OTHER[70:86, :16],
        np.where(OTHER > 200, np.nan, OTHER),
        np.random.default_rng(0).normal(size=(50, 60)),
        np.pad([[1]], 12),
    ],
    ids=["12 bits", "small floats", "linear", "tiny", "NaN", "noise", "one pixel"],
)
def test_any_reference_serves(reference):
    assert error(denoised(NOISY, reference)) < 1.2 * error(denoised(NOISY))


@pytest.mark.parametrize("value", [0, 200, np.nan])
def test_a_blank_reference_is_refused(value):
    with pytest.raises(InputError, match="reference is blank"):
        denoised(NOISY, np.full((40, 40), value))


@pytest.mark.parametrize(
    ("there", "back"),
    [(lambda x: x / 255, lambda x: x * 255), (lambda x: np.exp(x / 26), lambda x: 26 * np.log(x))],
    ids=["unit", "linear"],
)
def test_the_scale_does_not_change_the_picture(there, back):
    assert abs(back(denoised(there(np.float32(NOISY)))) - denoised(NOISY)).mean() < 1


@pytest.mark.parametrize("upsample", [2, 4])
def test_skipped_ascans_are_interpolated(upsample):
    image = denoised(NOISY[:, ::upsample], upsample=upsample)
    assert image.shape == NOISY.shape and error(image) < 0.35 * error(NOISY)


@settings(max_examples=12)
@given(st.integers(16, 70), st.integers(16, 70), st.sampled_from(["u1", "i1", "<u2", "f4", "f8"]), st.integers(0, 9))
def test_any_frame_comes_back_finite_and_as_it_came(depth, width, dtype, seed):
    frames = (np.random.default_rng(seed).random((2, depth, width)) * 12 * seed).astype(dtype)
    result = octstream.enhance(frames, method="msbtd", repeats=1 + seed % 2)
    assert result.enhanced.dtype == dtype and result.enhanced.shape[1:] == (depth, width)
    assert frames.min() <= result.enhanced.min() <= result.enhanced.max() <= frames.max() * (1 + 1e-6)
