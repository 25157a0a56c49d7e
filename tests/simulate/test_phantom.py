import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octstream.simulate.phantom import Phantom


def test_the_phantom_is_seeded_and_its_speckle_averages_to_the_clean_image():
    eye = Phantom(3, 200, 160, seed=4)
    assert_array_equal(eye.volume()[1], Phantom(3, 200, 160, seed=4).frame(1))
    noise = np.array([eye.frame(1, repeat) for repeat in range(16)]) - eye.clean(1)
    assert noise.std() == pytest.approx(31, abs=2) and noise.mean(axis=0).std() == pytest.approx(31 / 4, abs=1)
    assert abs(noise.mean()) < 1


def test_its_retina_has_a_real_thickness_and_a_pit():
    eye = Phantom(1)
    boundaries = eye.boundaries(0)
    thickness = (boundaries[7] - boundaries[0]) * eye.spacing_um[1]
    assert (np.diff(boundaries, axis=0) >= 0).all()
    assert 170 < thickness.min() < 250 < np.median(thickness) < 340 and abs(thickness.argmin() - 450) < 50


@pytest.mark.parametrize("seed", range(30))
def test_any_eye_has_ordered_boundaries_and_dark_fluid_between_the_right_ones(seed):
    eye = Phantom.random(seed, depth=500, width=96, depth_um=5, shift_um=600, tilt=0, bend=0)
    rows, fluid, clean = eye.boundaries(0), eye.fluid_labels(0), eye.clean(0)
    assert eye.section(0).thickness.min() >= 0
    assert np.isfinite(clean).all() and not (np.diff(rows, axis=0) < -1e-3).any()
    for kind, top, bottom in ((1, 2, 5), (2, 5, 6), (3, 6, 7)):
        z, x = np.nonzero(fluid == kind)
        assert not ((z < rows[top, x] - 8) | (z > rows[bottom, x] + 2)).any()
    if (fluid > 0).sum() > 50:
        assert clean[fluid > 0].mean() < clean[np.nan_to_num(rows[1]).astype(int), range(96)].mean()


@pytest.mark.parametrize("side", ["OD", "OS"])
def test_the_fovea_is_where_it_is_said_to_be_and_the_nerve_fibres_are_thicker_nasally(side):
    eye = Phantom(9, 300, 300, seed=3, eye=side, centre_um=(400, 100))
    rows = np.array([eye.boundaries(index) for index in range(9)])
    inner = rows[:, 4] - rows[:, 0]
    assert np.unravel_index(inner.argmin(), inner.shape) == pytest.approx(eye.fovea, abs=1)
    fibres = rows[4, 1] - rows[4, 0]
    assert (fibres[-50:].mean() > fibres[:50].mean()) == (side == "OD")


def test_a_circle_has_the_double_hump_of_nerve_fibres():
    rows = Phantom(1, 400, 400, pattern="circle").boundaries(0)
    temporal, superior, nasal, inferior = np.roll(rows[1] - rows[0], 50).reshape(4, 100).mean(axis=1) * 4
    assert 80 < min(superior, inferior) < 170 and max(temporal, nasal) < min(superior, inferior) - 10
