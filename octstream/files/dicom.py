"""Read a DICOM file, of one frame or many."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.encaps import parse_basic_offsets, parse_fragments
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder
from pydicom.pixels.utils import get_expected_length

from octstream.files.bscans import Scan, check_length, choose, cut_short, grey, spaced
from octstream.model.errors import InputError

# Whose eye this is and which study it belongs to: a derived image carries these unchanged.
KEPT = (
    "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex", "PatientIdentityRemoved",
    "DeidentificationMethod", "StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "AccessionNumber", "ReferringPhysicianName", "ImageLaterality", "AcquisitionDateTime", "AcquisitionDuration",
    "AcquisitionNumber", "FrameOfReferenceUID", "BurnedInAnnotation", "LossyImageCompression",
    "LossyImageCompressionRatio", "LossyImageCompressionMethod", "DetectorType",
)  # fmt: skip
REFERENCED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID")  # by which it points back to its source

# Scanners bend the standard's rules for values freely, and none of that changes a pixel.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read(path: Path, series: int | None) -> Scan:
    header = dcmread(path, defer_size=1024)
    if "PixelData" not in header:
        raise InputError(f"{path} holds no pixels: it is cut short, or a report and not an image")
    stacks = defaultdict(list)
    for frame in range(int(header.get("NumberOfFrames") or 1)):
        stacks[declared(header, frame, "FrameContentSequence", "StackID")].append(frame)
    if all(len(frames) == 1 for frames in stacks.values()):  # the lines of a radial scan can each be a stack
        stacks = defaultdict(list, {None: [frame for (frame,) in stacks.values()]})
    frames = choose(path, list(stacks.values()), series, lambda frames: f"{len(frames)} slices")
    if (key := places([(header, frame) for frame in frames], range(len(frames)))) is not None:
        frames = [frames[n] for n in np.argsort(key)]

    decode = _decoder(path, header)
    shape = (len(frames), header.Rows, header.Columns)
    scan = Scan(path, shape, decode(frames[0]).dtype, lambda index: decode(frames[index]), identity=_identity(header))
    measure(scan, [(header, frame) for frame in frames])
    return scan


def declared(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """An attribute from the frame's own functional groups, else the shared ones, else the top level."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        for item in groups.get(group) or []:
            if item.get(keyword) not in (None, ""):
                return item.get(keyword)
    return header.get(keyword)


def _each(frames: Sequence[tuple[Dataset, int]], group: str, keyword: str) -> np.ndarray | None:
    values = [declared(header, frame, group, keyword) for header, frame in frames]
    return None if any(value in (None, "") for value in values) else np.array(values, float)


def places(frames: Sequence[tuple[Dataset, int]], counted: Sequence[int] | None = None) -> np.ndarray | None:
    """Where each slice comes: by its place in the stack, else along the normal of parallel slices, else as counted.

    Files are counted by their instance numbers. None if nothing tells every slice from the others.
    """
    numbers = _each(frames, "FrameContentSequence", "InstanceNumber") if counted is None else np.array(counted)
    positions = _each(frames, "PlanePositionSequence", "ImagePositionPatient")
    directions = _each(frames, "PlaneOrientationSequence", "ImageOrientationPatient")
    along = None
    if positions is not None and directions is not None and np.allclose(directions, directions[0], atol=0.02):
        along = positions @ np.cross(directions[0, :3], directions[0, 3:])
        if numbers is not None and along @ (numbers - numbers.mean()) < 0:  # the way that the scanner went
            along = -along
    keys = _each(frames, "FrameContentSequence", "InStackPositionNumber"), along, numbers
    return next((key for key in keys if key is not None and len(set(key)) == len(key)), None)


def _decoder(path: Path, header: Dataset) -> Any:
    syntax = header.file_meta.TransferSyntaxUID
    decoder, element = get_decoder(syntax), header.get_item("PixelData", keep_deferred=True)
    if not decoder.is_available:
        raise InputError(f"{path} is compressed as {syntax.name}, which needs {decoder.missing_dependencies[-1]}")
    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=element.VR or "OW")
    start: int = getattr(element, "value_tell", 0)
    inflated = header.PixelData if syntax.is_deflated else None
    if syntax.is_encapsulated:
        with path.open("rb") as file:
            file.seek(start)
            parse_basic_offsets(file)
            if (held := parse_fragments(file)[0]) < options["number_of_frames"]:
                raise cut_short(path, f"it holds {held} of its {options['number_of_frames']} frames")
    elif inflated is None:
        check_length(path, start + get_expected_length(header))
        if abs(getattr(element, "length", 0) - get_expected_length(header)) > 1:
            raise InputError(f"{path} has other pixels than its count of frames and their size say. Export it again")

    def decode(frame: int) -> np.ndarray:
        with path.open("rb") as file:
            file.seek(start)
            image, _ = decoder.as_array(inflated or file, index=frame, **options)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            image = apply_color_lut(image, header)
        elif header.PhotometricInterpretation == "MONOCHROME1":  # white is the lowest value
            image = ~image if header.PixelRepresentation else 2**header.BitsStored - 1 - image
        return grey(image, path)

    return decode


def measure(scan: Scan, frames: Sequence[tuple[Dataset, int]]) -> None:
    """Set the scan's spacing and pattern from each slice's header and frame."""

    def each(group: str, keyword: str) -> np.ndarray | None:
        values = _each(frames, group, keyword)
        return None if values is None or (values.ndim == 1 and not values.all()) else values  # zero is not known

    def steady(name: str, values: np.ndarray | None) -> Any:
        """In µm, if it is the same for every slice."""
        if values is not None and np.allclose(values, np.median(values, axis=0), rtol=0.05, atol=0):
            return np.median(values, axis=0) * 1000
        if values is not None:
            scan.cautions.append(f"the {name} differs from slice to slice, so it is left unknown")
        return None

    pixel = steady("pixel size", each("PixelMeasuresSequence", "PixelSpacing"))
    directions = each("PlaneOrientationSequence", "ImageOrientationPatient")
    positions = each("PlanePositionSequence", "ImagePositionPatient")
    radial = directions is not None and not np.allclose(directions, directions[0], atol=0.02)
    if radial:
        steps = None
    elif positions is not None and np.ptp(positions, axis=0).any():
        steps = np.linalg.norm(np.diff(positions, axis=0), axis=1).round(9)
    elif (steps := each("PixelMeasuresSequence", "SpacingBetweenSlices")) is None:
        steps = each("PixelMeasuresSequence", "SliceThickness")  # where OCT scanners commonly put the step
    depth, ascan = (None, None) if pixel is None else pixel
    pattern = "radial" if radial else "raster"
    scan.acquisition = spaced(steady("distance between slices", steps), depth, ascan, pattern=pattern)


def _identity(header: Dataset) -> dict[str, str]:
    values = {keyword: header.get(keyword) for keyword in (*KEPT, *REFERENCED)}
    eye = declared(header, 0, "FrameAnatomySequence", "FrameLaterality") or header.get("Laterality")
    values["ImageLaterality"] = values["ImageLaterality"] or eye
    return {
        keyword: "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
        for keyword, value in values.items()
        if value not in (None, "")
    }
