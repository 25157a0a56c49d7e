import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d

from octstream import InputError
from octstream.measure.boxes import Boxes, find_boxes, read_boxes
from octstream.measure.image import Detail, bicubic, msr_and_cnr, psnr
from octstream.simulate.phantom import Phantom
from octstream.tasks.evaluate.tables import Tables, p_value

EYE = Phantom(slices=3, depth=256, width=512, drusen=4)


def test_psnr_msr_and_cnr_of_known_images():
    image, valid = np.zeros((4, 8), np.uint8), np.ones((4, 8), bool)
    image[0], image[1], image[2] = [9, 11] * 4, [47, 53] * 4, [95, 105] * 4
    msr, cnr = msr_and_cnr(image, Boxes(background=(0, 0, 8, 1), foreground=[(0, 1, 8, 1), (2, 2, 4, 1)]))
    assert (msr, cnr) == pytest.approx(((50 / 3 + 100 / 5) / 2, (40 / 5**0.5 + 90 / 13**0.5) / 2))
    reference = image + np.uint8(5)
    reference[3], valid[3] = 200, False
    assert psnr(image, reference, 255, valid) == pytest.approx(20 * np.log10(51))


def test_detail_counts_truth_and_not_noise():
    clean, noisy = EYE.clean(1), EYE.frame(1)
    detail = Detail.of(noisy, np.mean([EYE.frame(1, n) for n in range(1, 13)], 0), np.ones(clean.shape, bool))
    assert detail.shares(noisy) == pytest.approx((1, 1))
    assert detail.shares(clean) == pytest.approx((1, 1), abs=0.12)
    assert detail.shares(clean / 2) == pytest.approx((0.5, 0.5), abs=0.06)
    assert detail.shares(EYE.frame(1, 20) - clean) == pytest.approx((0, 0), abs=0.12)
    axial, lateral = detail.shares(gaussian_filter1d(clean, 10, axis=1))
    assert lateral < 0.4 < 0.7 < axial
    axial, lateral = detail.shares(gaussian_filter1d(clean, 4, axis=0))
    assert axial < 0.4 < 0.7 < lateral


@pytest.mark.parametrize("level", [0, 20])
def test_detail_is_unknown_where_the_reference_has_none(level):
    reference = np.random.default_rng(0).normal(100, level, (256, 512))
    assert np.isnan(Detail.of(EYE.frame(1), reference, np.ones((256, 512), bool)).shares(EYE.clean(1))).all()


@pytest.mark.parametrize("factor", [2, 4])
def test_bicubic_keeps_the_columns_and_is_exact_on_a_parabola(factor):
    full = np.tile((np.arange(48.0) - 9) ** 2, (3, 1))
    restored = bicubic(full[:, ::factor], factor)
    assert_allclose(restored[:, ::factor], full[:, ::factor])
    assert_allclose(restored[:, factor : -2 * factor], full[:, factor : -2 * factor], atol=1e-3)


@pytest.mark.parametrize("guide", [EYE.frame(1), EYE.clean(1)])
def test_automatic_boxes_lie_on_tissue_and_on_background_but_not_on_padding(guide):
    guide, clean = guide.copy(), EYE.clean(1)
    guide[:12] = 0
    regions = find_boxes(guide)
    x, y, w, h = regions.background
    assert y >= 12
    assert clean[y : y + h, x : x + w].mean() < 92
    assert len(regions.foreground) == 5
    assert all(clean[y : y + h, x : x + w].mean() > 105 for x, y, w, h in regions.foreground)


def test_given_boxes(tmp_path):
    path = tmp_path / "regions.json"
    path.write_text(json.dumps({"Background": [0, 1, 30, 4.0], "foreground": [[20, 10, 10, 10]]}), "utf-8-sig")
    assert read_boxes(path, (20, 30)) == Boxes(background=(0, 1, 30, 4), foreground=[(20, 10, 10, 10)])
    with pytest.raises(InputError, match=r"box \[0, 1, 30, 4\] .* inside the image"):
        read_boxes(path, (30, 20))
    for text, cause in [("{", "not JSON"), ("[]", "form is"), ('{"background": [0, 0, 4, 4]}', "foreground")]:
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            read_boxes(path, (20, 30))


def test_wilcoxon_is_exact_two_sided_and_paired():
    scores = np.array([5.0, 90, 30, 1, 70, 20, np.nan])
    assert p_value(scores + np.arange(1, 8) / 10, scores) == pytest.approx(2 / 2**6)
    assert p_value(scores, scores) == 1
    assert np.isnan(p_value(scores[:1], scores[:1] + 1))


def test_names_stay_text_in_a_spreadsheet():
    figures = {"psnr": -1.0, "msr": 2.0, "cnr": 3.0, "axial": np.nan, "lateral": np.nan}
    sheet = Tables({"=1+1": {"@tool": figures}}, ["@tool"]).sheets()["scores.csv"]
    assert sheet[1] == ["'=1+1", "'@tool", "-1.0000", "2.0000", "3.0000", "", ""]
