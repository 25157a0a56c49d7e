"""What `enhance` tells of a scan and of its own options."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

import octstream
from octstream.files import open_scan
from octstream.simulate.phantom import Phantom
from octstream.store.writer import VolumeWriter


@pytest.fixture(scope="module")
def tall():
    return Phantom(slices=2, depth=300, width=256).volume()


@pytest.mark.parametrize("output", ["out.ome.zarr", "out.tif", "out.npy", "out.nii", "out.dcm"])
def test_every_format_gets_the_verdict_of_the_python_call(run, output):
    np.save("noise.npy", noise := np.random.default_rng(0).integers(0, 255, (2, 96, 128), np.uint8))
    said, result = run("enhance", "noise.npy", output), octstream.enhance(noise)
    assert "Warning: noise.npy: no retina was found in 2 slices" in said
    assert f"Verdict: {result.verdict} ({', '.join(result.reasons)})" in said


@pytest.mark.parametrize("output", ["out.tif", "out.nii", "out.dcm"])
def test_a_spacing_that_cannot_be_true_is_not_written(run, tall, output):
    np.save("eye.npy", tall)
    for depth, kept in ((4, (50, 4, 20)), (40, None)):
        said = run("enhance", "eye.npy", output, "--spacing", f"50,{depth},20", "--overwrite")
        with open_scan(output) as scan:
            assert (scan.acquisition.spacing_um, "the spacing is not used" in said) == (kept, not kept)


def test_no_option_is_passed_over_in_silence(run, tall):
    np.save("eye.npy", tall)
    for option in (("--shape", "300,256"), ("--dtype", "uint8"), ("--offset", 128)):
        assert "says its own layout" in run("enhance", "eye.npy", "out.tif", *option, code=2)
    assert "--eye has no effect, since a .tif file" in run("enhance", "eye.npy", "out.tif", "--eye", "OD")
    said = run("enhance", "eye.npy", "out.ome.zarr", "--eye", "os", "--directions", "up,left")
    stored = octstream.open("out.ome.zarr")
    assert "Warning" not in said and (stored.acquisition.eye, stored.acquisition.directions) == ("OS", "up,left")
    for what in ("labels", "fluid"):
        run("export", "out.ome.zarr", f"{what}.nii.gz", "--what", what)
        np.testing.assert_array_equal(nibabel.load(f"{what}.nii.gz").dataobj, getattr(stored, what)[:].T)


def test_a_stores_doubts_reach_the_verdict_of_every_format(run, tall):
    np.save("eye.npy", tall)
    assert "Verdict: good" in run("enhance", "eye.npy", "eye.ome.zarr")
    writer = VolumeWriter(Path("eye.ome.zarr"))
    writer.describe(doubts=["its sender gave no id"])
    writer.finish()
    for output in ("again.ome.zarr", "again.tif"):
        said = run("enhance", "eye.ome.zarr", output)
        assert "Verdict: review (uncertain)" in said and "its sender gave no id" in said
    assert octstream.open("again.ome.zarr").attributes["reasons"] == ["uncertain"]
