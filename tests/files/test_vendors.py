"""Files built from the libraries' own descriptions of the formats: no scanner wrote them."""

import io
import struct

import numpy as np
import pytest
from eyepy.io.he import e2e_format, vol_reader
from numpy.testing import assert_array_equal
from PIL import Image

from octstream import InputError
from octstream.files import open_scan
from octstream.files.layouts import layouts


@pytest.fixture
def described():
    """`make` installs OCT-Converter without its heavy requirements, which the `dev` extra cannot express."""
    try:
        return {name: layouts(name) for name in ("fda", "boct", "e2e")}
    except ImportError:
        pytest.skip("pip install --no-deps oct-converter")


def build(layout, **values):
    """A record of zeros, but for these values."""
    return layout.build({**layout.parse(bytes(layout.sizeof())), **values})


def check_cut(path, cut, **options):
    for share in (0.9, 0.5):
        with pytest.raises(InputError, match="cut short"):
            open_scan(cut(path, share), **options)


@pytest.mark.parametrize(("pattern", "between", "name"), [(3, 120, "raster"), (5, None, "radial")])
def test_heidelberg_vol(tmp_path, volume, cut, pattern, between, name):
    linear = volume.astype(np.float32) / 2**16
    linear[0, 0, 0] = np.finfo(np.float32).max
    place = dict.fromkeys(("start_x", "start_y", "end_x", "end_y", "quality", "shift"), 0)
    lines = {"num_seg": 1, "layer_segmentations": np.zeros((1, 24), np.float32), "iv_transformation": [0] * 6}
    header = {
        "version": "HSF-OCT-103", "size_x": 24, "size_y": 20, "n_bscans": 12, "scale_x": 0.011, "scale_y": 0.004,
        "distance": 0.12, "size_x_slo": 8, "size_y_slo": 6, "scale_x_slo": 1, "scale_y_slo": 1, "scan_position": "OD",
        "scan_pattern": pattern, "bscan_hdr_size": 512, "patient_id": "P7", "visit_id": "",
        "localizer": np.zeros((6, 8), np.uint8), "dob": "1970-01-01", "visit_date": "2020-01-01", "exam_time": 0,
        **dict.fromkeys(("id", "reference_id", "prog_id"), ""),
        **dict.fromkeys(("grid_type", "grid_offset", "grid_type1", "grid_offset1"), 0),
        "bscans": [{"version": "HSF-BS-103", "bscan_hdr_size": 512, "data": b, **place, **lines} for b in linear],
    }  # fmt: skip
    # eyepy's writer hands the examination time to an integer field as a float, and fails.
    fields = [
        "exam_time" / vol_reader.cs.Int64ul if f.name == "exam_time" else f for f in vol_reader.vol_format.subcons
    ]
    path = tmp_path / "eye.vol"
    vol_reader.cs.Struct(*fields).build_file(header, path)
    assert_array_equal([bscan.data for bscan in vol_reader.HeVolReader(path).parsed_file.bscans], linear)

    scan = open_scan(path)
    linear[0, 0, 0] = 0
    assert_array_equal(np.asarray(scan), linear, strict=True)
    assert scan.acquisition.spacing_um == (between, 4, 11)
    assert (scan.acquisition.scale, scan.acquisition.pattern) == ("linear", name)
    assert (scan.identity["PatientID"], scan.identity["ImageLaterality"]) == ("P7", "R")
    check_cut(path, cut)


def test_heidelberg_e2e(tmp_path, volume, cut, described):
    e2e, entries = described["e2e"], []  # written by one library's description, and read by the other's
    volume[5, 0, 0] = 0xFFFF
    entries.append((9, -1, -1, build(e2e.patient_id_structure, patient_id="P7", surname="Phantom", first_name="A")))
    for series, frames in ((1, volume[:5]), (2, volume[5:])):
        entries.append((11, series, -1, build(e2e.lat_structure, laterality="RL"[series - 1])))
        for index, frame in reversed(list(enumerate(frames))):
            header = build(e2e.bscan_metadata, scaley=2**-8, numImages=len(frames)).ljust(428, b"\0")
            image = build(e2e.image_structure, type=35652097, height=20, width=24, unknown=480, size=960)
            entries += [(10004, series, 2 * index, header), (2**30, series, 2 * index, image + frame.tobytes())]
    start, directory, contents = 36 + 2 * 52 + 44 * len(entries), b"", b""
    for kind, series, place, content in entries:
        ids = {"patient_db_id": 1, "study_id": 1, "series_id": series % 2**32, "slice_id": place, "type": kind}
        ids["size"] = len(content)
        directory += build(e2e.sub_directory_structure, start=start + len(contents), unknown2=1, **ids)
        contents += build(e2e.chunk_structure, ind=1, **ids) + content
    chunk = build(e2e.main_directory_structure, num_entries=len(entries), current=88)
    path = tmp_path / "eye.E2E"
    path.write_bytes(build(e2e.header_structure, magic1="CMDb") + 2 * chunk + directory + contents)

    with pytest.raises(InputError, match=r"holds 2 volumes \(1: 5 slices; 2: 7 slices\)"):
        open_scan(path)
    scan, expected = open_scan(path, series=2), e2e_format.Bscan.LUT[volume[5:]]
    assert_array_equal(scan, np.where(expected > 1.99, 0, expected))
    assert scan[0][0, 0] == 0
    assert scan.acquisition.spacing_um == (None, 1000 / 256, None)
    assert scan.identity == {"PatientID": "P7", "PatientName": "Phantom^A", "ImageLaterality": "L"}
    check_cut(path, cut, series=2)


@pytest.mark.parametrize("suffix", ["fda", "fds"])
def test_topcon(tmp_path, volume, cut, described, suffix):
    fda, sizes = described["fda"], {"scan_mode": 2, "width": 24, "height": 20, "number_slices": 12}
    chunks = {
        "@PARAM_SCAN_04": build(fda.param_scan_04_header, x_dimension_mm=6, y_dimension_mm=3, z_resolution_um=2.6),
        "@PATIENT_INFO_02": build(fda.patient_info_02_header, patient_id="P7", last_name="Phantom"),
        "@CAPTURE_INFO_02": build(fda.capture_info_02_header, eye=1, cap_date=[2020, 1, 2, 3, 4, 5]),
    }
    if suffix == "fds":
        chunks["@IMG_SCAN_03"] = build(fda.oct_header_2, **sizes) + volume.tobytes()
    else:
        volume, chunks["@IMG_JPEG"] = volume.astype(np.uint8), build(fda.oct_header, **sizes)
        for frame in volume:
            Image.fromarray(frame).save(encoded := io.BytesIO(), "JPEG2000")
            chunks["@IMG_JPEG"] += struct.pack("<I", encoded.tell()) + encoded.getvalue()
    listed = (struct.pack(f"<{len(name) + 1}pI", name.encode(), len(body)) + body for name, body in chunks.items())
    path = tmp_path / f"eye.{suffix}"
    path.write_bytes(build(fda.header, file_code="FOCT") + b"".join(listed) + b"\0")

    scan = open_scan(path)
    assert_array_equal(np.asarray(scan), volume, strict=True)
    assert scan.acquisition.spacing_um == (250, 2.6, 250)
    assert (scan.identity["ImageLaterality"], scan.identity["AcquisitionDateTime"]) == ("L", "20200102030405")
    check_cut(path, cut)


def test_bioptigen(tmp_path, volume, cut, described):
    boct, said = described["boct"], {"framecount": 12, "linelength": 20, "scantype": 1, "scans": 12, "frames": 1}

    def field(key, content):
        return struct.pack(f"<I{len(key)}sI", len(key), key.encode(), len(content)) + content

    whole = bytes(6) + field("FRAMEHEADER", b"")
    for entry in boct.bioptigen_oct_header_struct.subcons[3:-1]:
        content = bytes(8) if entry.subcon is boct.floatField else struct.pack("<I", said.get(entry.name, 0))
        whole += field(entry.name.upper(), content)
    whole += bytes(4)
    for frame in volume:
        whole += field("FRAMEDATA", b"") + field("FRAMEDATETIME", bytes(16)) + field("FRAMETIMESTAMP", bytes(8))
        whole += field("FRAMELINES", struct.pack("<I", 24)) + field("FRAMESAMPLES", frame.T.tobytes()) + bytes(4)
    path = tmp_path / "eye.OCT"
    path.write_bytes(whole)

    scan = open_scan(path)
    assert_array_equal(np.asarray(scan), volume, strict=True)
    assert scan.acquisition.spacing_um is None
    check_cut(path, cut)
