"""Write an Ophthalmic Tomography DICOM image that is marked as derived, and points back to its source."""

import math
import struct
import tempfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from octstream import __version__
from octstream.files.bscans import identified
from octstream.files.dicom import KEPT, REFERENCED
from octstream.files.dicom_places import CARRIED, LOCATION, PATTERN_CODES
from octstream.files.header import VolumeHeader
from octstream.model.errors import InputError

MAX_PIXEL_BYTES = 2**32 - 2  # an element's length has 32 bits
# Required of every such image, though they may be empty.
BLANK = (
    "PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime",
    "AccessionNumber", "ReferringPhysicianName", "ImageLaterality", "PositionReferenceIndicator",
    "AxialLengthOfTheEye", "HorizontalFieldOfView", "EmmetropicMagnification", "IntraOcularPressure", "PupilDilated",
)  # fmt: skip


def write_dicom(path: Path, bscans: Iterable[np.ndarray], layout: VolumeHeader) -> None:
    stored = np.dtype("u1" if layout.dtype == np.uint8 else "<u2")
    if (size := math.prod(layout.shape) * stored.itemsize) > MAX_PIXEL_BYTES:
        raise InputError(f"a DICOM file holds under 4 GiB of pixels, and this volume has {size:,} bytes. Use .tif")
    header = _header(layout, 8 * stored.itemsize)
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        if layout.dtype.kind != "u" or layout.dtype.itemsize > 2:
            bscans = _rescaled(bscans, layout, header, spool)
        header.save_as(path, enforce_file_format=True)
        with path.open("ab") as file:  # Pixel Data is the last element, so it can be streamed after the others
            file.write(
                struct.pack("<HH2s2xI", 0x7FE0, 0x0010, b"OW" if stored.itemsize > 1 else b"OB", size + size % 2)
            )
            for bscan in bscans:
                file.write(np.ascontiguousarray(bscan, stored).data)
            file.write(bytes(size % 2))


def _rescaled(bscans: Iterable[np.ndarray], layout: VolumeHeader, header: Dataset, spool: Any) -> Iterator[np.ndarray]:
    """This kind of image is unsigned and of 16 bits at most. Map other pixels onto that, and record the way back."""
    low, high = math.inf, -math.inf
    for bscan in bscans:
        if (finite := bscan[np.isfinite(bscan)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
        spool.write(np.ascontiguousarray(bscan, layout.dtype).data)
    low, high = (low, high) if low <= high else (0, 0)
    exact = high == low or (layout.dtype.kind != "f" and high - low < 2**16)
    slope = 1.0 if exact else (high - low) / (2**16 - 1)
    header.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence = [
        _item(RescaleIntercept=_decimal(low), RescaleSlope=_decimal(slope), RescaleType="US")
    ]
    spool.seek(0)
    pixels = math.prod(layout.shape[1:])
    spooled = (np.fromfile(spool, layout.dtype, pixels).astype(float) for _ in range(layout.shape[0]))
    return (np.rint(np.clip(np.nan_to_num((bscan - low) / slope, posinf=2**16), 0, 2**16 - 1)) for bscan in spooled)


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _decimal(value: float) -> str:
    return format_number_as_ds(float(f"{value:.10g}"))


def _new_uid() -> str:
    return uid.generate_uid(prefix=None)


def _header(layout: VolumeHeader, bits: int) -> Dataset:
    (count, rows, columns), now, dimensions = layout.shape, datetime.now(), _new_uid()
    index = _item(
        DimensionOrganizationUID=dimensions,
        DimensionIndexPointer=Tag("InStackPositionNumber"),
        FunctionalGroupPointer=Tag("FrameContentSequence"),
    )
    header = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=_new_uid(),
        SeriesInstanceUID=_new_uid(),
        StudyInstanceUID=_new_uid(),
        FrameOfReferenceUID=_new_uid(),
        AcquisitionNumber=1,
        Modality="OPT",
        ImageType=["DERIVED", "SECONDARY"],
        DerivationDescription=layout.derivation[:1024],
        SeriesDescription="octstream: research only, not for diagnosis",
        SeriesNumber=9000,
        InstanceNumber=1,
        ContentDate=now.strftime("%Y%m%d"),
        ContentTime=now.strftime("%H%M%S"),
        Manufacturer="octstream",
        ManufacturerModelName="octstream",
        DeviceSerialNumber="none",
        SoftwareVersions=__version__,
        AcquisitionContextSequence=[],
        RefractiveStateSequence=[],
        AnatomicRegionSequence=_code("81745001", "SCT", "Eye"),
        AcquisitionDeviceTypeCodeSequence=_code("392012008", "SCT", "Optical Coherence Tomography Scanner"),
        LightPathFilterTypeStackCodeSequence=[],
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=dimensions)],
        DimensionIndexSequence=[index],
        ConcatenationFrameOffsetNumber=0,
        InConcatenationNumber=1,
        InConcatenationTotalNumber=1,
        PresentationLUTShape="IDENTITY",
        PhotometricInterpretation="MONOCHROME2",
        SamplesPerPixel=1,
        NumberOfFrames=count,
        Rows=rows,
        Columns=columns,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelRepresentation=0,
        SharedFunctionalGroupsSequence=[_measures(layout)],
        PerFrameFunctionalGroupsSequence=[
            _item(FrameContentSequence=[_item(StackID="1", InStackPositionNumber=n, DimensionIndexValues=n)])
            for n in range(1, count + 1)
        ],
        **dict.fromkeys(BLANK),
    )
    _identify(header, layout)
    _locate(header, layout)
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return header


def _measures(layout: VolumeHeader) -> Dataset:
    between, depth, ascan = (step and _decimal(step / 1000) for step in layout.spacing_um)
    measures = _item(PixelSpacing=[depth, ascan]) if depth and ascan else _item()
    if between:
        measures.SpacingBetweenSlices = measures.SliceThickness = between
    return _item(PixelMeasuresSequence=[measures])


def _identify(header: Dataset, layout: VolumeHeader) -> None:
    identity = {**layout.identity, **identified(eye=layout.acquisition.eye or "")}
    for keyword in KEPT:
        if value := identity.get(keyword):
            try:
                setattr(header, keyword, {"FD": float, "FL": float, "US": int}.get(dictionary_VR(keyword), str)(value))
            except (ValueError, OverflowError) as error:
                raise InputError(f"the source's {keyword} is not one that DICOM allows: {error}") from error
    if header.ImageLaterality:
        anatomy = _item(FrameLaterality=header.ImageLaterality, AnatomicRegionSequence=header.AnatomicRegionSequence)
        header.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [anatomy]
    kind, instance, series = map(layout.identity.get, REFERENCED)
    if not (kind and instance):
        return
    source = {"ReferencedSOPClassUID": kind, "ReferencedSOPInstanceUID": instance}
    purpose = _code("121322", "DCM", "Source image for image processing operation")
    header.SourceImageSequence = [_item(**source, PurposeOfReferenceCodeSequence=purpose)]
    derivation = _item(
        SourceImageSequence=header.SourceImageSequence,
        DerivationCodeSequence=_code("PROCESSED", "99OCTSTREAM", "Processed as the Derivation Description says"),
    )
    header.SharedFunctionalGroupsSequence[0].DerivationImageSequence = [derivation]
    if series:
        header.ReferencedSeriesSequence = [
            _item(SeriesInstanceUID=series, ReferencedInstanceSequence=[_item(**source)])
        ]


def _locate(header: Dataset, layout: VolumeHeader) -> None:
    """Say where each frame lies: as a DICOM source did, or else as the scan's pattern and directions imply."""
    acquisition, count = layout.acquisition, layout.shape[0]
    if code := next(
        (code for code, pattern in PATTERN_CODES.items() if pattern == acquisition.pattern != "unrelated"), None
    ):
        header.ScanPatternTypeCodeSequence = _code(code, "DCM", f"{acquisition.pattern.title()} B-scan pattern")
    try:
        frames = [_groups(frame, layout.shape[2]) for frame in _carried(layout.locations, count)]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"the source's frame locations are not ones that DICOM allows: {error}") from error
    if (
        not any(frames)
        and acquisition.directions
        and acquisition.pattern == "raster"
        and (layout.spacing_um[0] or count == 1)
    ):
        # Patient coordinates run to the left, the back and the head. Their origin is free in a new frame of reference.
        (right, down), (onward, downward) = acquisition.headings
        step_mm, way = (layout.spacing_um[0] or 0) / 1000, [onward, 0, -downward, 0, 1, 0]
        places = ([n * step_mm * right, 0, -n * step_mm * down] for n in range(count))
        frames = [_groups({"ImagePositionPatient": place, "ImageOrientationPatient": way}, 0) for place in places]
        header.FrameOfReferenceUID = _new_uid()
    for own, groups in zip(header.PerFrameFunctionalGroupsSequence, frames, strict=True):
        own.update(groups)


def _carried(locations: Any, count: int) -> list[dict[str, Any]]:
    """Each slice's values. One that was averaged from repeats lies where the first of them did."""
    columns = {key: values for key, values in (locations or {}).items() if key in CARRIED and values}
    return [
        {key: value for key, values in columns.items() if (value := values[n * len(values) // count]) is not None}
        for n in range(count)
    ]


def _groups(values: dict[str, Any], width: int) -> dict[str, list[Dataset]]:
    groups: dict[str, list[Dataset]] = {}
    for keyword, value in values.items():
        if keyword == "ReferenceCoordinates":
            value = _for_each_ascan(np.array(value, float).reshape(-1, 2), width).ravel().tolist()
        else:
            value = [_decimal(number + 0.0) for number in value] if dictionary_VR(keyword) == "DS" else str(value)
        setattr(groups.setdefault(CARRIED[keyword], [Dataset()])[0], keyword, value)
    if LOCATION in groups:
        groups[LOCATION][0].PurposeOfReferenceCodeSequence = _code("121311", "DCM", "Localizer")
        picture = [element for element in groups[LOCATION][0] if element.keyword.startswith(("Referenced", "Purpose"))]
        groups["ReferencedImageSequence"] = [_item(**{element.keyword: element.value for element in picture})]
    return groups


def _for_each_ascan(points: np.ndarray, width: int) -> np.ndarray:
    """A curve has a point for each A-scan, and so needs more once skipped ones are restored. A line has its ends."""
    if len(points) <= 2 or width % len(points):
        return points
    wanted, longer = np.arange(width) * len(points) / width, np.vstack([points, 2 * points[-1] - points[-2]])
    return np.stack([np.interp(wanted, np.arange(len(longer)), axis) for axis in longer.T], axis=1)
