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
