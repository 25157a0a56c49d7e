import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates, rotate

from octstream.kernels.plane import as_plane, mirror, plane
from octstream.model.errors import InputError
from octstream.prepare.register import Target, _multiply, register
from octstream.prepare.warp import Motion, warp
from octstream.simulate.phantom import Phantom

CLEAN = Phantom(5, 200, 400, drusen=3).clean(2)


def displaced(image, motion):
    z, x = np.indices(image.shape)
    source = x - motion.across
    down = np.interp(source, np.arange(image.shape[1]), motion.down)
    return map_coordinates(image, [z - down, source], mode="nearest")


def lanczos(samples, position):
    nearby = np.floor(position).astype(int) + np.arange(-3, 5)
    taps = np.sinc(nearby - position) * np.sinc((nearby - position) / 4)
    return samples[nearby.clip(0, len(samples) - 1)] @ taps / taps.sum()


@pytest.mark.parametrize("across", [0, -3.25, 20.5])
def test_warp_is_a_windowed_sinc(across):
    random = np.random.default_rng(0)
    image, down = random.normal(size=(20, 53)), np.rint(np.cumsum(random.normal(0, 20, 53))) / 64
    slid = np.array([[lanczos(row, x + across) for x in range(53)] for row in image])
    expected = np.array([[lanczos(slid[:, x], z + down[x]) for x in range(53)] for z in range(20)])
    inside = abs(np.arange(53) + across - 26) <= 22
    np.testing.assert_allclose(warp(as_plane(image), Motion(across, down))[:, inside], expected[:, inside], atol=1e-5)


def test_products_of_gradients():
    m, f = np.random.default_rng(0).normal(size=(2, 30, 37))
    motion, sums, planes = Motion(0, np.linspace(-5, 5, 37)), plane((5, 37)), (as_plane(m), as_plane(f))
    for each in planes:
        mirror(each, 0, 1)
    _multiply(*planes, motion.spans(30), sums)
    covered = np.pad(motion.covered(30), ((1, 1), (0, 0)))
    (mz, mx), (fz, fx) = np.gradient(m), np.gradient(f)
    terms = np.array([(mz * f - fz * m) / 2, (mx * f - fx * m) / 2, mz * fz, mx * fx, (mz * fx + mx * fz) / 2])
    np.testing.assert_allclose(sums[:, 1:-1], (terms * (covered[:-2] & covered[2:])).sum(axis=1)[:, 1:-1], atol=1e-4)


@settings(max_examples=15)
@given(st.floats(-30, 30), st.floats(-20, 20), st.floats(-0.03, 0.03), st.integers(0, 99))
def test_motion_is_found_through_speckle(across, down, tilt, seed):
    random, x = np.random.default_rng(seed), np.arange(400)
    truth = Motion(across, down + tilt * (x - 200) + 2 * np.sin(x / 70))
    fixed, moving = (as_plane(Phantom.speckled(each, random)) for each in (CLEAN, displaced(CLEAN, truth)))
    found = Target(fixed).locate(moving)
    assert abs(found.across - across) < 1
    assert np.sqrt(np.mean((found.down - truth.down)[35:-35] ** 2)) < 0.4


def test_motions_compose():
    a, b = Motion(4.5, np.linspace(-3, 5, 400)), Motion(-7, 2 * np.sin(np.arange(400) / 50))
    moved = warp(as_plane(displaced(CLEAN, b)), b.since(a))
    assert abs(moved - displaced(CLEAN, a))[20:-20, 20:-20].mean() < 0.2


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: (x * 16).astype(">u2"), lambda x: x / 255 - 1])
def test_a_turned_average_is_moved_onto_a_noisy_slice_on_its_own_scale(scale):
    moving = scale(rotate(displaced(CLEAN, Motion(6.4, np.full(400, -9.3))), 0.4, reshape=False, mode="nearest"))
    done = register(moving, Phantom.speckled(CLEAN, np.random.default_rng(0)))
    assert done.image.dtype == np.float32
    assert np.std((done.image - scale(CLEAN))[done.valid]) < 0.08 * np.std(scale(CLEAN))
    assert done.score > 0.9
    assert not done.valid[:7].any() and not done.valid[:, -5:].any() and done.valid[13:, :-9].all()


def test_nan_does_not_spread_and_is_not_valid():
    moving = CLEAN.copy()
    moving[90:94, 200:204] = np.nan
    done = register(moving, CLEAN)
    assert np.isfinite(done.image).all()
    assert not done.valid[90:94, 200:204].any() and done.valid.mean() > 0.99


def test_a_blink_scores_low():
    assert abs(register(np.random.default_rng(0).normal(86, 30, CLEAN.shape), CLEAN).score) < 0.5
    assert register(np.zeros(CLEAN.shape), CLEAN).score == 0


def test_sizes_must_agree():
    with pytest.raises(InputError, match="one size"):
        register(CLEAN[:, 1:], CLEAN)
