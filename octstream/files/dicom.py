"""Read a DICOM file, of one frame or many."""

import io
import math
import struct
import warnings
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import get_frame, parse_basic_offsets, parse_fragments
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, as_pixel_options, get_decoder
from pydicom.pixels.utils import get_expected_length

from octstream.files.bscans import Read, Scan, check_length, check_volume, choose, cut_short, grey
from octstream.files.dicom_places import declared, describe, places
from octstream.files.packing import inflater
from octstream.model.errors import InputError

# Whose eye this is, which study it belongs to and how it was scanned: a derived image carries these unchanged.
KEPT = (
    "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex", "PatientIdentityRemoved",
    "DeidentificationMethod", "StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "AccessionNumber", "ReferringPhysicianName", "ImageLaterality", "AcquisitionDateTime", "AcquisitionDuration",
    "AcquisitionNumber", "FrameOfReferenceUID", "PositionReferenceIndicator", "BurnedInAnnotation",
    "LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod", "DetectorType",
    "IlluminationWaveLength", "IlluminationPower", "IlluminationBandwidth", "DepthSpatialResolution",
    "MaximumDepthDistortion", "AlongScanSpatialResolution", "MaximumAlongScanDistortion",
    "AcrossScanSpatialResolution", "MaximumAcrossScanDistortion", "AxialLengthOfTheEye", "HorizontalFieldOfView",
    "EmmetropicMagnification", "IntraOcularPressure",
)  # fmt: skip
REFERENCED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID")  # by which it points back to its source
MAX_DEFLATED_BYTES = 2**30  # such a file is unpacked whole
PIXEL_DATA = 0x7FE0, 0x0010
# pydicom needs a plug-in for these, or has one that takes only 8 bits.
CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8_decode"),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), "jpegls_decode"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"),
}

# Scanners bend the standard's rules for values freely, and none of that changes a pixel.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read_header(path: Path) -> tuple[Dataset, int]:
    """All that comes before the pixels, and where that ends. A deflated file is read whole."""
    with _Bounded(io.FileIO(path)) as file:
        read_preamble(file, force=False)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if is_deflated := meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            inflate, size = inflater(file, -zlib.MAX_WBITS), 0
            while piece := inflate(2**20):
                if (size := size + len(piece)) > MAX_DEFLATED_BYTES:
                    raise InputError(f"{path} is deflated, and unpacks to over 1 GiB. Export it in another syntax")
        file.seek(0)
        return dcmread(file, stop_before_pixels=not is_deflated), file.tell()


class _Bounded(io.BufferedReader):
    """Python sets aside as many bytes as a damaged length asks for, before it finds that the file has fewer."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size, Path(self.name).stat().st_size) if size and size > 2**20 else size)


def read(path: Path, series: int | None) -> Scan:
    header, end = read_header(path)
    if "Rows" not in header:
        raise InputError(f"{path} holds no pixels: it is cut short, or a report and not an image")
    count = int(header.get("NumberOfFrames") or 1)
    check_volume(path, (count, header.Rows, header.Columns), np.dtype(np.uint8))
    decode, stacks = _decoder(path, header, end), defaultdict(list)
    for frame in range(count):
        stacks[str(declared(header, frame, "FrameContentSequence", "StackID"))].append(frame)
    if all(len(frames) == 1 for frames in stacks.values()):  # the lines of a radial scan can each be a stack
        stacks = defaultdict(list, {"": [frame for (frame,) in stacks.values()]})
    frames = choose(path, list(stacks.values()), series, lambda frames: f"{len(frames)} slices")
    if (key := places([(header, frame) for frame in frames], range(len(frames)))) is not None:
        frames = [frames[n] for n in np.argsort(key)]

    shape, identity = (len(frames), header.Rows, header.Columns), _identity(header, frames[0])
    scan = Scan(path, shape, decode(frames[0]).dtype, lambda index: decode(frames[index]), identity=identity)
    describe(scan, [(header, frame) for frame in frames])
    return scan


def _decoder(path: Path, header: Dataset, end: int) -> Read:
    syntax = header.file_meta.TransferSyntaxUID
    if header.SamplesPerPixel not in (1, 3):
        raise ValueError(f"it has {header.SamplesPerPixel} samples in a pixel")
    inflated = header.get("PixelData") if syntax.is_deflated else None
    vr, start = ("OW", 0) if inflated else _find_pixels(path, header, end)
    options = as_pixel_options(header, pixel_keyword="PixelData", pixel_vr=vr)
    decoder: Any = None
    if syntax not in CODECS:
        with suppress(NotImplementedError):
            decoder = get_decoder(syntax)
        if decoder is None or not decoder.is_available:
            raise InputError(f"{path} is compressed as {syntax.name}, which is not read. Export it uncompressed")

    def decode(frame: int) -> np.ndarray:
        with _Bounded(io.FileIO(path)) as file:
            file.seek(start)
            if decoder:
                image, _ = decoder.as_array(inflated or file, index=frame, **options)
            else:
                image = _decoded(header, get_frame(file, frame, number_of_frames=options["number_of_frames"]))
        if header.PhotometricInterpretation == "PALETTE COLOR":
            image = apply_color_lut(image, header)
        elif header.PhotometricInterpretation == "MONOCHROME1":  # white is the lowest value
            image = ~image if header.PixelRepresentation else 2**header.BitsStored - 1 - image
        return grey(image, path)

    return decode


def _find_pixels(path: Path, header: Dataset, end: int) -> tuple[str, int]:
    """Their value representation and where they begin, once it is sure that every frame is there."""
    syntax, count = header.file_meta.TransferSyntaxUID, int(header.get("NumberOfFrames") or 1)
    order = "<" if syntax.is_little_endian else ">"
    with path.open("rb") as file:
        file.seek(end)
        if len(head := file.read(8)) < 8 or struct.unpack(f"{order}HH", head[:4]) != PIXEL_DATA:
            raise InputError(f"{path} holds no pixels: it is cut short, or they are floats, which are not read")
        vr, length = (head[4:6].decode(), file.read(4)) if head[4:6] in (b"OB", b"OW", b"UN") else ("OW", head[4:])
        start = file.tell()
        if syntax.is_encapsulated:
            _check_fragments(path, file, count)
            return vr, start
        needed = get_expected_length(header)
        check_length(path, start + needed)
        # Spare bytes are padding. A whole frame of them that is not blank is a slice that would be lost unseen.
        spare = struct.unpack(f"{order}I", length)[0] - needed
        file.seek(start + needed)
        if spare < 0 or (spare >= needed // count and file.read(needed // count).strip(b"\0")):
            raise InputError(f"{path} has other pixels than its count of frames and their size say. Export it again")
    return vr, start


def _check_fragments(path: Path, file: BinaryIO, count: int) -> None:
    start = file.tell()
    check_length(path, start + 8 + int.from_bytes(file.read(8)[4:], "little"))
    file.seek(start)
    parse_basic_offsets(file)
    held, offsets = parse_fragments(file)
    if held < count:
        raise cut_short(path, f"it holds {held} of its {count} frames")
    file.seek(offsets[-1] + 4)
    check_length(path, offsets[-1] + 8 + int.from_bytes(file.read(4), "little"))


def _decoded(header: Dataset, encoded: bytes) -> np.ndarray:
    """Into an array of the declared size, so that a frame which claims another is refused before it is decoded."""
    shape = (header.Rows, header.Columns, 3)[: 2 + (header.SamplesPerPixel > 1)]
    decode = getattr(imagecodecs, CODECS[header.file_meta.TransferSyntaxUID])
    size = math.ceil(header.BitsStored / 8)
    image = decode(encoded, out=np.empty(shape, f"u{size}")).astype(f"u{header.BitsAllocated // 8}", copy=False)
    if header.PixelRepresentation:
        unused = header.BitsAllocated - header.BitsStored
        return (image << unused).view(f"i{image.itemsize}") >> unused
    return image


def _identity(header: Dataset, frame: int) -> dict[str, str]:
    values = {keyword: header.get(keyword) for keyword in (*KEPT, *REFERENCED)}
    methods = [str(code.get("CodeMeaning")) for code in header.get("DeidentificationMethodCodeSequence") or []]
    values["DeidentificationMethod"] = values["DeidentificationMethod"] or "\\".join(methods)
    own = declared(header, frame, "FrameAnatomySequence", "FrameLaterality")
    eyes = own, values["ImageLaterality"], header.get("Laterality")
    values["ImageLaterality"] = next((eye for eye in eyes if eye in ("R", "L")), values["ImageLaterality"])
    return {
        keyword: "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
        for keyword, value in values.items()
        if value not in (None, "")
    }
