"""The boundaries and labels of the phantom, against its known truth."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import octstream
from octstream.simulate.phantom import Phantom
from tests.pipeline.scans import EYE, enhanced, miss, scan


@pytest.mark.parametrize(
    "change",
    [{}, {"seed": 103, "drusen": 0}, {"drusen": 7}, {"tilt": 0.1, "depth": 450}, {"foci": 25}, {"motion_um": 60}],
    ids=str,
)
def test_boundaries_lie_on_the_anatomy(change):
    eye = replace(EYE, **change)
    assert miss(enhanced(eye).boundaries[2], eye.boundaries(2)) < 0.8


def test_on_the_foveas_wall_the_ilm_is_this_slices_and_not_a_neighbours():
    eye = replace(EYE, slices=15, slice_um=50, drusen=0)
    result = octstream.enhance([eye.frame(index) for index in range(10, 15)])
    assert abs(result.boundaries[2, 0] - eye.boundaries(12)[0]).max() < 2


def test_labels_are_the_rows_between_the_boundaries():
    result = enhanced()
    passed = (np.arange(EYE.depth)[:, None, None] + 0.5 >= result.boundaries[2]).sum(axis=1)
    inside, labels = passed % 8 > 0, result.labels[2]
    assert_array_equal(labels[inside], passed[inside])
    assert set(np.unique(labels[~inside])) == {0, 8}
    assert (labels[:60] == 0).all() and (labels[-20:] == 0).all()
    assert (labels[result.boundaries[2, 7].astype(int) + 6, range(EYE.width)] == 8).mean() > 0.9


def test_bruchs_membrane_runs_on_under_drusen():
    eye = replace(EYE, drusen=7)
    found, truth = enhanced(eye).boundaries[2], eye.boundaries(2)
    drusen = truth[7] - truth[6] > 16
    assert drusen.sum() > 30 and miss(found[5:, drusen], truth[5:, drusen]) < 1.5


def test_fluid_stays_dark_and_inside_the_retina():
    eye = replace(EYE, fluid=3, drusen=0)
    result, truth, clean = enhanced(eye), eye.boundaries(2), eye.clean(2)
    rows = np.arange(eye.depth)[:, None]
    fluid = (clean < 89) & (rows > truth[1] + 3) & (rows < truth[5])
    assert fluid.sum() > 200 and result.enhanced[2][fluid].mean() < 95
    assert np.isin(result.labels[2][fluid], [2, 3, 4, 5]).all()
    assert miss(result.boundaries[2, [0, 5, 7]], truth[[0, 5, 7]]) < 0.6


def test_a_retina_lifted_by_a_dome_of_fluid_keeps_its_boundaries_out_of_the_fluid():
    eye = replace(EYE, drusen=0, depth=450)
    clean, truth, rows = eye.clean(0), eye.boundaries(0), np.arange(450)[:, None]
    lift = np.rint(90 * np.clip(1 - (np.arange(640) / 160 - 2) ** 2, 0, 1)).astype(int)
    floor = truth[4].astype(int) + 4
    lifted = np.where(rows < floor, np.take_along_axis(clean, np.minimum(rows + lift, 449), axis=0), clean)
    lifted[(rows < floor) & (rows >= floor - lift)] = 86
    lifted = np.where(rows < floor, lifted, 86 + (lifted - 86) * (1 - lift / 250))  # and it dims what lies below
    found = octstream.enhance(Phantom.speckled(lifted, np.random.default_rng(0))).boundaries[0]
    assert miss(found[0], truth[0] - lift) < 1.5 and miss(found[7], truth[7]) < 1
    assert np.isfinite(found[:, lift == 0]).all()
    assert (found[2:5] > floor - lift + 6).mean() < 0.03  # they are in the tissue above it, or are not reported


@pytest.mark.parametrize("seed", [101, 104, 105])
def test_the_nerve_head_has_an_ilm_and_no_layers(seed):
    eye = replace(EYE, seed=seed, nerve_head=True, drusen=0, depth=400)
    result, truth = enhanced(eye), eye.boundaries(2)
    found, canal = result.boundaries[2], np.isnan(truth[7])
    within, around = ndimage.binary_erosion(canal, iterations=12), ~ndimage.binary_dilation(canal, iterations=12)
    assert within.sum() > 80 and np.isnan(found[1:, within]).all()
    assert np.isin(result.labels[2][:, within], [0, 8]).all()
    assert miss(found[0], truth[0]) < 1.5 and miss(found[:, around], truth[:, around]) < 1.2


@pytest.mark.parametrize("rows", [np.s_[150:], np.s_[:190]], ids=["top", "bottom"])
def test_what_runs_off_the_frame_is_not_found(rows):
    eye = replace(EYE, tilt=0.12, depth=400, drusen=0)
    frames = scan(eye)[:, rows]
    found, truth = octstream.enhance(frames).boundaries[2], eye.boundaries(2) - (rows.start or 0)
    off = (truth < -3) | (truth > frames.shape[1] + 3)
    assert off.mean() > 0.1 and np.isnan(found[off]).mean() > 0.95
    whole = (truth[0] > 5) & (truth[7] < frames.shape[1] - 10)
    assert miss(found[:, whole], truth[:, whole]) < 1.2


def layered(levels, rows):
    clean = np.repeat(levels, rows)[:, None] + np.zeros(400)
    return clean, Phantom.speckled(clean, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("clean", "frame"),
    [
        layered([86], [300]),
        layered([86, *np.linspace(210, 90, 40), 86], [80, *[4] * 40, 60]),
        layered([86, 240, 86, 170, 90, 190, 90, 190, 130, 86], [20, 6, 14, 40, 40, 30, 40, 30, 30, 50]),
    ],
    ids=["blink", "skin", "slabs"],
)
def test_what_is_no_retina_gets_no_layers_and_is_still_denoised(clean, frame):
    result = octstream.enhance(frame)
    assert np.isnan(result.boundaries).all() and np.isin(result.labels, [0, 8]).all()
    assert (result.enhanced[0] - clean).std() < 0.3 * (frame - clean).std()


def test_thickness_is_steady_from_slice_to_slice():
    eye = replace(EYE, slices=12, slice_um=15, drusen=0)
    boundaries = enhanced(eye).boundaries
    assert np.percentile(abs(np.diff(boundaries[:, 7] - boundaries[:, 0], axis=0)), 99) < 2
