import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from octstream import InputError
from octstream.measure.display import BSCAN, Stretch, bscan_greys
from octstream.measure.slabs import Slab, thicknesses

ROWS = np.repeat(np.arange(10, 50, 5, dtype=np.float32)[:, None], 4, axis=1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 99), st.integers(0, 6), st.integers(-15, 3), st.integers(4, 30))
def test_a_slab_is_the_mean_of_its_tenths_of_a_pixel_either_way_up(seed, boundary, above, below):
    random = np.random.default_rng(seed)
    image, rows = random.integers(0, 255, (60, 4)), ROWS + random.integers(0, 10, ROWS.shape) / np.float32(10)
    slab, fine = (
        Slab.parse(f"ilm{above:+}px:{'nfl_gcl' if boundary < 3 else 'bruch'}{below * 4:+}"),
        image.repeat(10, 0),
    )
    tops, bottoms = np.rint(10 * (rows[[0, slab.bottom.boundary]] + [[above], [below]])).clip(0).astype(int)
    expected = [fine[top:bottom, x].mean() for x, (top, bottom) in enumerate(zip(tops, bottoms, strict=True))]
    assert_allclose(slab.project(image, rows, 4), expected, rtol=1e-4)
    assert_allclose(slab.project(image[::-1], 60 - rows, 4), expected, rtol=1e-4)


def test_a_slab_that_closes_shows_its_row_and_one_not_found_is_nan():
    image, rows = np.repeat(np.arange(60.0)[:, None], 4, axis=1), ROWS.copy()
    rows[1, 0], rows[0, 1] = 10, np.nan
    assert_array_equal(Slab.parse("nfl").project(image, rows, None), [9.5, np.nan, 12, 12])
    assert_array_equal(Slab.parse("nfl").project(image, rows, None, "min"), [9, np.nan, 10, 10])


def test_thickness_is_the_same_upside_down_and_never_that_of_crossed_boundaries():
    rows = ROWS.copy()
    rows[3, 1], rows[1, 2], rows[[0, 7], 3] = 0, 9.8, (45, 10)
    for layers in (thicknesses(rows, 2), thicknesses(200 - rows, 2)):
        assert_allclose(layers["retina"], [70, np.nan, 70, np.nan])
        assert_allclose(layers["opl"], [10, np.nan, 10, np.nan])
        assert_allclose(layers["nfl"], [10, np.nan, 0, np.nan])
        assert_allclose(layers["rpe"], [10, 10, 10, np.nan])


def test_a_slab_as_people_type_it():
    assert Slab.parse(" ILM + 10 µm : IPL/INL−2 px").top == Slab.parse("ilm+10:bruch").top
    for text, cause in [
        ("choroid", "must be one of"),
        ("ilm", "must be"),
        ("bruch:ilm", "empty"),
        ("ilm+5:ilm", "empty"),
    ]:
        with pytest.raises(InputError, match=cause):
            Slab.parse(text)
    with pytest.raises(InputError, match=r"needs the spacing.*bruch\+10px"):
        Slab.parse("bruch:bruch+40").thickness(ROWS, None)


def test_the_stretch_passes_over_wild_values():
    image = np.linspace(100, 200, 10_000, dtype=np.float32).reshape(100, 100)
    image[0, :3] = np.nan, np.inf, 1e9
    stretch = Stretch.of(image)
    assert (stretch.low, stretch.high) == pytest.approx((100.5, 199.5), abs=0.1)
    assert stretch.greys(image)[[0, 0, 50], [0, 1, 0]].tolist() == [0, 255, 127]
    assert Stretch(1, 100, log=True).greys(np.array([0, 10.1, 100])).tolist() == [0, 128, 255]
    assert Stretch.of(np.full((4, 4), np.nan), BSCAN).flat and not bscan_greys(np.full((4, 4), 7.0)).any()
