from dataclasses import replace

import numpy as np
import pytest

import octstream
from octstream.model.scan import Acquisition
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.rolling import FRESH_S, MAX_LINES, Lines, Rolling
from octstream.simulate.phantom import Phantom

EYE, OTHER = Phantom(1, 160, 128, motion_um=0), Phantom(1, 160, 128, seed=5)


def last_of(frames):
    return octstream.enhance(frames).enhanced[-1]


@pytest.mark.parametrize("said", [{}, {"pattern": "radial"}, {"spacing_um": (500, None, None)}])
def test_a_slice_is_made_of_the_last_frames_of_its_own_line(said):
    rolling, frames = Rolling(Recipe.load(), Acquisition(**said)), [EYE.frame(0, n) for n in range(6)]
    for n, frame in enumerate(frames):
        np.testing.assert_array_equal(rolling.add(0, frame, n / 10)().enhanced, last_of(frames[: n + 1]))
        rolling.add(1, OTHER.frame(0, n), n / 10)()
    assert not np.array_equal(last_of(frames), last_of(frames[-1:]))
    np.testing.assert_array_equal(rolling.add(0, frames[0], 1 + FRESH_S)().enhanced, last_of(frames[:1]))


def test_a_later_frame_changes_no_slice_that_is_still_being_made():
    rolling, frames = Rolling(Recipe.load(), Acquisition()), [EYE.frame(0, n) for n in range(6)]
    pending = [rolling.add(0, frame, 0) for frame in frames]
    np.testing.assert_array_equal(pending[2]().enhanced, last_of(frames[:3]))


def test_a_moving_eye_is_not_smeared():
    def error(shifts_um):
        rolling = Rolling(Recipe.load(), Acquisition())
        for n, shift in enumerate(shifts_um):
            done = rolling.add(0, replace(EYE, shift_um=shift).frame(0, n), 0)()
        return np.std(done.enhanced - EYE.clean(0).astype(float))

    assert error([150, -90, 0]) < error([0])


def test_it_keeps_only_a_few_frames():
    rolling, frame = Rolling(Recipe.load(), Acquisition()), EYE.frame(0)[:16, :16]
    for line in [*range(2 * MAX_LINES), *[0] * 10]:
        rolling.add(line, frame, 0)
    assert rolling.kept == MAX_LINES + 2


@pytest.mark.parametrize(
    ("pattern", "indices", "numbers"),
    [
        ("raster", [7, 7, 7], [0, 0, 0]),
        ("raster", [0, 1, 2, 3, 0, 1], [0, 0, 0, 0, 1, 1]),
        ("raster", [0, 50, 0, 50], [0, 1, 0, 1]),
        ("radial", [0, 1, 2, 0, 1, 2], [0, 1, 2, 0, 1, 2]),
        ("circle", [2**62, 2**62 + 1], [0, 0]),
    ],
)
def test_which_frames_show_the_same_tissue(pattern, indices, numbers):
    lines = Lines(Acquisition(pattern=pattern))
    assert [lines.of(index) for index in indices] == [(number, False) for number in numbers]


@pytest.mark.parametrize("places", [[(0,)] * 4, [(4,), (7,), (8,), (9,)], [(0, 0, 3), (0, 1, 3), (0, 2, 3), (1, 0, 3)]])
def test_every_second_sweep_is_backward(places):
    lines = Lines(Acquisition(bidirectional=True))
    assert [lines.of(*place).backward for place in places] == [False, True, False, True]
