import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from octstream.kernels.paths import best_path
from octstream.kernels.plane import as_plane


@pytest.mark.parametrize("seed", range(6))
def test_the_path_is_the_best_of_all_paths(seed):
    gain, stiffness = np.random.default_rng(seed).random((5, 7)), 0.08

    def worth(rows):
        steps = abs(np.diff(rows))
        return gain[range(5), rows].sum() - stiffness * (steps * (steps + 1) / 2).sum() - 1e3 * (steps > 2).any()

    expected = max(itertools.product(range(1, 7), repeat=5), key=worth)
    path, collected = best_path(as_plane(gain), np.ones(5), np.full(5, 6.0), stiffness, 2.0)
    assert_allclose(path, expected, atol=0.5)
    assert_array_equal(collected, gain.astype(np.float32)[range(5), expected])
