"""Each file is written by its format's own library, or is spelt out as that format's specification has it."""

import gzip
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import av
import h5py
import nibabel
import nrrd
import numpy as np
import psutil
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

from octstream import InputError
from octstream.files import open_scan
from octstream.files.header import VolumeHeader
from octstream.files.writing import write_volume
from octstream.tasks.archive import find_scans

MM = 0.011, 0.004, 0.05  # x, y, z


def nifti(path, volume, kind=nibabel.Nifti1Image, order="<"):
    header = kind.header_class(endianness=order)
    header.set_data_dtype(volume.dtype)
    header.set_xyzt_units("mm")
    kind(volume.T, np.diag([*MM, 1]), header).to_filename(path)


def meta(path, volume, compressed=False, order="<", more=""):
    pixels = volume.astype(f"{order}u2").tobytes()
    pixels, place = zlib.compress(pixels) if compressed else pixels, "LOCAL" if path.suffix == ".mha" else "oct.raw"
    header = (
        f"ObjectType = Image\r\nNDims = 3\r\nBinaryDataByteOrderMSB = {order == '>'}\r\n"
        f"CompressedData = {compressed}\r\n"
        f"ElementSpacing = 0.011 0.004 0.05\r\nDimSize = {' '.join(map(str, volume.shape[::-1]))}\r\n{more}"
        f"ElementType = MET_USHORT\r\nElementDataFile = {place}\r\n"
    )
    path.write_bytes(header.encode() + pixels * (place == "LOCAL"))
    if place != "LOCAL":
        path.with_name(place).write_bytes(b"lead" * bool(more) + pixels)


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def matlab_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            kind = {"float64": "double"}.get(array.dtype.name, array.dtype.name)
            file.create_dataset(name, data=array.T, compression="gzip").attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def avi(path, volume, codec="ffv1", pixels="gray16le"):
    with av.open(path, "w") as film:
        stream = film.add_stream(codec, rate=10, width=volume.shape[2], height=volume.shape[1], pix_fmt=pixels)
        for bscan in volume:
            film.mux(stream.encode(av.VideoFrame.from_ndarray(bscan, "gray16le" if bscan.itemsize > 1 else "gray")))
        film.mux(stream.encode())


def with_small(volume):
    """As Duke's data sets come."""
    count, _, width = volume.shape
    return {"age": np.array([[71.0]]), "images": volume.transpose(1, 2, 0), "layerMaps": np.ones((count, width, 3))}


WRITERS = {
    "a.nii": nifti,
    "a.nii.gz": nifti,
    "two.nii": lambda path, volume: nifti(path, volume, nibabel.Nifti2Image, ">"),
    "a.nrrd": lambda path, volume: nrrd.write(str(path), volume.T, {"space directions": np.diag(MM), "space": "LPS"}),
    "bz.nrrd": lambda path, volume: nrrd.write(
        str(path), volume.T.astype(">u2"), {"encoding": "bzip2", "spacings": MM}
    ),
    "a.nhdr": lambda path, volume: nrrd.write(str(path), volume.T, {"encoding": "raw", "spacings": MM}),
    "a.mha": meta,
    "z.mha": lambda path, volume: meta(path, volume, True, ">"),
    "a.mhd": lambda path, volume: meta(path, volume, more="HeaderSize = -1\r\n"),
    "a.mat": lambda path, volume: scipy.io.savemat(path, with_small(volume), do_compression=True),
    "struct.mat": lambda path, volume: scipy.io.savemat(path, {"eye": with_small(volume), "note": "left"}),
    "new.mat": lambda path, volume: matlab_73(path, with_small(volume)),
    "a.h5": lambda path, volume: hdf5(path, {"eye/oct": volume, "eye/labels": volume * 0, "age": [71]}, chunks=True),
    "a.avi": avi,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_volume_reads_back_from_many_threads_and_is_refused_when_cut(tmp_path, volume, cut, name):
    WRITERS[name](path := tmp_path / name, volume)
    with open_scan(path) as scan, ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(scan.__getitem__, [*range(12)][::-1] * 2)), [*volume[::-1]] * 2)
        is_spaced = not name.endswith(("mat", "h5", "avi"))
        assert (scan.acquisition.spacing_um, scan.cautions) == ((50, 4, 11) if is_spaced else None, [])
    found, others = find_scans(tmp_path, tmp_path / "out")
    assert ([(each.path, str(each.name)) for each in found], others) == ([(path, name.partition(".")[0])], [])
    cut(max(tmp_path.iterdir(), key=lambda each: each.stat().st_size), 0.7)
    with pytest.raises(InputError, match="cut short"), open_scan(path) as scan:
        np.asarray(scan)


@pytest.mark.parametrize("save", [scipy.io.savemat, matlab_73])
def test_matlab_asks_which_of_several_images_and_takes_one_picture(tmp_path, volume, save):
    save(path := tmp_path / "eye.mat", {"left": volume.transpose(1, 2, 0), "right": volume[:6].transpose(1, 2, 0)})
    with pytest.raises(InputError, match=r"2 volumes \(1: left 20×24×12; 2: right 20×24×6\).*--series"):
        open_scan(path)
    for arrays, series, expected in [
        (None, 2, volume[:6]),
        ({"bscan": volume[0] / 7}, None, volume[:1] / 7),
        ({"rgb": np.stack([volume[0]] * 3, -1)}, None, volume[:1]),
        ({"few": volume[:3].transpose(1, 2, 0)}, None, volume[:3]),
        ({"film": np.stack([volume] * 3).transpose(2, 3, 0, 1)}, None, volume),
        ({"visits": volume.reshape(2, 6, 20, 24).transpose(2, 3, 1, 0)}, 2, volume[6:]),
    ]:
        if arrays:
            save(path, arrays)
        with open_scan(path, series=series) as scan:
            assert_array_equal(np.asarray(scan), expected, strict=True)
    save(path, {"age": np.array([[71.0]])})
    with pytest.raises(InputError, match=r"no array that is large enough.*age 1×1"):
        open_scan(path)


def test_nifti_is_scaled_as_it_says_and_a_step_of_one_is_unknown(tmp_path, volume):
    image = nibabel.Nifti1Image(volume.T / 1000, np.eye(4), dtype=np.int16)
    image.to_filename(tmp_path / "eye.nii")
    scan = open_scan(tmp_path / "eye.nii")
    assert_allclose(scan, volume / 1000, atol=1e-3)
    assert scan.acquisition.spacing_um is None


def test_a_wrong_checksum_is_noticed(tmp_path, volume):
    nifti(tmp_path / "eye.nii", volume)
    content = bytearray(gzip.compress((tmp_path / "eye.nii").read_bytes(), 0))
    content[5000] ^= 1
    (tmp_path / "eye.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"), open_scan(tmp_path / "eye.nii.gz") as scan:
        np.asarray(scan)


@pytest.mark.parametrize("name", ["out.nii", "OUT.NII.GZ"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2"])
def test_nifti_is_written_as_nibabel_reads_it(tmp_path, volume, name, dtype):
    volume = (volume // 300).astype(dtype)
    write_volume(tmp_path / name, iter(volume), VolumeHeader(volume.shape, volume.dtype, (None, 4, 11), labels=True))
    image = nibabel.load(tmp_path / name)
    assert_array_equal(image.dataobj, volume.T)
    assert image.header.get_zooms() == pytest.approx((0.011, 0.004, 1))
    assert (image.header.get_xyzt_units()[0], image.header.get_intent()[0]) == ("mm", "label")
    with open_scan(tmp_path / name) as scan:
        assert scan.acquisition.spacing_um == (None, 4, 11)


def test_a_header_reads_only_the_files_beside_it(tmp_path, volume):
    (tmp_path / "in").mkdir()
    meta(tmp_path / "eye.mhd", volume)
    for place in ("../oct.raw", tmp_path / "oct.raw"):
        (tmp_path / "in/eye.mhd").write_text((tmp_path / "eye.mhd").read_text().replace("oct.raw", str(place)))
        with pytest.raises(InputError, match=r"in.oct\.raw is missing"):
            open_scan(tmp_path / "in/eye.mhd")
    (tmp_path / "oct.raw").rename(tmp_path / "in/OCT.RAW")
    assert_array_equal(open_scan(tmp_path / "in/eye.mhd"), volume)


@pytest.mark.parametrize(("codec", "pixels"), [("mjpeg", "yuvj420p"), ("mpeg4", "yuv420p"), ("rawvideo", "bgr24")])
def test_a_film_keeps_its_order_whatever_the_order_of_reading(tmp_path, codec, pixels):
    levels = np.arange(100, dtype=np.uint8) * 2 + 20
    avi(tmp_path / "eye.avi", np.broadcast_to(levels[:, None, None], (100, 32, 48)).copy(), codec, pixels)
    order = [99, 0, 1, 70, 3, 98]
    with open_scan(tmp_path / "eye.avi") as scan:
        shuffled = [scan[index] for index in order]
        assert_array_equal(shuffled, np.asarray(scan)[order])
        assert_allclose(np.asarray(scan).mean(axis=(1, 2)), levels, atol=5 if codec == "mpeg4" else 1)


def test_a_missing_extra_is_named_with_a_command_for_a_clone(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "octstream.files.video", raising=False)
    (tmp_path / "eye.avi").touch()
    with pytest.raises(InputError, match=r'pip install "\.\[video\]"'):
        open_scan(tmp_path / "eye.avi")


@pytest.mark.parametrize(
    ("after", "skip", "byte"), [(b"MATLAB_class", 17, 21), (b"GCOL", 24, 140)], ids=["crash", "spin"]
)
def test_one_bad_byte_that_stops_the_hdf5_library_gets_an_error_and_leaves_no_process(
    tmp_path, monkeypatch, after, skip, byte
):
    monkeypatch.setattr("octstream.files.hdf5.STUCK_S", 2)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("oct", data=np.ones((2, 32, 32), np.uint8)).attrs["MATLAB_class"] = "uint8"
    before, content = set(psutil.Process().children()), bytearray(path.read_bytes())
    with open_scan(path) as scan:
        assert scan[1].all()
    content[content.index(after) + skip] = byte
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.h5.*damaged"):
        open_scan(path)
    assert set(psutil.Process().children()) <= before
