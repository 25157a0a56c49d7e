import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from octstream.kernels import taps
from octstream.kernels.paths import best_path, trace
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


def test_a_trace_finds_an_edge_to_a_part_of_a_pixel_and_keeps_to_its_band():
    truth = 40 + 12 * np.sin(np.arange(60) / 9)
    depth = np.arange(120) - truth[:, None]
    image = as_plane(np.clip(depth + 0.5, 0, 1) + 3 * (depth > 25))  # a stronger edge lies below the band
    guide, filters = np.rint(truth / 4) * 4, (taps.gaussian(0.0), taps.edge(1.5))
    path = trace(image, guide, guide - 8, guide + 8, guide, *filters, np.array([9, 0, 0.001, 6]))
    assert_allclose(path, truth, atol=0.15)
