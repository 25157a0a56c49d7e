import inspect
import math
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import octstream
from octstream import InputError
from octstream.measure.measurements import FIGURES, KEYS
from octstream.measure.slabs import SPANS
from octstream.simulate.phantom import Phantom
from tests.measure.truth import declaring, result_of, stored

SECTORS = ("c", "s1", "n1", "i1", "t1", "s2", "n2", "i2", "t2")
EYE = Phantom(49, 160, 128, seed=3, depth_um=8, slice_um=125, eye="OD", centre_um=(100, -130))


def by_angle(eye):
    """The sectors and the 6 mm circle of a phantom's pixels, about its true fovea."""
    down, right = np.mgrid[: eye.slices, : eye.width].astype(float)
    up, nasal = (eye.fovea[0] - down) * eye.slice_um, (right - eye.fovea[1]) * eye.spacing_um[2]
    mm, degrees = np.hypot(up, nasal) / 1000, np.degrees(np.arctan2(up, nasal if eye.side == "OD" else -nasal))
    sides = {
        "n": abs(degrees) < 45,
        "s": abs(degrees - 90) <= 45,
        "t": abs(degrees) > 135,
        "i": abs(degrees + 90) <= 45,
    }
    rings = {"1": (mm >= 0.5) & (mm < 1.5), "2": (mm >= 1.5) & (mm < 3)}
    return {"c": mm < 0.5} | {s + r: side & ring for s, side in sides.items() for r, ring in rings.items()}, mm < 3


def figures(row):
    return {key: row[key] for key in FIGURES if not math.isnan(row[key])}


@pytest.mark.parametrize("side", ["OD", "OS"])
@pytest.mark.parametrize(("slices", "width", "field_um"), [(25, 200, 6000), (64, 128, 6400), (61, 150, 9000)])
def test_the_grid_agrees_with_a_dense_scan_of_the_same_eye(side, slices, width, field_um):
    eye = Phantom(slices, 160, width, seed=slices, depth_um=8, slice_um=field_um / slices, field_um=field_um, eye=side)
    row = octstream.measure(result_of(eye))
    off = np.subtract((row["fovea_slice"], row["fovea_ascan"]), eye.fovea) * eye.spacing_um[::2]
    assert np.hypot(*off) < 60 and row["causes"] == []
    dense = replace(eye, slices=slices * 3, slice_um=eye.slice_um / 3)
    rows, (sectors, circle) = result_of(dense).boundaries, by_angle(dense)
    for layer, (top, bottom) in SPANS.items():
        um = (rows[:, bottom] - rows[:, top]) * 8
        for sector, inside in sectors.items():
            assert row[f"{layer}_{sector}_um"] == pytest.approx(um[inside].mean(), abs=3), (layer, sector)
        assert row[f"{layer}_mm3"] == pytest.approx(um[circle].mean() / 1000 * np.pi * 9, rel=0.02)
    assert row["nfl_n2_um"] > 1.5 * row["nfl_t2_um"]  # the fibres gather toward the disc


@pytest.mark.parametrize(("seed", "side"), [(1, "OD"), (2, "OS")])
def test_the_fovea_and_the_fluid_of_a_swollen_eye(seed, side):
    eye = replace(EYE, seed=seed, eye=side, oedema=2, subretinal=1, detachments=1, shift_um=400)
    result = result_of(eye)
    row = octstream.measure(result)
    assert np.hypot(*np.subtract((row["fovea_slice"], row["fovea_ascan"]), eye.fovea) * eye.spacing_um[::2]) < 100
    assert row["retina_c_um"] > 400 and row["fluid_1_mm3"] > 0 < row["fluid_2_mm3"]
    for kind in (1, 2, 3):
        voxels = (result.fluid == kind).sum(axis=1)[by_angle(eye)[1]].sum()
        assert row[f"fluid_{kind}_mm3"] == pytest.approx(voxels * math.prod(eye.spacing_um) / 1e9, rel=0.05)


@pytest.mark.parametrize("directions", ["up,right", "down,left", "right,down", "left,up"])
def test_the_way_that_a_scan_runs_changes_no_sector(directions):
    result = result_of(EYE)

    def turned(array):
        array = array.transpose(2, 1, 0) if directions.startswith(("right", "left")) else array
        slices, ascans = (-1 if way in ("up", "left") else 1 for way in directions.split(","))
        return array[::slices, :, ::ascans]

    spacing = EYE.spacing_um[:: -1 if directions.startswith(("right", "left")) else 1]
    arrays = {name: turned(array) for name, array in result.arrays().items()}
    other = replace(declaring(result, spacing_um=spacing), **arrays, notes=[{}] * len(arrays["enhanced"]))
    expected, row = (
        figures(each) for each in (octstream.measure(result), octstream.measure(other, directions=directions))
    )
    assert [row[key] for key in FIGURES[2:-5]] == pytest.approx([expected[key] for key in FIGURES[2:-5]], abs=0.11)


def test_a_store_an_upside_down_retina_and_a_given_fovea(tmp_path):
    result = result_of(EYE)
    row = octstream.measure(result)
    assert list(row) == list(KEYS)
    assert figures(octstream.measure(stored(tmp_path / "eye.ome.zarr", result))) == figures(row)
    assert figures(octstream.measure(replace(result, boundaries=160 - result.boundaries))) == pytest.approx(
        figures(row)
    )
    moved = octstream.measure(result, fovea=(24, 85))
    assert (moved["fovea_slice"], moved["fovea_ascan"]) == (24, 85) and moved["retina_c_um"] > row["retina_c_um"] + 30
    for bad in ((49, 3), (3,), "12", (math.nan, 3)):
        with pytest.raises(InputError, match="a slice from 0 to 48"):
            octstream.measure(result, fovea=bad)


def test_doubt_never_becomes_a_number():
    result = result_of(EYE)
    sectors, rows, sure = by_angle(EYE)[0], result.boundaries.copy(), result.confidence.copy()
    wrong = sectors["t2"] | (sectors["s2"] & (np.arange(EYE.width) % 10 == 0))
    rows[:, 0][wrong], sure[:, 0][wrong] = 1, 0.2
    good, row = (
        octstream.measure(result),
        octstream.measure(replace(result, boundaries=rows, confidence=sure), fovea=EYE.fovea),
    )
    lost = {f"{layer}_{key}" for layer in ("retina", "gcc", "nfl") for key in ("t2_um", "mm3")}
    assert figures(good).keys() - figures(row).keys() == lost
    assert row["retina_s2_um"] == pytest.approx(good["retina_s2_um"], abs=1)
    assert row["causes"] == ["Boundaries of retina, gcc, nfl are doubtful or missing in sector t2"]


@pytest.mark.parametrize(
    ("declared", "cause", "kept", "lost"),
    [
        ({"eye": None}, "The eye is not known", "gcc_s1_um retina_mm3 fluid_1_mm3", "retina_n1_um nfl_t2_um"),
        ({"spacing_um": None}, "is not known", "fovea_ascan", "retina_c_um fluid_1_mm3"),
        ({"spacing_um": (None, 8, 47)}, "of the slices is not known", "fovea_slice", "retina_c_um"),
        ({"spacing_um": (125, 1000, 47)}, "would make the retina", "fovea_slice", "retina_c_um"),
        ({"spacing_um": (64, 8, 24)}, "too little of sector s2, n2, i2, t2", "retina_t1_um", "rpe_mm3 fluid_1_mm3"),
        ({"spacing_um": (500, 8, 47)}, "too far apart", "", "retina_c_um"),
        ({"pattern": "radial"}, "needs a raster", "", "fovea_slice retina_c_um"),
    ],
)
def test_what_is_not_known_is_nan_with_its_cause(declared, cause, kept, lost):
    row = octstream.measure(declaring(result_of(EYE), **declared))
    assert cause in row["causes"][-1]
    assert set(kept.split()) <= figures(row).keys() and not set(lost.split()) & figures(row).keys()


def test_a_scan_that_misses_the_fovea_gets_no_grid():
    row = octstream.measure(result_of(replace(EYE, slices=16, centre_um=(0, 2200))))
    assert not figures(row) and row["causes"] == ["No foveal pit was found. Give the fovea's place"]


def test_a_model_that_draws_two_boundaries_and_no_fluid():
    result = result_of(EYE)
    rows = result.boundaries.copy()
    rows[:, 1:7] = np.nan
    row = octstream.measure(replace(result, boundaries=rows, notes=[{"no_fluid": True}] * EYE.slices))
    assert row["retina_c_um"] == pytest.approx(octstream.measure(result)["retina_c_um"], abs=2)
    assert math.isnan(row["gcc_c_um"]) and math.isnan(row["fluid_1_mm3"])


@pytest.mark.parametrize("side", ["OD", "OS"])
def test_the_quadrants_of_a_circle(side):
    result = result_of(Phantom(1, 200, 360, eye=side, pattern="circle", shift_um=80))
    rows = result.boundaries.copy()
    rows[:, 0] -= np.linspace(0, 5, 360)  # so that no two quadrants are alike
    result, um = replace(result, boundaries=rows), (rows[0, 1] - rows[0, 0]) * 4
    row = figures(octstream.measure(result))
    parts = {"g": um, "t": np.r_[um[315:], um[:45]], "s": um[45:135], "n": um[135:225], "i": um[225:315]}
    assert row == pytest.approx({f"rnfl_{part}_um": values.mean() for part, values in parts.items()}, abs=0.2)
    assert min(row["rnfl_s_um"], row["rnfl_i_um"]) > max(row["rnfl_t_um"], row["rnfl_n_um"])
    # The same circle, begun at the top and run toward the temporal side.
    other = replace(result, boundaries=np.roll(rows[..., ::-1], 91, axis=2))
    directions = "up,left" if side == "OD" else "up,right"
    assert figures(octstream.measure(other, directions=directions)) == row
    assert figures(octstream.measure(declaring(other, eye=None, directions=directions))).keys() == {"rnfl_g_um"}


def test_measure_is_a_function_and_a_package_whichever_comes_first():
    assert "fovea" in inspect.signature(octstream.measure).parameters and "ETDRS" in octstream.measure.__doc__
    assert pickle.loads(pickle.dumps(octstream.measure)) is octstream.measure
    program = (
        "import sys; from octstream import measure; assert 'numpy' not in sys.modules; "
        "import octstream.measure.grid as grid, octstream; assert octstream.measure is measure; measure(grid)"
    )
    assert (
        "expected a store's path"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
