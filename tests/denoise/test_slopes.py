import numpy as np
import pytest
from numpy.testing import assert_allclose

from octstream.denoise.slopes import slopes
from octstream.model.scan import Acquisition
from octstream.prepare.bscan import decode
from octstream.segment.anatomy import Anatomy

BSCAN = decode(np.random.default_rng(0).normal(size=(300, 320)), Acquisition())


@pytest.mark.parametrize("upsample", [1, 2])
@pytest.mark.parametrize("way", [1, -1])
def test_slopes_pass_from_one_boundarys_to_the_next(way, upsample):
    x = np.arange(320 * upsample) / upsample
    boundaries = np.array([*(40 + k + 0 * x for k in range(4)), *(100 + k + 0.25 * x for k in range(4))])
    expected = np.array([np.interp(np.arange(300), [40, 100 + x / 4], [0, 0.25]) for x in range(8, 320, 16)]).T
    boundaries[:, 100:120] = np.nan
    anatomy = Anatomy(boundaries if way == 1 else 299 - boundaries, None, None, np.zeros((300, len(x))), way=way)
    assert_allclose(way * slopes(anatomy, BSCAN)[::way], expected, atol=1e-4)


def test_without_layers_there_are_none():
    assert slopes(Anatomy(np.full((8, 320), np.nan), None, None, np.zeros((300, 320))), BSCAN) is None
