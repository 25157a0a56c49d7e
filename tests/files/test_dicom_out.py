"""From a scanner's DICOM, through a store, and back."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.tag import Tag

from octstream.files import open_scan
from octstream.files.export import export
from octstream.files.header import VolumeHeader
from octstream.files.writing import write_volume
from octstream.model.choices import DIRECTIONS
from octstream.model.scan import Acquisition
from octstream.pipeline.recipe import Recipe
from octstream.simulate.phantom import Phantom
from octstream.tasks.enhance import enhance_file
from octstream.tasks.reading import Reading
from tests.files.test_dicom import group, item, ring


def code(value, scheme, meaning):
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def original(path, volume, curve=False):
    """As a scanner writes it."""
    eye, fundus = code("81745001", "SCT", "Eye"), (uid.OphthalmicPhotography8BitImageStorage, "1.2.826.0.1.5")
    empty = "StudyID AccessionNumber ReferringPhysicianName PatientBirthDate PatientSex PositionReferenceIndicator"
    scan = item(
        SOPClassUID=uid.OphthalmicTomographyImageStorage, Modality="OPT", ImageType=["ORIGINAL", "PRIMARY"],
        StudyInstanceUID="1.2.826.0.1.1", SeriesInstanceUID="1.2.826.0.1.2", FrameOfReferenceUID="1.2.826.0.1.3",
        PatientName="Phantom^A", PatientID="P7", ImageLaterality="R", StudyDate="20200102", StudyTime="030405",
        ContentDate="20200102", ContentTime="030405", AcquisitionDateTime="20200102030405", AcquisitionDuration=1.5,
        AcquisitionNumber=1, SeriesNumber=1, InstanceNumber=1, Manufacturer="M", ManufacturerModelName="N",
        DeviceSerialNumber="1", SoftwareVersions="1", BurnedInAnnotation="NO", LossyImageCompression="00",
        PresentationLUTShape="IDENTITY", ConcatenationFrameOffsetNumber=0, InConcatenationNumber=1,
        InConcatenationTotalNumber=1, AnatomicRegionSequence=eye, AcquisitionContextSequence=[],
        AxialLengthOfTheEye=23.5, HorizontalFieldOfView=None, RefractiveStateSequence=[], EmmetropicMagnification=None,
        IntraOcularPressure=None, PupilDilated=None, LightPathFilterTypeStackCodeSequence=[], DetectorType="INT",
        AcquisitionDeviceTypeCodeSequence=code("392012008", "SCT", "Optical Coherence Tomography Scanner"),
        IlluminationWaveLength=870, IlluminationPower=1200, IlluminationBandwidth=50, DepthSpatialResolution=7,
        MaximumDepthDistortion=0.5, AlongScanSpatialResolution=13, MaximumAlongScanDistortion=0.5,
        AcrossScanSpatialResolution=13, MaximumAcrossScanDistortion=0.5,
        DimensionOrganizationSequence=[item(DimensionOrganizationUID="1.2.826.0.1.4")],
        **dict.fromkeys(empty.split()),
    )  # fmt: skip
    pointers = {"DimensionIndexPointer": Tag("InStackPositionNumber"), "FunctionalGroupPointer": 0x00209111}
    scan.DimensionIndexSequence = [item(DimensionOrganizationUID="1.2.826.0.1.4", **pointers)]
    scan.set_pixel_data(volume, "MONOCHROME2", 8)
    scan.SharedFunctionalGroupsSequence = [
        group(
            PixelMeasures={"PixelSpacing": [0.008, 0.04], "SliceThickness": 0.08},
            PlaneOrientation={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
            FrameAnatomy={"FrameLaterality": "R", "AnatomicRegionSequence": eye},
        )
    ]
    times = dict.fromkeys(("FrameAcquisitionDateTime", "FrameReferenceDateTime"), "20200102030405")
    place = {"StackID": "1", "FrameAcquisitionDuration": 10, **times}
    scan.PerFrameFunctionalGroupsSequence = [
        group(
            FrameContent={"InStackPositionNumber": n + 1, "DimensionIndexValues": n + 1, **place},
            PlanePosition={"ImagePositionPatient": [0, 0, round(0.08 * n, 2)]},
            OphthalmicFrameLocation={
                "ReferencedSOPClassUID": fundus[0],
                "ReferencedSOPInstanceUID": fundus[1],
                "ReferenceCoordinates": ring(volume.shape[2]) if curve else [300 - 4 * n, 100, 300 - 4 * n, 356],
                "OphthalmicImageOrientation": "NONLINEAR" if curve else "LINEAR",
                "PurposeOfReferenceCodeSequence": code("121311", "DCM", "Localizer"),
            },
        )
        for n in range(len(volume))
    ]
    scan.save_as(path, enforce_file_format=True)
    return path


def errors(path):
    if not shutil.which("dciodvfy") and not os.environ.get("CI"):
        pytest.skip("dciodvfy, of dicom3tools, is not installed")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
    assert "OphthalmicTomographyImage" in said
    # PS3.3 C.8.17.7 fixes three attributes of concatenation at 0, 1 and 1. The dciodvfy of 2022 faults every such image
    # for them, both when they are there and when they are not, so their values are checked here.
    fixed = {"ConcatenationFrameOffsetNumber": 0, "InConcatenationNumber": 1, "InConcatenationTotalNumber": 1}
    assert {keyword: dcmread(path).get(keyword) for keyword in fixed} == fixed
    found = [line for line in said.splitlines() if line.startswith("Error")]
    return [line for line in found if not any(f"<{keyword}>" in line for keyword in fixed)]


@pytest.mark.parametrize(("curve", "settings"), [(False, {}), (False, {"repeats": 2}), (True, {"upsample": 2})])
def test_a_conformant_source_gives_a_conformant_output_in_the_same_place(tmp_path, curve, settings):
    source = original(tmp_path / "in.dcm", Phantom(slices=4, depth=160, width=128).volume(), curve)
    assert errors(source) == []
    for name in ("direct.dcm", "eye.ome.zarr"):
        enhance_file(source, tmp_path / name, Recipe.load("default", "ssr", None), Reading(**settings))
    export(tmp_path / "eye.ome.zarr", tmp_path / "exported.dcm")
    before = dcmread(source).PerFrameFunctionalGroupsSequence[:: settings.get("repeats", 1)]
    for name in ("direct.dcm", "exported.dcm"):
        assert errors(tmp_path / name) == []
        written = dcmread(tmp_path / name)
        assert (written.AcquisitionDuration, written.FrameOfReferenceUID) == (1.5, "1.2.826.0.1.3")
        for old, new in zip(before, written.PerFrameFunctionalGroupsSequence, strict=True):
            assert new.PlanePositionSequence == old.PlanePositionSequence
            assert new.PlaneOrientationSequence[0].ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
            places = [
                np.reshape(each.OphthalmicFrameLocationSequence[0].ReferenceCoordinates, (-1, 2)) for each in (old, new)
            ]
            np.testing.assert_array_equal(places[1][:: 1 + curve], places[0])
        acquisition = open_scan(tmp_path / name).acquisition
        assert (acquisition.pattern, acquisition.directions) == (
            ("circle", "left,up") if curve else ("raster", "up,right")
        )


@pytest.mark.parametrize(
    "said", [*({"directions": each} for each in DIRECTIONS), {"pattern": "circle"}, {"pattern": "radial"}]
)
def test_what_is_known_of_another_source_reads_back(tmp_path, volume, said):
    acquisition = Acquisition(eye="OS", **said)
    write_volume(
        tmp_path / "out.dcm", volume, VolumeHeader(volume.shape, volume.dtype, (50, 4, 11), {}, "", acquisition)
    )
    assert replace(open_scan(tmp_path / "out.dcm").acquisition, spacing_um=None) == acquisition
