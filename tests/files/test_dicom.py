from functools import partial

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate

from octstream import InputError
from octstream.files import open_scan
from octstream.tasks.archive import find_scans


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def group(**macros):
    return item(**{f"{name}Sequence": [item(**values)] for name, values in macros.items()})


def save(path, volume, shared=None, each=None, syntax=None):
    scan = item(SOPClassUID=uid.OphthalmicTomographyImageStorage, PatientID="P7", ImageLaterality="L")
    scan.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Fantôme^A"})
    scan.set_pixel_data(volume, "MONOCHROME2", 8 * volume.itemsize)
    scan.SharedFunctionalGroupsSequence = [group(**shared or {})]
    scan.PerFrameFunctionalGroupsSequence = [group(**each(n) if each else {}) for n in range(len(volume))]
    if syntax and syntax.is_compressed:
        scan.compress(syntax)
    elif syntax:
        scan.file_meta.TransferSyntaxUID = syntax
    scan.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize(
    "syntax", [None, uid.ImplicitVRLittleEndian, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian]
)
def test_pixels_and_identity_in_any_syntax_under_any_name(tmp_path, volume, cut, syntax):
    scan = open_scan(save(tmp_path / "1.2.840.7", volume, syntax=syntax))
    assert_array_equal(np.asarray(scan), volume, strict=True)
    assert scan.identity.items() >= {"PatientName": "Fantôme^A", "PatientID": "P7", "ImageLaterality": "L"}.items()
    assert scan.acquisition.spacing_um is None
    for share in (0.98, 0.5, 0.1):
        with pytest.raises(InputError, match="cut short"):
            open_scan(cut(scan.path, share))


MEASURES = {"PixelMeasures": {"PixelSpacing": [0.004, 0.011], "SliceThickness": 0.02}}


def at(mm, direction=(1, 0, 0)):
    return {
        "PlanePosition": {"ImagePositionPatient": [0, 0, mm]},
        "PlaneOrientation": {"ImageOrientationPatient": [*direction, 0, 1, 0]},
    }


@pytest.mark.parametrize(
    ("shared", "each", "spacing", "pattern"),
    [
        (MEASURES, None, (20, 4, 11), "raster"),
        (None, lambda n: MEASURES, (20, 4, 11), "raster"),
        ({"PixelMeasures": {"SpacingBetweenSlices": 0.05, "SliceThickness": 0.02}}, None, (50, None, None), "raster"),
        (MEASURES, lambda n: at(n / 8), (125, 4, 11), "raster"),
        (MEASURES, lambda n: at(n * n / 8), (None, 4, 11), "raster"),
        (MEASURES, lambda n: at(0, (round(np.cos(n / 4), 4), 0, round(np.sin(n / 4), 4))), (None, 4, 11), "radial"),
    ],
)
def test_spacing_and_pattern(tmp_path, volume, shared, each, spacing, pattern):
    acquisition = open_scan(save(tmp_path / "scan.dcm", volume, shared, each)).acquisition
    assert (acquisition.spacing_um, acquisition.pattern) == (spacing, pattern)


def test_frames_follow_their_stack_and_place(tmp_path, volume):
    def each(n):
        return {"FrameContent": {"StackID": str(n % 2), "InStackPositionNumber": 6 - n // 2}}

    path = save(tmp_path / "scan.dcm", volume, each=each)
    with pytest.raises(InputError, match="holds 2 volumes"):
        open_scan(path)
    assert_array_equal(open_scan(path, series=2), volume[::-2])


def test_frames_with_no_place_follow_their_positions(tmp_path, volume):
    stored = [*range(0, 12, 2), *range(1, 12, 2)]  # as an interlaced scan takes them
    scan = open_scan(save(tmp_path / "scan.dcm", volume[stored], each=lambda n: at(stored[n] / 8)))
    assert_array_equal(scan, volume)
    assert scan.acquisition.spacing_um == (125, None, None)


NAMES = ("e", "a", "f.dcm", "c", "b", "d")


@pytest.fixture
def six(volume):
    return volume[:6]


def save_slices(folder, volume, said, series="1.2.3", names=NAMES):
    folder.mkdir(exist_ok=True)
    for n, (name, bscan) in enumerate(zip(names, volume, strict=True)):
        scan = item(SOPClassUID=uid.SecondaryCaptureImageStorage, PatientID="P7", SeriesInstanceUID=series, **said(n))
        scan.set_pixel_data(bscan, "MONOCHROME2", 8 * volume.itemsize)
        scan.save_as(folder / name, enforce_file_format=True)
    return folder


def lying_at(mm):
    return {"ImagePositionPatient": [0, 0, mm], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 2]}


@pytest.mark.parametrize(
    ("said", "between"),
    [
        (lambda n: {"InstanceNumber": n + 8}, None),
        (lambda n: {"InstanceNumber": 9 - n, "InStackPositionNumber": n + 1}, None),
        (lambda n: {"InstanceNumber": 1, **lying_at(n / 8)}, 125),
        (lambda n: {"InstanceNumber": (0, 3, 1, 4, 2, 5)[n], **lying_at(-n / 8)}, 125),
        (lambda n: {"InstanceNumber": n, **lying_at(0)}, None),
    ],
)
def test_a_folder_of_single_frames_is_in_the_order_that_they_say(tmp_path, six, said, between):
    folder = save_slices(tmp_path / "eye", six, said)
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.save_as(folder / "report.dcm", implicit_vr=True, enforce_file_format=True)
    (folder / "README.txt").write_text("")
    for source in (folder, folder / "*"):
        scan = open_scan(source)
        assert_array_equal(np.asarray(scan), six, strict=True)
        assert (scan.acquisition.output_spacing_um[0], scan.identity["PatientID"], scan.cautions) == (between, "P7", [])


def test_series_in_one_folder_are_kept_apart(tmp_path, six):
    folder = save_slices(tmp_path / "eyes", six, lambda n: {"InstanceNumber": n})
    save_slices(folder, six, lambda n: {"InstanceNumber": 9 - n}, "1.2.4", "ghijkl")
    save(folder / "whole.dcm", six[:3])
    with pytest.raises(InputError, match="holds 3 volumes"):
        open_scan(folder)
    found, _ = find_scans(tmp_path, tmp_path / "out")
    assert [each.name.as_posix() for each in found] == ["eyes/series1", "eyes/series2", "eyes/whole"]
    for n, expected in enumerate((six, six[::-1], six[:3])):
        assert_array_equal(open_scan(folder, series=n + 1), expected)
        assert_array_equal(open_scan(found[n].members or found[n].path), expected)


def test_a_slice_that_is_lost_cut_short_or_there_twice_is_not_passed_over(tmp_path, six):
    folder = save_slices(tmp_path / "eye", six, lambda n: {"InstanceNumber": n})
    whole = (folder / "c").read_bytes()
    for size in (len(whole) - 9, 300):
        (folder / "c").write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            open_scan(folder)
    (folder / "c").unlink()
    assert open_scan(folder).cautions == ["there is a gap between f.dcm and b: is a slice lost?"]
    (folder / "copy").write_bytes((folder / "a").read_bytes())
    with pytest.raises(InputError, match="do not say their order"):
        open_scan(folder)


def ring(count):
    """From the left, and up first. The row comes before the column."""
    turn = np.arange(count) * 2 * np.pi / count
    return np.stack([300 - 150 * np.sin(turn), 300 - 150 * np.cos(turn)], axis=1).ravel().tolist()


STAR = [384 + 256 * np.array([-np.sin(a), -np.cos(a), np.sin(a), np.cos(a)]) for a in np.arange(6) * np.pi / 6]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([[y, 100, y, 124] for y in range(100, 124, 4)], ("raster", 44, "down,right", False)),
        ([[100, x, 124, x] for x in range(124, 100, -4)], ("raster", 44, "left,down", False)),
        ([[y, 100, y, 124] for y in (100, 104, 108, 120, 124, 128)], ("raster", None, "down,right", False)),
        ([[y, 100 + 24 * (y % 2), y, 124 - 24 * (y % 2)] for y in range(0, 18, 3)], ("raster", 33, "down,right", True)),
        ([*STAR[:2], [], *STAR[3:]], ("radial", None, None, False)),
        ([ring(24)] * 6, ("circle", None, "left,up", False)),
        ([np.reshape(ring(24), (-1, 2))[::-1].ravel()] * 6, ("circle", None, "left,down", False)),
    ],
)
def test_frame_locations_give_the_pattern_step_and_directions(tmp_path, six, lines, expected):
    def each(n):
        return {"OphthalmicFrameLocation": {"ReferenceCoordinates": list(map(float, lines[n]))}}

    scan = open_scan(save(tmp_path / "scan.dcm", six, {"PixelMeasures": {"PixelSpacing": [0.004, 0.011]}}, each))
    found = scan.acquisition
    assert (found.pattern, found.spacing_um[0], found.directions, found.bidirectional) == pytest.approx(expected)
    assert (found.eye, bool(scan.cautions)) == ("OS", expected[:2] == ("raster", None))


def test_one_frame_that_says_nothing_does_not_silence_the_others(tmp_path, volume):
    def turning(n):
        return {} if n == 5 else at(0, (round(np.cos(n / 4), 4), 0, round(np.sin(n / 4), 4)))

    assert open_scan(save(tmp_path / "star.dcm", volume, MEASURES, turning)).acquisition.pattern == "radial"
    found = open_scan(save(tmp_path / "rows.dcm", volume, MEASURES, lambda n: at(n / 8) if n else {})).acquisition
    assert (found.spacing_um, found.directions) == ((125, 4, 11), "up,right")


def test_a_placeholder_is_no_spacing(tmp_path, volume):
    scan = open_scan(
        save(tmp_path / "itk.dcm", volume, {"PixelMeasures": {"PixelSpacing": [1, 1], "SliceThickness": 1}})
    )
    assert scan.acquisition.spacing_um is None and "placeholder" in scan.cautions[0]


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGExtended12Bit, partial(imagecodecs.jpeg8_encode, level=100, bitspersample=12), 2),
        (uid.JPEGLosslessSV1, partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12), 0),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEG2000Lossless, partial(imagecodecs.jpeg2k_encode, codecformat="J2K"), 0),
    ],
)
def test_twelve_bits_in_each_kind_of_jpeg(tmp_path, volume, syntax, encode, error):
    image = dcmread(save(tmp_path / "scan.dcm", volume := volume // 16))
    image.update({"BitsStored": 12, "HighBit": 11, "PixelData": encapsulate([bytes(encode(each)) for each in volume])})
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(tmp_path / "scan.dcm")
    assert abs(np.asarray(open_scan(tmp_path / "scan.dcm")).astype(int) - volume).max() <= error


def test_spare_bytes_are_borne_and_a_spare_slice_is_not(tmp_path, volume):
    image = dcmread(path := save(tmp_path / "scan.dcm", volume))
    for spare, after in ((b"ab" * 8, b""), (bytes(4096), b""), (b"", b"\xff" * 37), (b"", bytes(512))):
        image.PixelData = volume.tobytes() + spare
        image.save_as(path)
        path.write_bytes(path.read_bytes() + after)
        assert_array_equal(open_scan(path), volume)
    image.NumberOfFrames = 11
    image.save_as(path)
    with pytest.raises(InputError, match="other pixels than its count of frames"):
        open_scan(path)
