import csv

import numpy as np
import pydicom
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from octstream import InputError
from octstream.files import open_scan
from octstream.files.export import export
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume

SOURCE = {
    "PatientName": "Fantôme^A", "PatientID": "P7", "ImageLaterality": "L", "StudyInstanceUID": "1.2.3",
    "SeriesInstanceUID": "1.2.4", "SOPInstanceUID": "1.2.5", "SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.4",
}  # fmt: skip
RECORD = {"profile": "/home/someone/mine", "method": "ssr", "version": "1"}, {}


@pytest.fixture
def store(tmp_path, volume):
    """Four slices at 2×, of which the last never came. Boundary b of slice n lies at row n + b·(b + 1)/4."""

    def made(index):
        rows = np.repeat(index + np.cumsum(np.arange(8, dtype=np.float32) / 2)[:, None], 48, 1)
        rows[0, 5] = np.nan
        if index == 2:
            rows[[2, 3], 7] = rows[[3, 2], 7]
        return index, Slice(
            enhanced=volume[index].repeat(2, 1) // 2,
            boundaries=rows,
            labels=np.full((20, 48), index + 1, np.uint8),
            confidence=np.repeat(np.arange(3, 11, dtype=np.float32)[:, None] / 10, 48, 1),
            fluid=np.full((20, 48), index, np.uint8),
        )

    path, acquisition = tmp_path / "eye.ome.zarr", Acquisition(2, (50, 8, 10))
    write_volume(
        path, "eye", Stack(volume[:3]), acquisition, RECORD, map(made, range(3)), count=4, meta={"source": SOURCE}
    )
    return path


def test_a_store_opens_as_its_raw_frames_with_its_gaps(store, volume):
    scan = open_scan(store)
    assert (scan.shape, scan.acquisition, scan.identity) == ((4, 20, 24), Acquisition(2, (50, 8, 10), eye="OS"), SOURCE)
    assert_array_equal(scan[:3], volume[:3])
    with pytest.raises(InputError, match=r"slice 3 .* never received"):
        scan[3]


def test_dicom_is_derived_and_keeps_identity_and_spacing(store, volume, tmp_path):
    assert export(store, tmp_path / "eye.dcm") == ["missing slices are left blank: 3"]
    image = pydicom.dcmread(tmp_path / "eye.dcm")
    assert_array_equal(image.pixel_array[:3], volume[:3].repeat(2, 2) // 2)
    assert (image.ImageType[0], image.SOPClassUID) == ("DERIVED", SOURCE["SOPClassUID"])
    for keyword in ("PatientName", "PatientID", "ImageLaterality", "StudyInstanceUID"):
        assert image.get(keyword) == SOURCE[keyword]
    assert not {image.SOPInstanceUID, image.SeriesInstanceUID} & set(SOURCE.values())
    assert image.SourceImageSequence[0].ReferencedSOPInstanceUID == "1.2.5"
    measures = image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    assert (measures.PixelSpacing, measures.SpacingBetweenSlices) == ([0.008, 0.005], 0.05)
    assert "blank: 3" in image.DerivationDescription
    assert "someone" not in image.DerivationDescription


def test_raw_frames_and_labels(store, volume, tmp_path):
    export(store, tmp_path / "raw.tif", "raw", spacing_um=(60, None, None))
    with open_scan(tmp_path / "raw.tif") as scan:
        assert_array_equal(scan[:3], volume[:3])
        assert scan.acquisition.spacing_um == (60, 8, 10)
    export(store, tmp_path / "labels.npy", "labels")
    assert np.load(tmp_path / "labels.npy")[:, 0, 0].tolist() == [1, 2, 3, 0]


def test_tables_leave_empty_what_was_not_found(store, tmp_path):
    def table(name, what):
        export(store, tmp_path / name, what)
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    rows, microns = table("rows.csv", None), table("thickness.csv", "thickness")
    assert len(rows) == len(microns) == 4 * 48
    assert [rows[53][name] for name in ("slice", "ascan", "ilm_px", "bruch_px")] == ["1", "5", "", "15.00"]
    assert [microns[52][name] for name in ("nfl_um", "rpe_um", "retina_um")] == ["4.00", "28.00", "112.00"]
    assert [microns[53][name] for name in ("nfl_um", "rpe_um", "retina_um")] == ["", "28.00", ""]
    assert set(microns[-1].values()) == {"3", "47", ""}


def test_maps(store, volume, tmp_path):
    export(store, tmp_path / "front.npy", "enface")
    assert_allclose(
        np.load(tmp_path / "front.npy"), [*(volume[:3].repeat(2, 2) // 2).mean(1), [np.nan] * 48], rtol=1e-6
    )
    export(store, tmp_path / "inl.tif", "thickness", layer="inl")
    assert_array_equal(tifffile.imread(tmp_path / "inl.tif")[:, 0], [12, 12, 12, np.nan])

    export(store, tmp_path / "front.png")
    assert Image.open(tmp_path / "front.png").size == (48, 40)  # in true proportion
    export(store, tmp_path / "retina.png", "thickness")
    picture = np.asarray(Image.open(tmp_path / "retina.png"))
    left = (picture.shape[1] - 48) // 2
    assert [picture[y, left + x].any() for y, x in ((0, 4), (0, 5), (35, 4))] == [True, False, False]


def test_a_layer_is_used_or_refused(store, volume, tmp_path):
    export(store, tmp_path / "rpe.npy", "enface", layer="opl_onl:bruch-1px", projection="max")
    assert_array_equal(np.load(tmp_path / "rpe.npy")[1], (volume[1].repeat(2, 1) // 2)[6:14].max(axis=0))
    export(store, tmp_path / "slab.csv", "thickness", layer="ilm+2:ipl_inl")
    assert (tmp_path / "slab.csv").read_text().splitlines()[:2] == ["slice,ascan,ilm+2:ipl_inl_um", "0,0,10.00"]
    for name, what, given in [("a.tif", None, {"layer": "inl"}), ("a.png", "thickness", {"projection": "max"})]:
        with pytest.raises(InputError, match="is for --what enface"):
            export(store, tmp_path / name, what, **given)
    assert "has no effect" in export(store, tmp_path / "rows.csv", spacing_um=(1, 20, 3))[-1]


def test_confidence_and_fluid(store, tmp_path):
    export(store, tmp_path / "sure.csv", "confidence")
    first = next(csv.DictReader((tmp_path / "sure.csv").read_text().splitlines()))
    assert (first["ilm_confidence"], first["bruch_confidence"]) == ("0.30", "1.00")
    export(store, tmp_path / "sure.npy", "confidence")
    assert_allclose(np.load(tmp_path / "sure.npy")[:, 1, 0], [0.4, 0.4, 0.4, 0])
    export(store, tmp_path / "fluid.tif", "fluid")
    assert tifffile.imread(tmp_path / "fluid.tif")[:, 0, 0].tolist() == [0, 1, 2, 0]
    assert "25% of the boundaries are doubtful" in export(store, tmp_path / "all.csv", "thickness")[-1]


def test_crossed_boundaries_have_no_thickness(store, tmp_path):
    assert "cross, in slices 2" in export(store, tmp_path / "inl.npy", "thickness", layer="inl")[-1]
    assert_array_equal(np.load(tmp_path / "inl.npy")[2, 6:9], [12, np.nan, 12])


def test_a_spacing_that_no_retina_has_is_not_exported(store, tmp_path):
    cautions = export(store, tmp_path / "thick.csv", "thickness", spacing_um=(None, 1000, None))
    assert "1000 µm a row would make the retina 14,000 µm thick" in cautions[1]
    assert "_um" not in (tmp_path / "thick.csv").read_text()
    export(store, tmp_path / "eye.tif", spacing_um=(None, 1000, None))
    with open_scan(tmp_path / "eye.tif") as scan:
        assert not any(scan.acquisition.spacing_um or ())


def test_refusals_write_nothing(store, tmp_path):
    for arguments, cause in [
        ((store, tmp_path / "out.xls"), "must end in"),
        ((store, tmp_path / "out.dcm", "thickness"), "must end in .csv"),
        ((store, tmp_path / "out.csv", "volume"), "must be one of"),
        ((store, store / "out.csv"), "inside the input"),
        ((tmp_path, tmp_path / "out.csv"), "not an octstream store"),
        ((tmp_path / "none", tmp_path / "out.csv"), "does not exist"),
    ]:
        with pytest.raises(InputError, match=cause):
            export(*arguments)
    assert [*tmp_path.iterdir()] == [store]
