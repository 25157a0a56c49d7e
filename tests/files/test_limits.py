"""Headers that lie are refused before they cost memory or time."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate

from octstream import InputError
from octstream.files import open_scan
from tests.files import vendors
from tests.files.test_dicom import save
from tests.files.test_research import meta, nifti


def dicom(syntax=None, **claims):
    def write(path, volume):
        image = dcmread(save(path, volume, syntax=syntax))
        image.update(claims)
        image.save_as(path)

    return write


def patched(write, offset, form, *values):
    def patch(path, volume):
        write(path, volume)
        content = bytearray(path.read_bytes())
        struct.pack_into(form, content, offset, *values)
        path.write_bytes(content)

    return patch


def planes(path, _):
    tiles = iter([zlib.compress(bytes(4096**2), 1)] * 75)
    layout = {"tile": (4096, 4096), "compression": "zlib", "photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(path, tiles, shape=(3, 20480, 20480), dtype="u1", **layout)


def ome(path, volume):
    tifffile.imwrite(path, volume, ome=True, metadata={"axes": "ZYX"})
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('SizeZ="12"', 'SizeZ="900000000"').encode())


def hollow(shape, chunks):
    def write(path, _):
        with h5py.File(path, "w") as file:
            file.create_dataset("oct", shape, "u1", chunks=chunks)

    return write


def vast_meta(path, volume):
    meta(path, volume, compressed=True)
    path.write_bytes(path.read_bytes().replace(b"24 20 12", b"4000 4000 90000"))


def e2e(path, volume):
    vendors.e2e(path, (volume, vendors.raster(12), 1, b"R"))


LIES = {
    "frames.dcm": (dicom(NumberOfFrames=2 * 10**9), "1 to 100,000 slices"),
    "fewer.dcm": (dicom(NumberOfFrames=99_999), "cut short"),
    "rle.dcm": (dicom(uid.RLELossless, Rows=65535, Columns=65535, PixelData=encapsulate([bytes(64)])), "two sides"),
    "planes.tif": (planes, "two sides"),
    "ome.tif": (ome, "1,000,000 pages"),
    "count.vol": (patched(lambda path, v: vendors.vol(path, v, vendors.raster(12)), 16, "<I", 2**31), "100,000 slices"),
    "ring.e2e": (patched(e2e, 88 + 44, "<I", 88), "in a circle"),
    "sides.nii": (patched(nifti, 42, "<3h", 32000, 32000, 32000), "cut short"),
    "vast.mha": (vast_meta, "32 GiB"),
    "sides.h5": (hollow((4, 10**6, 10**6), (1, 64, 64)), "two sides"),
    "volumes.h5": (hollow((10**9, 4, 64, 64), (1, 1, 64, 64)), "100,000 at most"),
    "chunk.h5": (hollow((250, 4000, 4000), (250, 4000, 4000)), "2 GiB"),
}


@pytest.mark.parametrize("name", LIES)
def test_a_header_past_the_limits_is_refused_on_opening(tmp_path, volume, name):
    write, cause = LIES[name]
    write(tmp_path / name, volume)
    with pytest.raises(InputError, match=cause):
        open_scan(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_spoiled_files_are_read_or_refused_within_caps_on_memory_and_time(tmp_path):
    command = [sys.executable, "-m", "tests.files.fuzz", tmp_path, "30"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert run.returncode == 0, run.stdout + run.stderr
    read, refused = np.array(run.stdout.split(), int)
    assert min(read, refused) > 100
