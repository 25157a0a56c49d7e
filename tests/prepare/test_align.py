import numpy as np
import pytest
from numpy.testing import assert_allclose

from octstream.model.scan import Acquisition
from octstream.prepare.align import landmarks, match
from octstream.prepare.bscan import decode
from octstream.simulate.phantom import Phantom

EYE = Phantom(3, 300, 448, motion_um=0)


def matched(moving, fixed):
    a, b = decode(moving, Acquisition()), decode(fixed, Acquisition())
    return match(a, landmarks(a.strips), b, landmarks(b.strips))


@pytest.mark.parametrize("whole", [0, -23, 60])
def test_each_strip_gets_its_own_shift(whole):
    shifts = np.rint(whole + np.linspace(-3, 3, 448)).astype(int)
    moved = np.take_along_axis(EYE.frame(1, 1), (np.arange(300)[:, None] - shifts) % 300, axis=0)
    found = matched(moved + np.float32(4), EYE.frame(1))
    assert_allclose(found.shifts, shifts[2::4], atol=1)
    assert found.trust == 1 and found.offset == pytest.approx(4, abs=1)

    back = matched(EYE.frame(1), moved + np.float32(4)).reversed()
    assert_allclose(back.shifts, found.shifts, atol=1)
    assert back[1:] == pytest.approx(found[1:], abs=0.3)


def test_an_average_of_repeats_counts_for_more():
    average = np.mean([EYE.frame(0, repeat) for repeat in range(8)], axis=0)
    assert 3 < matched(average, EYE.frame(1)).weight < 9
    assert 1 / 9 < matched(EYE.frame(1), average).weight < 1 / 3
    assert matched(EYE.frame(0), EYE.frame(1)).weight == 1
