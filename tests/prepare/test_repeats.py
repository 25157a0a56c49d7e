from unittest.mock import Mock

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift, zoom

import octstream
from octstream.kernels.plane import as_plane
from octstream.model.scan import Acquisition
from octstream.prepare import repeats as averaging
from octstream.prepare.bscan import encode
from octstream.prepare.repeats import average
from octstream.simulate.phantom import Phantom

EYE = Phantom(100, 200, 400, drusen=3)
CLEAN = EYE.clean(50)
INSIDE = np.s_[12:-12, 12:-12]
FAULTS = {
    "blink": np.full_like(CLEAN, 86),
    "half a blink": np.where(np.arange(400) < 250, CLEAN, 86),
    "saccade": EYE.clean(68),
}


def repeats(count, seed=0, clean=CLEAN):
    """The first lies where the truth does, and the others up to 10 pixels from it."""
    random = np.random.default_rng(seed)
    moved = [clean, *(shift(clean, random.uniform(-10, 10, 2), mode="nearest") for _ in range(count - 1))]
    return [Phantom.speckled(each, random) for each in moved]


def spoilt(name):
    return Phantom.speckled(FAULTS[name], np.random.default_rng(99)) if name in FAULTS else np.zeros_like(CLEAN, "u1")


def averaged(frames):
    mean = average(dict(enumerate(frames)), Acquisition())
    return encode(as_plane(mean.bscan.image), mean.bscan), mean.left_out


def error(image):
    return float(np.sqrt(np.mean((image - CLEAN)[INSIDE] ** 2)))


def sharpness(image, across=False):
    """The share of the truth's thin layers, or of its fine detail across, that the image has."""
    fine, coarse = ((1, 2), (1, 6)) if across else ((0, 2), 2)
    truth, found = (
        (gaussian_filter(each, fine) - gaussian_filter(each, coarse))[INSIDE] for each in (CLEAN, np.float32(image))
    )
    return float((truth * found).sum() / (truth * truth).sum())


@pytest.mark.parametrize("method", ["ssr", "msbtd"])
def test_twelve_repeats_with_a_blink(method):
    frames = repeats(11)
    noise_of_eleven = error(frames[0]) / np.sqrt(11)
    frames.insert(4, spoilt("blink"))
    result = octstream.enhance(frames, repeats=12, method=method)
    assert result.notes[0]["left_out"] == [4]
    assert result.enhanced.shape == (1, 200, 400) and result.enhanced.dtype == np.uint8
    assert error(result.enhanced[0]) < 0.8 * noise_of_eleven
    for across in (False, True):
        assert 0.96 < sharpness(result.enhanced[0], across) / sharpness(averaged(frames)[0], across) < 1.05


def test_the_least_strength_does_not_sharpen():
    frames = repeats(11)
    result = octstream.enhance(frames, repeats=11, strength=0.1).enhanced[0]
    assert sharpness(result) / sharpness(averaged(frames)[0]) < 1.04


def test_the_average_itself_is_sharp():
    frames = repeats(11)
    image, left_out = averaged(frames)
    assert left_out == []
    assert error(image) < error(frames[0]) / np.sqrt(11)
    assert sharpness(image) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("fault", [*FAULTS, "black"])
@pytest.mark.parametrize(("good", "at"), [(2, 0), (6, 0), (6, 3), (6, 6)])
def test_a_bad_frame_is_left_out_wherever_it_falls(fault, good, at):
    frames = repeats(good)
    expected = error(frames[0]) / np.sqrt(good)
    frames.insert(at, spoilt(fault))
    image, left_out = averaged(frames)
    assert left_out == [at]
    assert error(image) < 1.05 * expected


@pytest.mark.parametrize("fault", ["blink", "half a blink", "black"])
def test_one_good_frame_of_two_stands_alone(fault):
    (good,) = repeats(1)
    for frames, bad in (([spoilt(fault), good], 0), ([good, spoilt(fault)], 1)):
        image, left_out = averaged(frames)
        assert left_out == [bad]
        np.testing.assert_array_equal(image, good)


def test_each_frame_of_a_long_run_is_judged_and_decoded_about_once(monkeypatch):
    frames = repeats(6) * 10
    frames[0], frames[5], frames[58] = spoilt("blink"), spoilt("saccade"), spoilt("half a blink")
    decode = Mock(wraps=averaging.decode)
    monkeypatch.setattr(averaging, "decode", decode)
    monkeypatch.setattr(averaging, "_KEPT_PIXELS", 20 * CLEAN.size)
    assert averaged(frames)[1] == [0, 5, 58]
    assert decode.call_count <= len(frames) + 5


def test_frames_keep_their_numbers_when_some_never_come():
    first, second = repeats(2)
    assert average({9: second, 2: spoilt("blink"), 5: first}, Acquisition()).left_out == [2]


def test_an_edge_is_the_mean_of_the_frames_that_cover_it():
    random = np.random.default_rng(0)
    frames = [Phantom.speckled(CLEAN, random) for _ in range(4)]
    frames[1:] = [shift(frame, (0, -8), order=0) for frame in frames[1:]]  # black where nothing was seen
    image, left_out = averaged(frames)
    assert left_out == []
    assert np.median(abs(image[:, :7] - frames[0][:, :7].astype(int))) == 0
    assert abs((image - CLEAN)[:, -10:].mean()) < 2


def test_linear_repeats_give_the_picture_that_logarithmic_ones_do():
    frames = np.float32(repeats(4))
    linear = octstream.enhance(np.exp(frames / 26), repeats=4).enhanced
    assert abs(26 * np.log(linear) - octstream.enhance(frames, repeats=4).enhanced).mean() < 1


def test_padding_stays_and_nan_is_filled_from_the_others():
    frames = np.float32(repeats(4))
    frames[:, :10], frames[0, 100:104, 50:54] = 255, np.nan
    image, left_out = averaged(frames)
    assert left_out == [] and (image[:10] == 255).all()
    assert abs((image - CLEAN)[100:104, 50:54].mean()) < 15 and abs((image - CLEAN)[12:20].mean()) < 2


def test_oversampled_repeats_are_registered_at_their_full_size():
    frames = [zoom(frame.astype(np.float32), (2, 3), order=1) for frame in repeats(5)]
    mean = average(dict(enumerate(frames)), Acquisition())
    assert mean.bscan.encoding.binning != (1, 1) and mean.left_out == []
    truth = zoom(CLEAN, (2, 3), order=1)
    assert np.std(encode(as_plane(mean.bscan.image), mean.bscan) - truth) < 0.55 * np.std(frames[0] - truth)


def test_speckle_that_the_repeats_share_is_still_removed():
    random, (frame,) = np.random.default_rng(0), repeats(1)
    still = [frame + random.normal(0, 3, frame.shape) for _ in range(12)]
    assert error(octstream.enhance(still, repeats=12).enhanced[0]) < 0.3 * error(frame)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_repeats_of_nothing(value):
    result = octstream.enhance(np.full((3, 16, 16), value, np.float32), repeats=3)
    np.testing.assert_array_equal(result.enhanced, np.full((1, 16, 16), np.nan_to_num(value)))
