from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octstream.model.scan import Acquisition
from octstream.prepare.bscan import decode
from octstream.simulate.phantom import Phantom
from octstream.tasks.train.examples import FRAME_CONTRAST, Segmented, Unfit, paired, speckled

EYE, SAID = Phantom(slices=1, depth=192, width=320, seed=1, drusen=6), Acquisition()
CLEAN = EYE.clean(0)
FRAME = Phantom.speckled(CLEAN, np.random.default_rng(0))
AVERAGE = (CLEAN + np.random.default_rng(1).normal(0, 5, CLEAN.shape)).astype(np.uint8)
TRUE_LABELS = (np.arange(192)[:, None, None] + 0.5 >= EYE.boundaries(0)).sum(axis=1)
LAYERS = TRUE_LABELS % 8 > 0
FORMS = {
    "as it is": lambda image: image,
    "0 to 1": lambda image: image / 255,
    "16 bits": lambda image: image.astype(np.uint16) * 257,
    "decibels": lambda image: image.astype(np.float32) / 6 - 90,
    "linear": lambda image: 10 ** (image / np.float32(60)),
    "upside down": lambda image: image[::-1],
}


def pair(average=AVERAGE, frame=FRAME, registered=False):
    return paired(Segmented.of(average, SAID), [frame], 0, SAID, registered=registered)


def check(example, within=0.15):
    """Upright, logarithmic, labelled as the phantom is, and in units of the noise."""
    assert np.corrcoef(example.clean[LAYERS], CLEAN[LAYERS])[0, 1] > 0.97
    assert (example.labels == TRUE_LABELS)[LAYERS].mean() > 0.8
    assert example.usable[LAYERS].mean() > 0.9
    noise = (example.noisy - example.clean)[example.usable & LAYERS]
    assert (noise.mean(), noise.std()) == (pytest.approx(0, abs=0.1), pytest.approx(1, abs=within))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_scale_and_orientation_gives_the_same_example(form):
    check(pair(form(AVERAGE), form(FRAME), registered=True))
    check(pair(form(AVERAGE)))
    check(pair(frame=form(FRAME)))
    check(alone := speckled(Segmented.of(form(AVERAGE), SAID), np.random.default_rng(0)))
    assert np.percentile(alone.clean, 99.5) == pytest.approx(FRAME_CONTRAST, abs=0.5)


def test_a_frame_is_registered_unless_it_is_said_to_be():
    moved = np.roll(FRAME, (9, -12), (0, 1))
    check(example := pair(frame=moved))
    assert not example.usable[:, :11].any()
    with pytest.raises(Unfit, match="leave out --registered"):
        pair(frame=moved, registered=True)


@pytest.mark.parametrize("factor", [2, 4])
def test_a_frame_may_have_skipped_ascans(factor):
    check(pair(frame=FRAME[:, ::factor]), within=0.35)  # so narrow a frame's texture counts as noise


def test_pairs_that_do_not_belong_together_are_unfit():
    other = Phantom(slices=1, depth=192, width=320, seed=2, fluid=3).frame(0)
    for average, frame, cause in [
        (AVERAGE, other, "not show the same tissue"),
        (FRAME, AVERAGE, "as noisy as"),
        (FRAME, FRAME, "as noisy as"),
        (AVERAGE.T, FRAME.T, "no retina.*--axes"),
        (np.zeros_like(AVERAGE), FRAME, "no retina"),
        (AVERAGE, np.zeros_like(FRAME), "not show the same tissue"),
    ]:
        with pytest.raises(Unfit, match=cause):
            pair(average, frame)


@pytest.mark.parametrize("value", [0, 255, np.nan])
def test_padding_in_either_image_is_not_usable_nor_what_is_beside_it(value):
    average, frame = AVERAGE.astype(np.float32), FRAME.astype(np.float32)
    average[:, :40] = frame[:, -40:] = value
    usable = pair(average, frame, registered=True).usable
    assert not usable[:, :50].any() and not usable[:, -50:].any()
    assert usable[:, 60:-60].mean() > 0.95


@pytest.mark.parametrize("way", [1, -1])
def test_labels_follow_the_boundaries_and_an_unknown_one_costs_only_its_two_layers(way):
    boundaries = EYE.boundaries(0)
    boundaries[2, :100] = np.nan
    drawn = replace(Segmented.of(AVERAGE[::way], SAID), boundaries=boundaries if way == 1 else 192 - boundaries)
    example = speckled(drawn, np.random.default_rng(0))
    unknown = np.isin(TRUE_LABELS, (2, 3)) & (np.arange(320) < 100)
    assert_array_equal(example.usable, ~unknown)
    assert_array_equal(example.labels[LAYERS & ~unknown], TRUE_LABELS[LAYERS & ~unknown])


def test_an_oversampled_pair_is_binned_as_its_frames_will_be():
    example = pair(*(image.repeat(4, axis=0) for image in (AVERAGE, FRAME)))
    assert example.clean.shape == example.noisy.shape == decode(FRAME.repeat(4, axis=0), SAID).image.shape
    assert len(example.clean) <= 2 * len(CLEAN)


def test_neighbours_are_moved_with_the_frame():
    frames = [np.roll(Phantom.speckled(CLEAN, np.random.default_rng(n)), (9, -12), (0, 1)) for n in range(3)]
    example = paired(Segmented.of(AVERAGE, SAID), frames, 2, SAID, registered=False)
    assert_array_equal(example.window[example.own], example.noisy)
    check(replace(example, noisy=example.window[0]))
