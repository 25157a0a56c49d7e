import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import octstream
from octstream.model.scan import Acquisition
from octstream.prepare.bscan import decode
from octstream.simulate.phantom import Phantom


@pytest.mark.parametrize("settings", [{}, {"repeats": 2, "upsample": 2}, {"method": "msbtd"}])
def test_a_negative_has_the_layers_of_its_positive_and_stays_a_negative(settings):
    volume = Phantom(slices=2, depth=160, width=128).volume()
    volume[:, :9, :40] = 255  # a wedge
    positive, negative = (octstream.enhance(each, **settings) for each in (volume, 255 - volume))
    assert np.isfinite(positive.boundaries).mean() > 0.5
    assert_array_equal(negative.boundaries, positive.boundaries)
    assert_array_equal(255 - negative.enhanced, positive.enhanced)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 4095), ("f4", 1), ("i2", 1000)])
def test_a_negative_of_any_type_keeps_its_scale(dtype, white):
    frame = Phantom(slices=1, depth=160, width=128).frame(0) * (white / 255)
    positive, negative = (octstream.enhance(each.astype(dtype)) for each in (frame, white - frame))
    assert np.nanmedian(abs(negative.boundaries - positive.boundaries)) < 0.2
    assert_allclose((white - negative.enhanced).mean(axis=2), positive.enhanced.mean(axis=2), atol=white / 100)


def test_neither_noise_nor_a_tight_crop_is_a_negative():
    rng, eye = np.random.default_rng(0), Phantom(slices=1, depth=300, width=256)
    blinks = [160 + 25 * np.log(rng.exponential(size=(side, side))) for side in (32, 64, 128, 300) for _ in range(10)]
    top, bottom = int(np.nanmin(eye.boundaries(0))), int(np.nanmax(eye.boundaries(0)))
    frames = [*blinks, eye.frame(0)[top - 5 : bottom + 10]]
    assert not any(decode(frame, Acquisition()).encoding.negative for frame in frames)
