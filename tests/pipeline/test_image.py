"""The enhanced image of the phantom, against its known truth."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import octstream
from octstream.simulate.phantom import Phantom
from tests.pipeline.scans import EYE, enhanced, error, scan

TRUTH = EYE.clean(2)


def layering(image):
    """The share of the true fine layering that an image holds."""
    fine, true = (ndimage.gaussian_filter1d(np.float32(each), 1, axis=0, order=2) for each in (image, TRUTH))
    return (fine * true).sum() / (true * true).sum()


@pytest.mark.parametrize(("profile", "limit"), [("default", 5.5), ("paper", 6.5)])
def test_noise_goes_and_layering_stays(profile, limit):
    result = enhanced(profile=profile).enhanced[2]
    assert error(scan()[2], TRUTH) > 30 and error(result, TRUTH) < limit
    assert 0.65 < layering(result) < 1.05
    assert abs(ndimage.gaussian_filter(result - scan()[2].astype(float), 20)).mean() < 1.2


def test_each_close_neighbour_helps_and_a_lone_image_works():
    close = replace(EYE, slice_um=10)
    parts = ((2, 0), (slice(2, 5), 0), (slice(None), 2))
    errors = [error(octstream.enhance(scan(close)[part]).enhanced[at], close.clean(2)) for part, at in parts]
    assert 5.5 > errors[0] > errors[1] > errors[2]


@pytest.mark.parametrize("options", [{}, {"upsample": 4}, {"method": "msbtd"}], ids=str)
def test_nothing_is_invented_in_pure_noise(options):
    result = octstream.enhance(blink(), **options).enhanced.astype(float)
    assert result.std() < 0.06 * blink().std() and (abs(result - result.mean()) > 0.3 * blink().std()).mean() < 0.001


@pytest.mark.parametrize("method", ["ssr", "msbtd"])
def test_a_faint_membrane_stays(method):
    course = EYE.boundaries(2)[0].min() - 4 - abs(np.arange(EYE.width) - 300) / 7
    line = 50 * np.exp(-(((np.arange(EYE.depth)[:, None] - course) / 1.5) ** 2))
    before, after = (octstream.enhance(scan()[2] + each, method=method).enhanced[0] for each in (0 * line, line))
    assert 0.6 < ((after - before) * line).sum() / (line**2).sum() < 1.05


def test_the_image_stays_good_when_the_layers_are_wrong_or_absent():
    usual = error(enhanced().enhanced[2], TRUTH)
    for rows in (EYE.boundaries(2) - 25, np.full((8, EYE.width), np.nan)):
        assert error(octstream.enhance(scan(), segmenter=lambda _, rows=rows: rows).enhanced[2], TRUTH) < 1.08 * usual


def test_a_clean_image_keeps_its_detail():
    average = np.mean([Phantom.speckled(TRUTH, np.random.default_rng(n)) for n in range(40)], axis=0)
    result = octstream.enhance(average).enhanced[0]
    assert layering(result) > 0.87 * layering(average) and error(result, TRUTH) < 0.6 * error(average, TRUTH)


@pytest.mark.parametrize(("boundary", "rows", "contrast"), [(4, 7, 70), (0, -25, 70), (2, -8, -70), (7, 45, 90)])
def test_a_small_lesion_stays_in_its_slice_and_out_of_the_next(boundary, rows, contrast):
    lesion = np.zeros(TRUTH.shape)
    for x in (60, 110, 160, 480, 530, 580):
        z = int(EYE.boundaries(2)[boundary, x]) + rows
        lesion[z - 2 : z + 2, x - 4 : x + 4] = contrast
    marked = scan().astype(np.float32)
    marked[2] += lesion
    change = octstream.enhance(marked).enhanced - octstream.enhance(scan().astype(np.float32)).enhanced
    assert (change[2] * lesion).sum() / (lesion**2).sum() > (0.6 if 0 < boundary < 7 else 0.45)
    assert abs(ndimage.uniform_filter(change[[1, 3]], (1, 4, 8))).max() < 0.25 * abs(contrast)


def test_strength_trades_detail_for_smoothness():
    results = [enhanced(strength=strength).enhanced[2].astype(float) for strength in (0.4, 1, 3)]
    assert_array_equal(results[1], enhanced().enhanced[2])
    roughness = [np.diff(result, axis=1).std() for result in results]
    assert roughness[0] > 1.2 * roughness[1] > 1.4 * roughness[2]
    assert layering(results[0]) > layering(results[1]) > layering(results[2])


@pytest.mark.parametrize("profile", ["default", "paper"])
@pytest.mark.parametrize("upsample", [2, 4])
def test_interpolation_restores_the_width(profile, upsample):
    sparse = scan()[:, :, ::upsample]
    result = octstream.enhance(sparse, upsample=upsample, profile=profile)
    assert result.enhanced.shape == result.labels.shape == scan().shape
    assert error(result.enhanced[2], TRUTH) < 8
    assert np.nanmean(abs(result.boundaries[2] - EYE.boundaries(2))) < 1


@pytest.mark.parametrize("upsample", [2, 4])
@pytest.mark.parametrize("width", [150, 157])
def test_an_output_column_lies_on_its_input_column(upsample, width):
    clean = replace(EYE, width=width * upsample, tilt=0.08).clean(2)
    noisy = clean + np.random.default_rng(0).normal(0, 1, clean.shape)
    result = octstream.enhance(noisy[:, ::upsample], upsample=upsample).enhanced[0]
    errors = [error(np.roll(result, shift, axis=1)[:, 8:-8], clean[:, 8:-8]) for shift in (-1, 0, 1)]
    assert result.shape == clean.shape and np.argmin(errors) == 1


def blink():
    return Phantom.speckled(np.full(TRUTH.shape, 86.0), np.random.default_rng(0))


STRANGERS = {
    "a blink": blink,
    "a blank frame": lambda: np.zeros_like(scan()[0]),
    "a saccade": lambda: np.roll(scan()[1], 45, axis=1),
    "a radial scan": lambda: scan()[1, :, ::-1],
    "another eye": lambda: replace(EYE, seed=102).frame(2),
    "far away": lambda: replace(EYE, slice_um=900).frame(1),
}


@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_neighbour_that_is_other_tissue_adds_nothing(stranger):
    frames = np.stack([STRANGERS[stranger](), scan()[2]])
    together = octstream.enhance(frames)
    for index, frame in enumerate(frames):
        alone = octstream.enhance(frame)
        assert_array_equal(together.enhanced[index], alone.enhanced[0])
        assert_array_equal(together.boundaries[index], alone.boundaries[0])


@pytest.mark.parametrize(
    "warning", [{"pattern": "radial"}, {"pattern": "unrelated"}, {"spacing_um": (120, None, None)}]
)
def test_the_header_can_say_that_neighbours_are_unrelated(warning):
    assert_array_equal(enhanced(**warning).enhanced[2], octstream.enhance(scan()[2]).enhanced[0])
