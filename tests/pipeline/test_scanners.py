"""One scan, as different scanners would give it, with no option set."""

import io
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from scipy import ndimage

import octstream
from tests.pipeline.scans import EYE, enhanced, error, miss, scan

# name: (from 8-bit levels, and back)
SAVED_AS = {
    "12 bits": (lambda x: (x * 16).astype(">u2"), lambda y: y / 16),
    "int8": (lambda x: (x - 128).astype("i1"), lambda y: y + 128),
    "int32": (lambda x: (x * 8e6).astype("i4"), lambda y: y / 8e6),
    "0 to 1": (lambda x: (x / 255).astype("f4"), lambda y: y * 255),
    "half floats": (lambda x: (x / 255).astype("f2"), lambda y: y * 255),
    "decibels": (lambda x: x / 6 - 90, lambda y: (y + 90) * 6),
    "linear intensity": (lambda x: 10 ** (x / 60 - 14), lambda y: (np.log10(y) + 14) * 60),
    "linear amplitude": (lambda x: np.rint(100 * 10 ** (x / 120)).astype("u2"), lambda y: np.log10(y / 100) * 120),
}


def difference(a, b):
    return abs(np.asarray(a, float) - b).mean()


@pytest.mark.parametrize("name", SAVED_AS)
def test_the_picture_is_the_same_in_any_dtype_and_scale(name):
    there, back = SAVED_AS[name]
    saved = there(scan().astype(float))
    result = octstream.enhance(saved)
    assert result.enhanced.dtype == saved.dtype
    assert difference(back(result.enhanced.astype(float)), enhanced().enhanced) < 0.4
    assert miss(result.boundaries, enhanced().boundaries) < 0.3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 65535, -9999])
def test_dead_and_saturated_pixels_do_not_spread(bad):
    frames = scan().astype(np.float32)
    dead = np.random.default_rng(0).random(frames.shape) < 0.003
    dead[:, :, 77] = dead[:, 130:136, 300:310] = True
    frames[dead] = bad
    result = octstream.enhance(frames)
    assert np.isfinite(result.enhanced).all() and (
        np.isinf(bad) or np.isnan(bad) or (result.enhanced[dead] == bad).all()
    )
    beside = ndimage.binary_dilation(dead) & ~dead
    assert difference(result.enhanced[beside], enhanced().enhanced[beside]) < 2
    assert miss(result.boundaries, enhanced().boundaries) < 0.3


def as_jpeg(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "jpeg", quality=85)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("saved", [np.asarray, as_jpeg], ids=["lossless", "jpeg"])
@pytest.mark.parametrize("colour", [0, 255])
def test_padding_and_icons_change_nothing(colour, saved):
    def exported(frame):
        picture = Image.fromarray(np.pad(frame, ((48, 120), (64, 30)), constant_values=colour))
        ImageDraw.Draw(picture).rectangle((90, 300, 150, 355), outline=255, width=2)
        ImageDraw.Draw(picture).text((300, 15), "OD  2 mm", fill=255 - colour)
        return saved(np.asarray(picture))

    result = octstream.enhance([exported(frame) for frame in scan()])
    bare = octstream.enhance([saved(frame) for frame in scan()])
    assert difference(result.enhanced[:, 48:288, 64:-30], bare.enhanced[:, :240]) < 1.2
    assert miss(result.boundaries[..., 70:-36] - 48, bare.boundaries[..., 6:-6]) < 0.4
    assert np.isnan(result.boundaries[..., :35]).all()


@pytest.mark.parametrize("spacing", [False, True])
@pytest.mark.parametrize(("depth_um", "width"), [(1.5, 500), (7, 500), (4, 200), (4, 4096)])
def test_any_sampling_works(depth_um, width, spacing):
    eye = replace(EYE, slices=3, depth_um=depth_um, depth=int(1100 / depth_um), width=width)
    result = octstream.enhance(scan(eye), spacing_um=eye.spacing_um if spacing else None)
    assert miss(result.boundaries[1], eye.boundaries(1)) * depth_um < 4.5
    assert error(result.enhanced[1], eye.clean(1)) < 8.5


def test_an_oversampled_scan_comes_out_as_the_original_does():
    result = octstream.enhance(ndimage.zoom(scan()[1:4], (1, 3, 3), order=1, grid_mode=True, mode="nearest"))
    assert error(result.enhanced[1, 1::3, 1::3], EYE.clean(2)) < 6.5
    assert miss(result.boundaries[1, :, 1::3] / 3, EYE.boundaries(2)) < 0.9


def test_a_retina_upside_down_gives_the_same_upside_down():
    result = octstream.enhance(scan()[:, ::-1])
    assert difference(result.enhanced[:, ::-1], enhanced().enhanced) < 0.4
    assert miss(EYE.depth - result.boundaries, enhanced().boundaries) < 0.2
    assert (result.labels[:, ::-1] == enhanced().labels).mean() > 0.99


def test_a_line_scan_may_give_zero_between_slices():
    assert_array_equal(enhanced(spacing_um=(0, None, None)).enhanced, enhanced().enhanced)


def test_a_display_range_clips_nothing():
    assert_array_equal(enhanced(range=(80, 200)).enhanced, enhanced().enhanced)


def test_ascans_may_be_the_rows():
    assert_array_equal(octstream.enhance(scan().mT.copy(), axes="ascan,depth").enhanced, enhanced().enhanced)
