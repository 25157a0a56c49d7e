import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from octstream.segment.curves import follow, stretches
from octstream.segment.curves import log_softmax as in_place
from octstream.segment.networks import EVEN_ODDS, ODDS_STEP, unpacked
from octstream.segment.sampling import resampled, unsheared

random = np.random.default_rng(0)


def test_a_networks_cells_are_unpacked_to_log_probabilities():
    packed = random.integers(0, 256, (3, 8, 5 * 8), np.uint8)
    odds = ODDS_STEP * (packed.reshape(3, 8, 5, 2, 4).transpose(2, 0, 3, 1, 4).reshape(5, 6, 32) - float(EVEN_ODDS))
    for channel, whole in enumerate(np.pad(odds, [(0, 0), (0, 0), (0, 1)])):
        assert_allclose(unpacked(packed, channel), whole, atol=1e-5)
        assert_allclose(in_place(unpacked(packed, channel)), log_softmax(whole, axis=1), atol=2e-3)


@pytest.mark.parametrize("way", [1, -1])
def test_resampling_takes_the_mean_of_each_run_of_rows(way):
    strips = random.random((4, 30), np.float32)
    result = resampled(strips, np.full(4, 15.0 - way * 15), way * 3.0, 12)
    assert_allclose(result[:, :10], strips[:, ::way].reshape(4, 10, 3).mean(axis=2), atol=1e-5)
    assert np.isnan(result[:, 10:]).all()


def test_a_steep_line_stays_sharp_in_its_strips():
    image = (np.arange(120)[:, None] == 10 + 2 * np.arange(45)).astype(np.float32)
    strips = np.ascontiguousarray(image.reshape(120, 9, 5).mean(axis=2).T)
    assert strips.max() < 0.3
    assert_allclose(unsheared(strips, image, 5, 14 + 10.0 * np.arange(9))[range(9), range(14, 104, 10)], 1, atol=1e-6)


def test_a_curve_is_placed_to_a_part_of_a_row_and_ignores_one_wild_column():
    truth = 20 + 6 * np.sin(np.arange(30) / 4)
    odds = 6 - (np.arange(96) + 0.5 - truth[:, None]) ** 2 / 2
    odds[12, 80] = 8
    scores = log_softmax(np.pad(odds, [(0, 0), (0, 1)]), axis=1).astype(np.float32)
    rows, there, near = follow(scores, np.zeros(30), np.full(30, 96.0), 3.0, 0.0)
    assert_allclose(rows, truth, atol=0.01)
    assert there.min() > 0.99 and near[12] < 0.3 and np.delete(near, 12).min() > 0.98
    assert follow(scores, np.full(30, 22.0), np.full(30, 96.0), 3.0, 0.0)[0].min() == 22


def test_a_curve_drops_down_a_wall_that_no_path_can_take_and_still_ignores_one_wild_column():
    truth = np.where(abs(np.arange(30) - 20) < 3, 85.0, 15.0)
    odds = 6 - (np.arange(96) + 0.5 - truth[:, None]) ** 2 / 2
    odds[6, 60] = 12
    scores, limits = (
        log_softmax(np.pad(odds, [(0, 0), (0, 1)]), axis=1).astype(np.float32),
        np.outer([0, 96.0], truth > 0),
    )
    assert abs(follow(scores, *limits, 3.0, 0.0)[0] - truth).max() > 50
    assert_allclose(follow(scores, *limits, 3.0, 0.7)[0], truth, atol=0.1)


@pytest.mark.parametrize("row", [0, 5, 47, 90, 95])
def test_a_curve_is_found_at_any_depth_and_one_that_is_not_there_says_so(row):
    odds, limits = np.pad(np.full((9, 96), -12, np.float32), [(0, 0), (0, 1)]), (np.zeros(9), np.full(9, 96.0))
    assert follow(in_place(odds.copy()), *limits, 3.0, 0.0)[1].max() < 0.01
    odds[:, row] = 9
    assert_allclose(follow(in_place(odds), *limits, 3.0, 0.0).T, [[row + 0.5, 1, 1]] * 9, atol=0.01)


def test_short_stretches_are_left_out():
    assert stretches(np.array([1, 1, 0, 0.6, 0.9, 1, 0.4, 1]), 3).tolist() == [0, 0, 0, 1, 1, 1, 0, 0]
