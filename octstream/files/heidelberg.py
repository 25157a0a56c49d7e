"""Heidelberg Spectralis .vol exports: a header, the fundus picture, and B-scans that each have a header too."""

import struct
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from octstream.files.bscans import Scan, check_volume, choose, identified, spaced, text
from octstream.files.geometry import Course, of_lines
from octstream.files.packing import packed

FLOAT = np.dtype("<f4")
HEADER_BYTES = 2048
HEADER = np.dtype([
    ("version", "S12"), ("width", "<u4"), ("count", "<u4"), ("depth", "<u4"),
    ("ascan_mm", "<f8"), ("slice_mm", "<f8"), ("depth_mm", "<f8"),
    ("fundus_width", "<u4"), ("fundus_height", "<u4"), ("fundus_x_mm", "<f8"), ("fundus_y_mm", "<f8"),
    ("field_and_focus", "V12"), ("eye", "S4"), ("time", "<u8"), ("pattern", "<i4"), ("lead_bytes", "<u4"),
    ("own_ids", "V36"), ("patient", "S21"),
])  # fmt: skip
ENDS = struct.Struct("<16x4d")  # of a B-scan's header: x and y of its start and end on the fundus picture, in mm
PATTERNS = {2: "circle", 5: "radial"}
GRAIN_MM = 0.006  # the finest pixel of a fundus picture


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        header = dict(zip(HEADER.names or (), np.frombuffer(file.read(HEADER.itemsize), HEADER)[0].item(), strict=True))
        count, depth, width = shape = header["count"], header["depth"], header["width"]
        check_volume(path, shape, FLOAT)
        start, lead = HEADER_BYTES + header["fundus_width"] * header["fundus_height"], header["lead_bytes"]
        step = lead + depth * width * FLOAT.itemsize
        stored = packed(path, range(start + lead, start + lead + count * step, step), (depth, width), FLOAT)
        ends = []
        for index in range(count):
            file.seek(start + index * step)
            ends.append(ENDS.unpack(file.read(ENDS.size)))

    def read_bscan(index: int) -> np.ndarray:
        bscan = stored(index)
        bscan[bscan > 1e30] = 0  # what eye tracking left empty holds the largest float
        return bscan

    steps = [1000 * header[f"{axis}_mm"] for axis in ("slice", "depth", "ascan")]
    identity = identified(text(header["patient"]), eye=text(header["eye"]), time=windows_time(header["time"]))
    scan = Scan(path, shape, FLOAT, read_bscan, spaced(*steps, scale="linear"), identity)
    pattern = PATTERNS.get(header["pattern"])
    course = Course(pattern) if pattern else of_lines(np.array(ends), GRAIN_MM)
    course.apply(scan, scan.acquisition.output_spacing_um[0] or (course.step and 1000 * course.step))
    return choose(path, [scan], series, str)


def windows_time(ticks: int) -> str:
    """As DICOM writes a time, from tenths of a microsecond since 1601."""
    with suppress(OverflowError):
        return f"{datetime(1601, 1, 1) + timedelta(seconds=ticks // 10**7):%Y%m%d%H%M%S}" if ticks else ""
    return ""
