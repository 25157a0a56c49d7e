import math
from dataclasses import astuple

import numpy as np
import pytest
from eyepy.io.he import e2e_format, vol_reader
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from octstream import InputError
from octstream.files import open_scan
from octstream.files.geometry import of_lines
from octstream.tasks.archive import find_scans
from tests.files import vendors
from tests.files.vendors import raster, star


def check_cut(path, cut, **options):
    for share in (0.9, 0.5):
        with pytest.raises(InputError, match="cut short"):
            open_scan(cut(path, share), **options)


def course(scan):
    return scan.acquisition.pattern, scan.acquisition.output_spacing_um[0], scan.acquisition.directions


def test_heidelberg_vol(tmp_path, volume, cut):
    linear = volume.astype(np.float32) / 2**16
    linear[0, 0, 0] = np.finfo(np.float32).max
    theirs = vol_reader.vol_format.parse_file(vendors.vol(path := tmp_path / "eye.vol", linear, raster(12)))
    assert_array_equal([bscan.data for bscan in theirs.bscans], linear)
    assert (theirs.distance, theirs.scale_y, theirs.scale_x, theirs.patient_id) == (0.12, 0.004, 0.011, "P7")
    assert (theirs.bscans[1].start_y, theirs.bscans[1].end_x, theirs.exam_time[:16]) == (5.88, 7, "2017-01-11T14:28")

    scan = open_scan(vendors.vol(path, linear, raster(12), patient="Müller".encode("cp1252")))
    linear[0, 0, 0] = 0
    assert_array_equal(np.asarray(scan), linear, strict=True)
    assert (scan.acquisition.spacing_um, scan.acquisition.scale, scan.acquisition.eye) == ((120, 4, 11), "linear", "OD")
    assert scan.identity == {"PatientID": "Müller", "ImageLaterality": "R", "AcquisitionDateTime": "20170111142817"}
    check_cut(path, cut)


@pytest.mark.parametrize(
    ("lines", "pattern", "expected"),
    [
        (raster(4), 3, ("raster", 120, "up,right")),
        ([(y, x, far_y, far_x) for x, y, far_x, far_y in raster(4)], 4, ("raster", 120, "left,down")),
        (raster(5)[:2] + raster(5)[3:], 3, ("raster", None, "up,right")),
        (star(4), 5, ("radial", None, None)),
        (star(4), 0, ("radial", None, None)),
        ([(3.8, 4, 5.6, 4)], 2, ("circle", None, None)),
        (raster(1), 1, ("raster", None, "down,right")),
    ],
)
def test_heidelberg_vol_says_where_its_slices_lie(tmp_path, volume, lines, pattern, expected):
    assert course(open_scan(vendors.vol(tmp_path / "eye.vol", volume[: len(lines)], lines, pattern))) == expected


def test_e2e_codes_are_floats_whose_order_is_that_of_the_codes(tmp_path):
    codes = np.arange(2**16, dtype=np.uint16).reshape(1, 256, 256)
    values = open_scan(vendors.e2e(tmp_path / "eye.e2e", (codes, raster(1), 1, b"R")))[0].ravel()
    assert values[[0, 1023, 0xFFFF, 0xFC00, 0xFA00, 0xF801, 0x0400]].tolist() == [0, 0, 0, 1, 0.75, 1025 / 2048, 2**-62]
    assert (np.diff(values[1024:-1]) > 0).all()


@pytest.mark.parametrize("prefix", [False, True])
def test_heidelberg_e2e(tmp_path, volume, cut, prefix):
    codes = volume & 0xFC00 | 0x0400  # with no mantissa, on which eyepy's table is right
    series = (codes[:5], star(5), 1, b"R"), (codes[5:11], raster(6), 1, b"L"), (codes[11:], raster(1), 2, b"R")
    path = vendors.e2e(tmp_path / "eye.E2E", *series)
    starts = [folder.start for folder in e2e_format.e2e_format.parse_file(path).chunks[1].folders]
    *_, header, image = (e2e_format.datacontainer_format.parse(path.read_bytes()[start:]).item for start in starts)
    assert (header.start_x, header.end_y, header.scale_y, header.n_bscans, header.scan_pattern) == (1, 6, 2**-8, 6, 1)

    vendors.e2e(path, *series, prefix=prefix)
    with pytest.raises(InputError, match=r"holds 3 volumes \(1: 5 slices; 2: 6 slices"):
        open_scan(path)
    scans = [open_scan(path, series=number) for number in (1, 2, 3)]
    assert_array_equal(scans[1][0], image.data, strict=True)
    assert_array_equal(scans[1], 2.0 ** ((codes[5:11] >> 10) - 63.0))
    assert [*map(course, scans)] == [("radial", None, None), ("raster", None, "up,right"), ("circle", None, None)]
    assert (scans[1].acquisition.spacing_um, scans[1].acquisition.eye) == ((None, 1000 / 256, None), "OS")
    assert scans[0].identity == {"PatientID": "P7", "PatientName": "Phantom^Zoë", "ImageLaterality": "R"}
    check_cut(path, cut, series=2)


def test_heidelberg_xml_gives_the_order_and_the_scale(tmp_path, volume):
    volume = volume.astype(np.uint8)
    path = vendors.heyex(tmp_path / "eye", volume, raster(12))
    (found,), others = find_scans(tmp_path, tmp_path / "out")
    for source in (path, path.parent, path.parent / "*", found.path):
        scan = open_scan(source)
        assert_array_equal(np.asarray(scan), volume, strict=True)
        assert (*course(scan), scan.acquisition.eye, scan.cautions) == ("raster", 120, "up,right", "OS", [])
        assert scan.acquisition.spacing_um[1:] == pytest.approx((3.9, 11.4))
    assert (scan.identity["PatientName"], others) == ("Fantôme^A", [])
    named = open_scan(sorted(path.parent.glob("*.tif"))[1:])
    assert "XML" in named.cautions[0]
    with open_scan(path.parent / "*0.tif") as scan:
        assert_array_equal(scan, volume)

    vendors.heyex(path.parent, volume[:1], raster(1), 0xB0000000, "Circle")
    assert open_scan(path.parent, series=2).acquisition.pattern == "circle"
    named.members[3].unlink()
    with pytest.raises(InputError, match=f"1 of its 12 B-scans are not beside it, such as {named.members[3].name}"):
        open_scan(path)


@pytest.mark.parametrize(("suffix", "dtype"), [("fda", "u1"), ("fds", "u2")])
def test_topcon(tmp_path, volume, cut, suffix, dtype):
    scan = open_scan(path := vendors.topcon(tmp_path / f"eye.{suffix}", volume.astype(dtype)))
    assert_array_equal(np.asarray(scan), volume.astype(dtype), strict=True)
    assert (scan.acquisition.spacing_um, scan.acquisition.eye) == ((250, 2.6, 250), "OS")
    assert (scan.identity["PatientName"], scan.identity["AcquisitionDateTime"]) == ("Fantôme^", "20200102030405")
    check_cut(path, cut)


@pytest.mark.parametrize(
    ("mode", "count", "pattern", "ascan"),
    [(1, 1, "circle", 250 * math.pi), (2, 1, "raster", 250), (3, 12, "radial", 250), (4, 2, "radial", 250)],
)
def test_topcon_patterns(tmp_path, volume, mode, count, pattern, ascan):
    scan = open_scan(vendors.topcon(tmp_path / "eye.fds", volume[:count], mode, "PATIENT_INFO_03"))
    assert (scan.acquisition.pattern, scan.acquisition.spacing_um) == (pattern, (None, 2.6, pytest.approx(ascan)))
    assert "PatientID" not in scan.identity and "encrypted" in scan.cautions[0]


def test_bioptigen(tmp_path, volume, cut):
    scan = open_scan(path := vendors.bioptigen(tmp_path / "eye.OCT", volume))
    assert_array_equal(np.asarray(scan), volume, strict=True)
    assert scan.acquisition.spacing_um is None
    check_cut(path, cut)


@settings(max_examples=60, derandomize=True)
@given(st.integers(0, 3), st.sampled_from([1, -1]), st.floats(-0.5, 0.5), st.booleans(), st.integers(0, 5))
def test_a_raster_keeps_its_directions_when_it_is_tilted_or_lacks_a_line(turns, side, tilt, both_ways, lost):
    onward = 1j**turns * np.exp(1j * tilt)
    starts = 50 + side * 1j * onward * 2 * np.arange(6)
    ends = np.stack([starts, starts + 30 * onward], axis=1)
    ends[1::2] = ends[1::2, ::-1] if both_ways else ends[1::2]
    ends[lost] = np.nan
    names = ("right", "down", "left", "up")
    expected = "raster", pytest.approx(2), False, f"{names[(turns + side) % 4]},{names[turns]}", both_ways
    assert astuple(of_lines(np.stack([ends.real, ends.imag], axis=-1))) == expected
