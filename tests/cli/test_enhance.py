import tracemalloc
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import octstream
from octstream.files import open_scan
from octstream.files.header import VolumeHeader
from octstream.files.writing import write_volume
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume as write_store


@pytest.mark.parametrize("output", ["out.tif", "out.npy", "deep/out.dcm"])
def test_a_file_gets_the_pixels_of_the_python_call(run, eye, output):
    np.save("eye.npy", eye)
    assert "6 slices" in run("enhance", "eye.npy", output)
    with open_scan(output) as scan:
        assert_array_equal(np.asarray(scan), octstream.enhance(eye).enhanced, strict=True)


def test_every_option_reaches_the_store(run, eye):
    deep = eye.astype(">u2") * 16
    deep.swapaxes(1, 2).astype(">u2").tofile("eye.raw")
    run(
        "enhance", "eye.raw", "eye.ome.zarr", "--shape", "128x96", "--dtype", ">u2", "--axes", "ascan,depth",
        "--upsample", 2, "--repeats", 2, "--spacing", ",8,47", "--scale", "log", "--range", "0,4095",
        "--pattern", "radial", "--strength", 1.5, "--threads", 1,
    )  # fmt: skip
    said = {"upsample": 2, "spacing_um": (None, 8, 47), "scale": "log", "range": (0, 4095), "pattern": "radial"}
    store, expected = octstream.open("eye.ome.zarr"), octstream.enhance(deep, repeats=2, strength=1.5, **said)
    assert (store.acquisition, store.volume, store.attributes["state"]) == (Acquisition(**said), "eye", "complete")
    assert_array_equal(store.raw[:], deep[::2])
    for name in ("enhanced", "boundaries", "labels"):
        assert_array_equal(getattr(store, name)[:], getattr(expected, name))

    run("enhance", "eye.ome.zarr", "again.npy", "--strength", 1.5)  # its repeats and acquisition come with it
    assert_array_equal(np.load("again.npy"), expected.enhanced)


def test_msbtd_takes_its_reference_from_a_file(run, eye):
    reference = eye.mean(0).astype(np.uint8)
    Image.fromarray(eye[0]).save("one.png")
    tifffile.imwrite("average.tif", reference)
    run("enhance", "one.png", "out.npy", "--method", "msbtd", "--reference", "average.tif")
    assert_array_equal(np.load("out.npy"), octstream.enhance(eye[0], method="msbtd", reference=reference).enhanced)
    arguments = ("--method", "msbtd", "--reference", "average.tif", "--overwrite")
    assert "is an input" in run("enhance", "one.png", "average.tif", *arguments, code=2)


def test_missing_slices_stay_missing(run, eye):
    class Gapped(Stack):
        def held(self):
            return [0, 1, 3, 4]

    write_store("gaps.ome.zarr", "gaps", Gapped(eye), Acquisition(), ({}, {}), [], count=6)
    assert "stay missing: 2, 5" in run("enhance", "gaps.ome.zarr", "out.ome.zarr")
    run("enhance", "gaps.ome.zarr", "out.npy")
    store = octstream.open("out.ome.zarr")
    assert (store.state.tolist(), store.attributes["missing"]) == ([2, 2, 0, 2, 2, 0], 2)
    assert_array_equal(np.load("out.npy"), store.enhanced[:])


def test_identity_and_spacing_pass_from_dicom_through_a_store_to_dicom(run, eye):
    write_volume(Path("in.dcm"), eye, VolumeHeader(eye.shape, eye.dtype, (50, 8, 47), {"PatientID": "P7"}))
    run("enhance", "in.dcm", "eye.ome.zarr", "--upsample", 2)
    run("export", "eye.ome.zarr", "out.dcm")
    source, derived = pydicom.dcmread("in.dcm"), pydicom.dcmread("out.dcm")
    assert (derived.PatientID, derived.StudyInstanceUID) == ("P7", source.StudyInstanceUID)
    assert derived.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert open_scan("out.dcm").acquisition.spacing_um == (50, 8, 23.5)


@pytest.mark.parametrize("output", ["out.ome.zarr", "out.tif"])
def test_an_output_is_replaced_only_when_asked_and_only_by_a_whole_one(run, eye, output):
    Path("eye").mkdir()
    for index, frame in enumerate(eye):
        Image.fromarray(frame).save(f"eye/{index}.png")
    run("enhance", "eye/{0,1}.png", output)
    assert "already exists" in run("enhance", "eye", output, code=2)
    assert "is an input" in run("enhance", output, output, "--overwrite", code=2)
    Path("eye/5.png").write_bytes(Path("eye/5.png").read_bytes()[:500])
    assert "5.png is damaged" in run("enhance", "eye", output, "--overwrite", code=2)
    with open_scan(output) as scan:
        assert len(scan) == 2
    Path("eye/5.png").unlink()
    run("enhance", "eye", output, "--overwrite")
    with open_scan(output) as scan:
        assert len(scan) == 5
    assert {path.name for path in Path().iterdir()} == {"eye", output}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.tif", "out.npy"], "none.tif does not exist"),
        (["eye.npy", "out.png"], "must end in .ome.zarr"),
        (["eye.npy", "out.npy", "--repeats", 4], "do not divide"),
        (["eye.npy", "out.npy", "--spacing", "4,5"], "SLICE,DEPTH,ASCAN"),
        (["eye.npy", "out.npy", "--spacing", "4,0,5"], "above zero"),
        (["eye.npy", "out.npy", "--range", "9,nan"], "finite"),
        (["eye.npy", "out.npy", "--upsample", 3], "--upsample"),
        (["eye.npy", "out.npy", "--series", 2], "no volume 2"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(run, eye, arguments, cause):
    np.save("eye.npy", eye)
    assert cause in run("enhance", *arguments, code=2)
    assert [path.name for path in Path().iterdir()] == ["eye.npy"]


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr"])
def test_memory_does_not_grow_with_the_volume(run, eye, suffix):
    def peak(count):
        np.save("eye.npy", np.resize(eye, (count, *eye.shape[1:])).astype(np.float64))
        tracemalloc.start()
        try:
            run("enhance", "eye.npy", f"out{suffix}", "--overwrite", "--threads", 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    np.save("eye.npy", eye.astype(np.float64))
    run("enhance", "eye.npy", f"out{suffix}")  # imports and kernels are loaded before anything is counted
    assert peak(150) - peak(30) < 40 * eye[0].size * 8
