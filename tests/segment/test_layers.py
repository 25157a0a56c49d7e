"""The built-in segmenter, against the phantom's known truth. It was trained on none of these eyes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import octstream
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.prepare.window import Windows
from octstream.segment import networks, tracer
from octstream.segment.anatomy import find_anatomy
from octstream.segment.builtin import BuiltIn
from octstream.segment.finder import find
from octstream.segment.sampling import OFF_FRAME
from octstream.simulate.look import Look
from octstream.simulate.others import KINDS, not_retina
from octstream.simulate.phantom import Phantom

EYE = Phantom(5, 320, 640, seed=101, slice_um=20, shift_um=100)


def segment(frames, upsample=1, **declared):
    """Of the middle slice."""
    frames = np.reshape(frames, (-1, *np.shape(frames)[-2:]))
    return find_anatomy(BuiltIn(), Windows(Stack(frames), Acquisition(**declared), 2).at(len(frames) // 2), upsample)


@cache
def found(eye):
    return segment(eye.volume())


def miss(rows, truth):
    """The mean distance, where a boundary that should have been found and was not is 20 rows off."""
    return float(np.nan_to_num(abs(rows - truth), nan=20)[np.isfinite(truth)].mean())


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        *[(change, 0.7) for change in ({}, {"seed": 103}, {"drusen": 7}, {"foci": 25}, {"motion_um": 60})],
        *[(change, 0.8) for change in ({"nerve_fibre": 0.4}, {"nerve_fibre": 1.6}, {"hyaloid": True}, {"tilt": 0.12})],
        ({"myopia": True}, 0.8),
        *[({name: 2}, 1.1) for name in ("exudates", "atrophy", "lost_photoreceptors", "subretinal", "detachments")],
        ({"membrane": True}, 1.1),
        ({"oedema": 1}, 1.6),
        ({"pattern": "circle"}, 0.9),
        ({"look": Look(curve=0.25, frames=9, black=95, wedge=True, icon=True)}, 0.8),
        ({"look": Look(signal_db=-6)}, 1.2),
    ],
    ids=str,
)
def test_boundaries_lie_on_the_anatomy(change, limit):
    eye = replace(EYE, **change)
    assert miss(found(eye).boundaries, eye.boundaries(2)) < limit


@pytest.mark.parametrize(
    ("depth", "width", "depth_um"), [(96, 64, 8), (200, 2000, 7), (2048, 300, 1.5), (1500, 400, 4)]
)
def test_it_works_out_its_own_scale(depth, width, depth_um):
    eye = Phantom(3, depth, width, seed=7, depth_um=depth_um, slice_um=20)
    assert miss(segment(eye.volume()).boundaries, eye.boundaries(1)) * depth_um < 5


def test_a_false_spacing_moves_no_boundary():
    assert_array_equal(segment(EYE.volume(), spacing_um=(20, 1000, 1000)).boundaries, found(EYE).boundaries)


def test_linear_intensity_and_a_retina_upside_down_give_the_same_layers():
    truth = EYE.boundaries(2)
    assert miss(segment(np.exp(EYE.volume() / 26)).boundaries, truth) < 0.7
    turned = segment(EYE.volume()[:, ::-1])
    assert miss(EYE.depth - turned.boundaries, truth) < 0.7
    assert (turned.labels[::-1] == found(EYE).labels).mean() > 0.97


def test_labels_are_the_rows_between_the_boundaries():
    result = found(EYE)
    passed = (np.arange(EYE.depth)[:, None, None] + 0.5 >= result.boundaries).sum(axis=1)
    inside, labels = passed % 8 > 0, result.labels
    assert (labels[inside] == passed[inside]).mean() > 0.9995  # a boundary may fall on a pixel's centre
    assert (labels[:60] == 0).all() and (labels[-10:] == 0).all()
    assert (labels[result.boundaries[7].astype(int) + 6, range(EYE.width)] == 8).mean() > 0.9


def test_upsampled_boundaries_pass_through_the_acquired_ones():
    sparse = EYE.volume()[..., ::4]
    wide = segment(sparse, 4)
    assert_allclose(wide.boundaries[:, ::4], segment(sparse).boundaries, atol=1e-4)
    assert miss(wide.boundaries, EYE.boundaries(2)) < 0.9 and wide.fluid.shape == wide.labels.shape == (320, 640)


@pytest.mark.parametrize(("kind", "change"), [(1, {"oedema": 1}), (2, {"subretinal": 1}), (3, {"detachments": 1})])
def test_fluid_is_found_and_named(kind, change):
    eye = replace(EYE, **change)
    truth, fluid = eye.fluid_labels(2), found(eye).fluid
    assert (truth == kind).sum() > 300 and dice(fluid == kind, truth == kind) > 0.7
    assert np.isin(fluid, [0, kind]).mean() > 0.999


def test_a_healthy_eye_has_no_fluid():
    assert not any(found(replace(EYE, **change)).fluid.any() for change in ({}, {"seed": 103}, {"foci": 25}))


def test_confidence_is_the_chance_of_lying_within_15_um_and_marks_the_errors():
    errors, confidence = [], []
    for seed in range(40):
        eye = Phantom.random(seed, depth=400, width=448, depth_um=4.5, shift_um=250, look=Look(frames=2))
        result = segment(eye.frame(0))
        assert_array_equal(result.confidence[np.isnan(result.boundaries)], 0)
        both = np.isfinite(error := abs(result.boundaries - eye.boundaries(0)) * 4.5)
        errors += error[both].tolist()
        confidence += result.confidence[both].tolist()
    errors, confidence = np.array(errors), np.array(confidence)
    assert confidence.mean() == pytest.approx((errors < 15).mean(), abs=0.04)
    assert (confidence[errors > 30] < np.quantile(confidence, 0.1)).mean() > 0.7


@pytest.mark.parametrize("seed", [101, 104, 105])
def test_the_nerve_head_has_an_ilm_and_no_layers(seed):
    eye = replace(EYE, seed=seed, nerve_head=True, depth=400)
    result, truth = found(eye), eye.boundaries(2)
    rows, canal = result.boundaries, np.isnan(truth[7])
    within, around = ndimage.binary_erosion(canal, iterations=12), ~ndimage.binary_dilation(canal, iterations=12)
    assert within.sum() > 80 and np.isnan(rows[1:, within]).all()
    assert np.isin(result.labels[:, within], [0, 8]).all()
    assert miss(rows[0], truth[0]) < 1.5 and miss(rows[:, around], truth[:, around]) < 1


def test_a_hole_has_no_retina_over_its_rpe():
    eye = replace(EYE, hole=True)
    rows, truth = found(eye).boundaries, eye.boundaries(2)
    hole = ndimage.binary_erosion(np.isnan(truth[0]), iterations=8)
    assert hole.sum() > 20 and np.isnan(rows[:6, hole]).all() and miss(rows[6:], truth[6:]) < 1


def test_a_swelling_that_hides_the_outer_retina_has_an_ilm_alone_and_is_mostly_for_review():
    """The flattest cannot be told from skin."""
    verdicts = []
    for seed in range(101, 121):
        eye = Phantom(1, 500, 400, seed, depth_um=5, shift_um=700, occlusion=True, look=Look(frames=4))
        result, truth = octstream.enhance(eye.frame(0)), eye.boundaries(0)
        rows, hidden = result.boundaries[0], ndimage.binary_erosion(np.isnan(truth[7]), iterations=12)
        assert hidden.mean() > 0.5 and np.isnan(rows[1:, hidden]).mean() > 0.9
        assert result.fluid[0][:, hidden].any(axis=0).mean() < 0.1
        assert not (abs(rows[0] - truth[0]) > 6).any()
        verdicts.append(result.verdict)
    assert verdicts.count("review") >= 12 and "good" not in verdicts


def test_photoreceptors_with_no_ilm_over_them_are_traced_again_in_a_taller_band():
    eye = replace(EYE, subretinal=1)
    strips = np.ascontiguousarray(eye.clean(2).reshape(eye.depth, -1, 8).mean(axis=2).T)
    place = find(strips)._replace(above=30)  # 150 µm, which is under half of it
    tracing = tracer.trace(strips, place, np.zeros((2, len(strips))))
    assert miss(tracing.first + tracing.step * tracing.rows, eye.boundaries(2)[:, 4::8]) < 1


@pytest.mark.parametrize("way", [1, -1])
def test_the_tracer_sees_padding_as_off_the_frame_and_never_as_a_dark_edge(monkeypatch, way):
    truth, frame, bands = EYE.boundaries(2), EYE.frame(2), []
    monkeypatch.setattr(tracer, "run", lambda name, band: bands.append(band) or networks.run(name, band))
    segment(frame[::way])
    frame[: int(truth[0].min()) - 5] = 255
    rows = segment(frame[::way]).boundaries
    plain, padded = (np.isclose(band[:, 0], OFF_FRAME).mean() for band in (bands[0], bands[-1]))
    assert plain == 0 and padded > 0.9 and miss(rows if way > 0 else EYE.depth - rows, truth) < 0.7


def test_a_fundus_picture_gets_no_layers_and_leaves_those_beside_it_alone():
    eye = replace(EYE, width=1000, field_um=10_000, look=Look(fundus=0.4))
    rows = found(eye).boundaries
    assert np.isnan(rows[:, :360]).all() and np.isnan(rows[4:, :395]).all()
    assert miss(rows[:, 420:], eye.boundaries(2)[:, 420:]) < 0.9


def test_what_folds_over_the_top_gets_no_layers():
    eye = replace(EYE, tilt=0.3, depth=450, shift_um=-450)
    result, bruch = found(eye), eye.section(2).boundaries()[7]
    assert (bruch < -100).mean() > 0.15 and np.isnan(result.boundaries[:, bruch < -100]).all()
    assert miss(result.boundaries[:, bruch > 550], eye.boundaries(2)[:, bruch > 550]) < 1.2


@pytest.mark.parametrize("rows", [np.s_[180:], np.s_[:220]], ids=["top", "bottom"])
def test_what_runs_off_the_frame_is_not_found(rows):
    eye = replace(EYE, tilt=0.12, depth=400)
    frames = eye.volume()[:, rows]
    result, truth = segment(frames).boundaries, eye.boundaries(2) - (rows.start or 0)
    off = (truth < -3) | (truth > frames.shape[1] + 3)
    assert off.mean() > 0.1 and np.isnan(result[off]).mean() > 0.95
    whole = (truth[0] > 5) & (truth[7] < frames.shape[1] - 10)
    assert miss(result[:, whole], truth[:, whole]) < 1.2


def test_a_stack_of_slabs_seldom_passes_for_a_retina_and_never_for_a_good_one():
    frames = (not_retina("slabs", (300, 400), Look(), np.random.default_rng(seed)) for seed in range(12))
    results = [octstream.enhance(frame) for frame in frames]
    assert sum(np.isfinite(result.boundaries).any() for result in results) <= 2
    assert all(result.verdict != "good" for result in results)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "slabs"])
def test_what_is_no_retina_gets_no_layers(kind):
    for seed in range(5):
        result = segment(not_retina(kind, (300, 400), Look(), np.random.default_rng(seed)))
        assert np.isnan(result.boundaries).all() and not result.fluid.any() and np.isin(result.labels, [0, 8]).all()


def test_nor_do_uniform_noise_an_orange_or_a_choroid_alone():
    random, (z, x) = np.random.default_rng(0), np.ogrid[:300, :400]
    depth = z - 60 - (x - 200) ** 2 / 900
    cells = ndimage.gaussian_filter(random.normal(size=depth.shape), (3, 6)) > 0
    orange = Phantom.speckled(
        86 + (depth > 0) * 130 * np.exp(-abs(depth) / 70) * (1 - 0.6 * cells * (depth > 15)), random
    )
    for frame in (random.integers(0, 256, (300, 400)), orange, EYE.frame(2)[205:]):
        assert np.isnan(segment(frame).boundaries).all()


def test_the_neighbours_help_and_thickness_is_steady_from_slice_to_slice():
    eye = replace(EYE, slices=9, slice_um=10, look=Look(signal_db=-5))
    volume, truth = eye.volume(), np.array([eye.boundaries(index) for index in range(9)])
    together, apart = (octstream.enhance(volume, pattern=each).boundaries for each in ("raster", "unrelated"))
    assert miss(together, truth) < 0.9 * miss(apart, truth)
    assert np.percentile(abs(np.diff(np.diff(together, axis=1), axis=0)), 99) < 2
