"""Topcon .fda and .fds files: a list of named chunks, with B-scans as JPEG 2000 or as 16-bit pixels."""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from construct import ConstructError
from PIL import Image

from octstream.files.bscans import Read, Scan, back_to_back, choose, cut_short, packed, spaced
from octstream.files.layouts import layouts
from octstream.model.errors import InputError

FDA = layouts("fda")  # .fds files lay out the chunks that are read here in the same way
CUBE, RADIAL = 2, 3  # scan modes


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        if FDA.header.parse_stream(file).file_code != "FOCT":
            raise InputError(f"{path} is not a Topcon file: it does not begin with FOCT")
        chunks = _chunks(path, file)

        def parse(**layout_of: Any) -> Any:
            """The first of these chunks that the file has."""
            for name, layout in layout_of.items():
                if name in chunks:
                    file.seek(chunks[name])
                    return layout.parse_stream(file)
            return None

        if header := parse(IMG_JPEG=FDA.oct_header):
            frame = _compressed(path, file, header.number_slices)
        elif header := parse(IMG_SCAN_03=FDA.oct_header_2, IMG_MOT_COMP_03=FDA.oct_header_2):
            shape, pixel = (header.height, header.width), np.dtype("<u2")
            frame = packed(path, back_to_back(file.tell(), header.number_slices, shape, pixel), shape, pixel)
        else:
            raise InputError(f"{path} holds no B-scans in a known chunk. Export it as DICOM")
        field = parse(PARAM_SCAN_04=FDA.param_scan_04_header, PARAM_SCAN_02=FDA.param_scan_02_header)
        capture = parse(CAPTURE_INFO_02=FDA.capture_info_02_header, CAPTURE_INFO=FDA.capture_info_header)
        try:
            patient, cautions = parse(PATIENT_INFO_02=FDA.patient_info_02_header), []
        except (ConstructError, UnicodeError):
            patient, cautions = None, ["the patient's name and ID cannot be read, and are not kept"]

    steps = [0, 0, 0]
    if field:
        between = 1000 * field.y_dimension_mm / header.number_slices if header.scan_mode == CUBE else 0
        steps = [between, field.z_resolution_um, 1000 * field.x_dimension_mm / header.width]
    acquisition = spaced(*steps, pattern="radial" if header.scan_mode == RADIAL else "raster")
    scan = Scan(path, (header.number_slices, header.height, header.width), frame(0).dtype, frame, acquisition)
    scan.cautions = cautions
    if patient:
        scan.identity |= {"PatientID": patient.patient_id, "PatientName": f"{patient.last_name}^{patient.first_name}"}
    if capture:
        scan.identity["ImageLaterality"] = {0: "R", 1: "L"}.get(capture.eye, "")
        scan.identity["AcquisitionDateTime"] = "".join(f"{part:02}" for part in capture.cap_date)
    return choose(path, [scan], series, str)


def _chunks(path: Path, file: BinaryIO) -> dict[str, int]:
    """Where the content of each chunk begins. A name of no letters ends the list."""
    chunks: dict[str, int] = {}
    while (letters := file.read(1)) != b"\0":
        if not letters:
            raise cut_short(path, "its list of chunks has no end")
        name, size = file.read(letters[0]).decode("latin-1"), int.from_bytes(file.read(4), "little")
        chunks.setdefault(name.removeprefix("@"), file.tell())
        file.seek(size, os.SEEK_CUR)
    return chunks


def _compressed(path: Path, file: BinaryIO, count: int) -> Read:
    spans: list[tuple[int, int]] = []
    for _ in range(count):
        if not (size := int.from_bytes(file.read(4), "little")):
            raise cut_short(path, f"it holds {len(spans)} of its {count} B-scans")
        spans.append((file.tell(), size))
        file.seek(size, os.SEEK_CUR)

    def frame(index: int) -> np.ndarray:
        start, size = spans[index]
        encoded = io.BytesIO(np.fromfile(path, np.uint8, size, offset=start).data)
        return np.array(Image.open(encoded, formats=("JPEG2000", "JPEG")))

    return frame
