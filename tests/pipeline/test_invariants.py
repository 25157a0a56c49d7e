"""What holds of every result, and the refusal of what cannot be used."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import octstream
from octstream.kernels import plane
from octstream.simulate.phantom import Phantom
from tests.pipeline.scans import enhanced, scan


@st.composite
def volumes(draw):
    shape = draw(st.integers(1, 4)), draw(st.integers(16, 200)), draw(st.integers(16, 200))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    frames = draw(
        st.sampled_from(
            [
                lambda: Phantom(*shape, seed=int(random.integers(99)), drusen=2, tilt=random.normal(0, 0.1)).volume(),
                lambda: Phantom(*shape, nerve_head=True, motion_um=150).volume()[:, ::-1],
                lambda: random.integers(0, 256, shape),
                lambda: random.standard_exponential(shape) ** 4,
                lambda: 255 * (random.random(shape) < 0.02),
                lambda: np.full(shape, 7),
                lambda: np.indices(shape)[draw(st.integers(0, 2))],
            ]
        )
    )()
    dtype = np.dtype(draw(st.sampled_from(["u1", "i1", "<u2", ">i2", "u4", "i8", "u8", "f2", "f4", ">f8"])))
    if dtype.kind != "f":
        top = np.iinfo(dtype).max // 255 if draw(st.booleans()) else 1
        return (frames.clip(0, 255).astype("u8") * np.uint64(top)).astype(dtype)
    with np.errstate(over="ignore"):
        frames = (frames * draw(st.sampled_from([1.0, -1.0, 1e-30, 1e-9, 1e13, 1e30, 1e300]))).astype(dtype)
    frames[random.random(shape) < draw(st.sampled_from([0, 0.01, 0.6, 1]))] = draw(st.sampled_from([np.nan, np.inf]))
    return frames


@pytest.mark.filterwarnings("error", "ignore:every second B-scan looks mirrored")
@settings(max_examples=300)
@given(volumes(), st.sampled_from([1, 2, 4]), st.sampled_from([None, None, "linear"]), st.sampled_from([0.1, 1, 10]))
def test_any_volume_gives_a_well_formed_result(volume, upsample, scale, strength):
    before = volume.copy()
    result = octstream.enhance(volume, upsample=upsample, scale=scale, strength=strength)
    count, depth, width = volume.shape
    assert_array_equal(volume, before)
    assert result.enhanced.dtype == volume.dtype and np.isfinite(result.enhanced).all()
    assert result.enhanced.shape == result.labels.shape == (count, depth, width * upsample)
    assert result.labels.max() <= 8 and result.boundaries.shape == (count, 8, width * upsample)
    assert not ((result.boundaries < 0) | (result.boundaries > depth)).any()
    for steps in np.diff(result.boundaries, axis=1):
        assert not ((steps < 0).any() and (steps > 0).any())


@pytest.mark.parametrize("value", [np.uint8(0), np.uint8(255), np.uint32(2**32 - 1), np.float64(-0.1)], ids=repr)
def test_a_blank_frame_comes_back_as_it_is(value):
    result = octstream.enhance(np.full((2, 40, 50), value))
    assert (result.enhanced == value).all() and np.isnan(result.boundaries).all() and not result.labels.any()


def assert_same(a, b):
    for field in ("enhanced", "boundaries", "labels"):
        assert_array_equal(getattr(a, field), getattr(b, field))


def test_a_slice_depends_on_its_window_alone_and_not_on_threads():
    longer = np.concatenate([scan()[::-1], scan(), 255 - scan()])
    for threads in (1, 3):
        result = octstream.enhance(longer, threads=threads)
        assert_array_equal(result.enhanced[7], enhanced().enhanced[2])
        assert_array_equal(result.boundaries[7], enhanced().boundaries[2])


def test_nothing_left_in_memory_reaches_a_result():
    """glibc fills what it allocates with the complement of MALLOC_PERTURB_: here floats of 3e38, and of 1e-38."""
    program = """
import hashlib, numpy as np, octstream
from octstream.simulate.phantom import Phantom

volume = Phantom(3, 189, 201, drusen=2).volume().astype(np.float32)
volume[1, :, :9] = np.nan
for options in {}, {"upsample": 4}, {"profile": "paper", "upsample": 2}, {"method": "msbtd"}, {"repeats": 3}:
    result = octstream.enhance(volume, **options)
    print(hashlib.sha256(result.enhanced.tobytes() + result.boundaries.tobytes() + result.labels.tobytes()).digest())
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"MALLOC_PERTURB_": byte})
        for byte in ("128", "254")
    )
    assert first == second and first.count(b"\n") == 5


@pytest.mark.parametrize("options", [{}, {"upsample": 4}, {"profile": "paper", "upsample": 2}], ids=str)
def test_nothing_left_in_a_scratch_plane_reaches_a_result(monkeypatch, options):
    volume = scan()[:3, 61:250, 3:204]
    expected, fresh = octstream.enhance(volume, **options), plane._bytes

    def poisoned(size):
        buffer = fresh(size)
        buffer[...] = 255  # as floats, NaN
        return buffer

    monkeypatch.setattr(plane, "_bytes", poisoned)
    assert_same(octstream.enhance(volume, **options), expected)  # each call has new threads, and so new scratch


@pytest.mark.parametrize(
    ("volume", "options", "cause"),
    [
        (np.zeros(40), {}, "must be .slice, depth, A-scan."),
        (np.zeros((0, 40, 40)), {}, "1 to 100,000 slices"),
        (np.zeros((40, 40, 3)), {}, "sides of 16 to 16,384 pixels, not 40×3"),
        (np.zeros((40, 40), complex), {}, "integers or floats"),
        (np.broadcast_to(np.uint8(0), (8192, 8192)), {}, "at most 16,777,216 pixels"),
        ([np.zeros((40, 40)), np.zeros((41, 40))], {}, "differ in size"),
        (np.zeros((40, 40)), {"upsample": 3}, "upsample must be one of 1, 2, 4"),
        (np.zeros((40, 40)), {"method": "bm3d"}, "method must be one of"),
        (np.zeros((40, 40)), {"profile": "none"}, "no profile none"),
        (np.zeros((40, 40)), {"strength": 0}, "strength must be"),
        (np.zeros((40, 40)), {"spacing_um": (1, -2, 3)}, "spacing_um must be above zero"),
        (np.zeros((40, 40)), {"range": (5, 5)}, "range must be"),
        (np.zeros((40, 40)), {"threads": -1}, "threads must be"),
        (np.zeros((3, 40, 40)), {"repeats": 2}, "do not divide"),
    ],
)
def test_bad_input_is_refused_with_its_cause(volume, options, cause):
    with pytest.raises(octstream.InputError, match=cause):
        octstream.enhance(volume, **options)
