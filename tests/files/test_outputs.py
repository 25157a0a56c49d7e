import os

import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from octstream import InputError
from octstream.files import open_scan
from octstream.files.header import VolumeHeader
from octstream.files.outputs import whole
from octstream.files.writing import write_volume


def write(path, text="new", *inputs, **options):
    with whole(path, inputs, **options) as place:
        place.write_text(text)


def test_an_output_appears_only_when_whole(tmp_path):
    path = tmp_path / "out.tif"
    write(path, "old")
    with pytest.raises(KeyboardInterrupt), whole(path, overwrite=True) as place:
        place.write_text("half")
        raise KeyboardInterrupt
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "old")
    with pytest.raises(InputError, match=r"already exists.*--overwrite"):
        write(path)
    (place.parent / "left by a killed run").mkdir(parents=True)
    write(path, overwrite=True)
    assert ([*tmp_path.iterdir()], path.read_text()) == ([path], "new")


@pytest.mark.parametrize("suffix", [".dcm", ".ome.zarr", ".NII.GZ"])
def test_the_work_is_private_and_its_path_is_short(tmp_path, suffix):
    path = tmp_path / f"P1_Macular Cube 512x128_1.2.2020_9.5.1_OS_sn7_cube_z{suffix}"
    with whole(path) as place:
        place.write_text("Doe^Jane")
        assert os.name == "nt" or place.parent.stat().st_mode & 0o077 == 0
        assert place.name == f"new{suffix}" and len(str(place.relative_to(tmp_path))) < 40
    assert path.read_text() == "Doe^Jane"


def test_a_rival_neither_spoils_an_output_nor_is_replaced(tmp_path):
    path = tmp_path / "out.tif"
    with pytest.raises(InputError, match="already exists"), whole(path) as place:
        place.write_text("ours")
        for _ in range(2):
            with pytest.raises(InputError, match="another run is writing"):
                write(path)
        path.write_text("theirs")
    assert path.read_text() == "theirs"


def test_an_input_is_never_replaced(tmp_path):
    store = tmp_path / "in.ome.zarr"
    store.mkdir()
    (store / "zarr.json").write_text("{}")
    os.link(store / "zarr.json", tmp_path / "linked.tif")
    (tmp_path / "papers.ome.zarr").mkdir()
    for path, source, cause in [
        (store, store, "is an input"),
        (store / ".." / store.name, store / "raw/0", "holds one"),
        (tmp_path / "linked.tif", store / "zarr.json", "is an input"),
        (store / "0" / "out.tif", store, "inside the input"),
        (tmp_path / "papers.ome.zarr", store, "is a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            write(path, "new", source, overwrite=True)


@pytest.mark.parametrize("name", ["out.tif", "OUT.NPY", "out.dcm"])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_volume_reads_back_with_its_spacing(tmp_path, volume, name, dtype, count):
    volume = volume[:count, :17, :19].astype(dtype)
    write_volume(tmp_path / name, iter(volume), VolumeHeader(volume.shape, volume.dtype, (None, 3.87, 11.5)))
    with open_scan(tmp_path / name) as scan:
        assert_array_equal(scan, volume)
        assert scan.dtype.itemsize == volume.itemsize
        assert scan.acquisition.spacing_um == (None if "NPY" in name else pytest.approx((None, 3.87, 11.5)))


def test_tiff_is_ome_with_spacing_in_microns(tmp_path, volume):
    write_volume(
        tmp_path / "out.tif", volume, VolumeHeader(volume.shape, volume.dtype, (50, 4, 8), {"PatientID": "P7"})
    )
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert [pixels[f"PhysicalSize{axis}"] for axis in "ZYX"] == [50, 4, 8]
        assert (pixels["SizeZ"], pixels["PhysicalSizeXUnit"], tiff.pages[0].resolution) == (12, "µm", (1250, 2500))
        assert "P7" not in tiff.ome_metadata


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4"])
def test_dicom_records_how_other_pixels_were_made_unsigned(tmp_path, volume, dtype):
    volume = (volume / 7 - 100 if dtype == "f4" else volume).astype(dtype)
    write_volume(tmp_path / "out.dcm", iter(volume), VolumeHeader(volume.shape, volume.dtype))
    image = pydicom.dcmread(tmp_path / "out.dcm")
    back = image.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence[0]
    assert_allclose(image.pixel_array * back.RescaleSlope + back.RescaleIntercept, volume, atol=0.08)


def test_dicom_past_its_limit_is_refused_before_any_slice_is_made(tmp_path):
    with pytest.raises(InputError, match="under 4 GiB"):
        write_volume(tmp_path / "out.dcm", map(pytest.fail, ["made"]), VolumeHeader((2000, 1024, 2048), np.dtype("u2")))
