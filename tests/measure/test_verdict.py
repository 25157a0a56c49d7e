import json
from dataclasses import replace

import numpy as np
import pytest

import octstream
from octstream.model.scan import Acquisition
from octstream.model.verdicts import explained
from octstream.pipeline.report import report
from octstream.simulate import spoiling
from octstream.simulate.look import Look
from octstream.simulate.phantom import Phantom

SIZE = {"slices": 20, "depth": 200, "width": 224, "depth_um": 6}
EYE = Phantom(**SIZE, seed=2, slice_um=15, bend=200, shift_um=100, look=Look(frames=6))


@pytest.fixture(scope="module")
def scan():
    return EYE.volume()


@pytest.fixture(scope="module")
def good(scan):
    return octstream.enhance(scan)


def test_a_steady_scan_is_good_and_its_slices_say_where_the_retina_is(good):
    assert (good.verdict, good.reasons, good.report.flagged) == ("good", [], {})
    for index, notes in enumerate(good.notes):
        assert notes["retina_row"] == pytest.approx(EYE.boundaries(index)[[0, 7]].mean(), abs=1)
        assert notes["flags"] == [] and json.loads(json.dumps(notes, allow_nan=False)) == notes


@pytest.mark.parametrize(
    ("name", "reason", "slices"),
    [
        ("blink", "blink", [6]),
        ("weak signal", "weak_signal", range(20)),
        ("drift", "cut_off", [19]),
        ("saccade", "motion", [10]),
        ("jolt", "motion", [10]),
    ],
)
def test_each_way_to_spoil_a_scan_has_its_reason_and_its_slices(scan, name, reason, slices):
    result = octstream.enhance(spoiling.SPOILERS[name](scan))
    assert result.verdict == "repeat" and set(slices) <= set(result.report.flagged[reason])
    if name != "drift":  # which is motion too
        assert result.report.flagged == {reason: list(slices)}
    assert reason in result.notes[slices[0]]["flags"]


def test_a_saccade_across_the_slices_tears_the_vessels(scan):
    further = replace(EYE, centre_um=(0, 1500))
    result = octstream.enhance([*scan[:10], *map(further.frame, range(10, 20))])
    assert result.report.flagged == {"motion": [10]}


def test_the_verdict_is_the_same_with_a_method_that_has_no_window(scan):
    assert octstream.enhance(spoiling.saccade(scan), method="msbtd").report.flagged == {"motion": [10]}


@pytest.mark.parametrize("closed", [lambda frame: 0 * frame, lambda frame: frame // 6])
def test_a_blank_or_a_dimmed_frame_is_a_blink(scan, closed):
    assert octstream.enhance([*scan[:3], *map(closed, scan[3:5]), *scan[5:9]]).report.flagged == {"blink": [3, 4]}


def test_one_slice_on_another_grey_scale_is_no_blink(scan):
    assert octstream.enhance([*scan[:3], scan[3] / 4, *scan[4:8]]).verdict == "good"


def test_a_retina_that_folds_over_is_cut_off(scan):
    assert octstream.enhance([*scan[:4], *scan[4:6, ::-1]]).report.flagged == {"cut_off": [4, 5]}
    assert octstream.enhance(scan[:4, ::-1]).verdict == "good"
    steep = octstream.enhance(Phantom(**SIZE | {"slices": 3}, tilt=0.2, shift_um=-300).volume())
    assert steep.verdict == "repeat" and steep.report.flagged["cut_off"] == [0, 1, 2]


def test_noise_is_no_retina_and_a_failed_model_is_no_reason_to_scan_again(scan):
    result = octstream.enhance(np.random.default_rng(0).normal(80, 20, (3, 200, 224)))
    assert (result.verdict, result.reasons, result.notes[0]["retina_row"]) == ("repeat", ["no_retina"], None)
    with pytest.warns(UserWarning, match="segmenter"):
        result = octstream.enhance(scan[:3], segmenter=lambda image: 1 / 0)
    assert (result.verdict, result.reasons) == ("review", ["uncertain"])


def test_a_retina_of_which_only_the_surface_is_found_is_for_review(scan):
    surface = np.where(np.arange(8)[:, None] == 0, EYE.boundaries(0), np.nan)
    assert octstream.enhance(scan[0], segmenter=lambda image: surface).report.flagged == {"uncertain": [0]}


@pytest.mark.parametrize("disease", [{"oedema": 2, "exudates": 2}, {"subretinal": 1, "detachments": 2, "drusen": 6}])
def test_disease_is_no_reason_to_scan_again(disease):
    assert octstream.enhance(Phantom(8, 300, 224, depth_um=6, shift_um=300, **disease).volume()).verdict != "repeat"


def test_the_signal_falls_with_the_light_and_not_with_the_gain(scan):
    def signal(frame):
        return octstream.enhance(frame).notes[0]["signal_db"]

    assert signal(scan[0].astype("u2") * 16 + 500) == pytest.approx(signal(scan[0]), abs=0.15)
    levels = [signal(Phantom(**SIZE, look=Look(signal_db=db)).frame(0)) for db in (0, -6, -12)]
    assert levels[0] > levels[1] + 2 > levels[2] + 4


def test_missing_frames_and_other_doubts(good):
    def judged(count, held, **more):
        whole = report(count, held, {n: good.notes[n % 20] for n in held}, Acquisition(pattern="radial"), **more)
        return whole.state, whole.verdict, whole.flagged

    assert judged(100, range(99)) == ("incomplete", "review", {"missing": [99]})
    assert judged(20, range(2, 20)) == ("incomplete", "repeat", {"missing": [0, 1]})
    assert judged(20, range(20), open_ended=True) == ("incomplete", "review", {"missing": []})
    assert judged(20, range(20), doubts=["a pause"]) == ("complete", "review", {"uncertain": []})
    assert report(1, [0], {0: {}}, Acquisition()).flagged == {"uncertain": [0]}
    assert explained({"blink": [3, 4, 5, 9]})[0].startswith("The eye blinked (slices 3-5, 9). ")


@pytest.mark.parametrize(("depth_um", "true"), [(6, True), (1000, False), (0.006, False)])
def test_a_spacing_is_held_against_the_retina(good, depth_um, true):
    whole = report(20, range(20), dict(enumerate(good.notes)), Acquisition(spacing_um=(15, depth_um, 27)))
    assert (whole.false_spacing is None) == true
