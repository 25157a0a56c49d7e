import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import Dataset, uid

from octstream import InputError
from octstream.files import open_scan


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
