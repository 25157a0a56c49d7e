"""Topcon .fda and .fds files: a list of named chunks, with B-scans as JPEG 2000 or as 16-bit pixels."""

import io
import math
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from octstream.files.bscans import Read, Scan, check_volume, choose, cut_short, identified, spaced, text
from octstream.files.geometry import Course
from octstream.files.packing import back_to_back, packed
from octstream.model.errors import InputError

HEADER_BYTES, MAX_CHUNKS = 15, 10_000
# The fields that are read of each chunk, the newest of its versions first.
COMPRESSED = {"IMG_JPEG": "<B8xIII4x"}  # scan mode, width, depth, count
PLAIN = dict.fromkeys(("IMG_SCAN_03", "IMG_MOT_COMP_03"), "<BII4xI5x")
FIELD = {"PARAM_SCAN_04": "<12x3d", "PARAM_SCAN_02": "<21x3d"}  # mm along and across the slices, µm in depth
CAPTURE = {"CAPTURE_INFO_02": "<B105x6H", "CAPTURE_INFO": "<B6H"}  # eye, and year to second
PATIENT = {"PATIENT_INFO_02": "<32s32s32s"}  # ID, name, surname
CIRCLE, CUBE = 1, 2
COURSES = {
    CIRCLE: Course("circle"),
    CUBE: Course(directions="down,right"),
    **dict.fromkeys((3, 4, 11), Course("radial")),  # a star, a cross, and a cross of five lines each way
}


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        if not file.read(HEADER_BYTES).startswith(b"FOCT"):
            raise InputError(f"{path} is not a Topcon file: it does not begin with FOCT")
        chunks = _chunks(path, file)

        def fields(layouts: dict[str, str]) -> Any:
            """Of the first of these chunks that the file has."""
            for name, layout in layouts.items():
                if name in chunks:
                    file.seek(chunks[name])
                    return struct.unpack(layout, file.read(struct.calcsize(layout)))
            return None

        field, capture, patient = map(fields, (FIELD, CAPTURE, PATIENT))
        if not (header := fields(COMPRESSED | PLAIN)):
            raise InputError(f"{path} holds no B-scans in a known chunk. Export it as DICOM")
        (mode, width, depth, count), pixel = header, np.dtype("<u2")
        check_volume(path, (count, depth, width), pixel)
        if chunks.keys() & COMPRESSED:
            frame = _compressed(path, file, count, (width, depth))
        else:
            frame = packed(path, back_to_back(file.tell(), count, (depth, width), pixel), (depth, width), pixel)

    along_mm, across_mm, depth_um = field or (0, 0, 0)
    length_um = 1000 * along_mm * (math.pi if mode == CIRCLE else 1)  # a circle's size is its diameter
    acquisition = spaced(1000 * across_mm / count * (mode == CUBE), depth_um, length_um / width)
    scan = Scan(path, (count, depth, width), frame(0).dtype, frame, acquisition)
    COURSES.get(mode, Course()).apply(scan, acquisition.output_spacing_um[0])
    number, name, surname = map(text, patient or (b"",) * 3)
    eye, *time = capture or [None]
    when = "".join(f"{part:02}" for part in time) if any(time) else ""
    scan.identity = identified(number, surname, name, {0: "R", 1: "L"}.get(eye, ""), when)
    if not patient and "PATIENT_INFO_03" in chunks:
        scan.cautions.append("the patient's name and ID are encrypted in this file, and are not kept")
    return choose(path, [scan], series, str)


def _chunks(path: Path, file: BinaryIO) -> dict[str, int]:
    """Where the content of each chunk begins. A name of no letters ends the list."""
    chunks: dict[str, int] = {}
    for _ in range(MAX_CHUNKS):
        if (letters := file.read(1)) == b"\0":
            return chunks
        if not letters:
            break
        name, size = file.read(letters[0]).decode("latin-1"), int.from_bytes(file.read(4), "little")
        chunks.setdefault(name.removeprefix("@"), file.tell())
        file.seek(size, os.SEEK_CUR)
    raise cut_short(path, "its list of chunks has no end")


def _compressed(path: Path, file: BinaryIO, count: int, size: tuple[int, int]) -> Read:
    spans: list[tuple[int, int]] = []
    end = path.stat().st_size
    for _ in range(count):
        if not 0 < (length := int.from_bytes(file.read(4), "little")) <= end - file.tell():
            raise cut_short(path, f"it holds {len(spans)} of its {count} B-scans")
        spans.append((file.tell(), length))
        file.seek(length, os.SEEK_CUR)

    def frame(index: int) -> np.ndarray:
        start, length = spans[index]
        encoded = io.BytesIO(np.fromfile(path, np.uint8, length, offset=start).data)
        with Image.open(encoded, formats=("JPEG2000", "JPEG")) as picture:
            if picture.size != size or len(picture.getbands()) > 1:
                raise ValueError(f"B-scan {index} is not of the size that its header says")
            return np.array(picture)

    return frame
