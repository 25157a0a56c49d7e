"""Heidelberg .e2e files: a chain of directories, whose entries are the records of patients, series and B-scans."""

import struct
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from octstream.files.bscans import Scan, check_length, check_volume, choose, cut_short, identified, spaced, text
from octstream.files.geometry import Course, of_lines
from octstream.files.heidelberg import FLOAT, windows_time
from octstream.files.packing import packed
from octstream.model.errors import InputError

PREFIX, PREFIX_BYTES = b"E2EMultipleVolumeFile", 64  # where a file has it, positions count from its end
VERSION_BYTES, RECORD_HEADER_BYTES = 36, 60
DIRECTORY = struct.Struct("<36xIII4x")  # its count of entries; the last directory, in the first; the one before
ENTRY = np.dtype([
    ("own", "<u4"), ("start", "<u4"), ("size", "<u4"), ("spare", "<u4"),
    ("patient", "<i4"), ("study", "<i4"), ("series", "<i4"), ("slice", "<i4"),
    ("is_bscan", "<u2"), ("spare2", "<u2"), ("kind", "<u4"), ("spare3", "<u4"),
])  # fmt: skip
PATIENT, EYE, SERIES_EYE, BSCAN_HEADER, IMAGE = 9, 11, 3, 10004, 2**30
IMAGE_HEADER = struct.Struct("<12xII")  # depth and width
BSCAN = np.dtype({
    "names": ["ends", "depth_mm", "count", "shape", "time"], "formats": ["4<f4", "<f4", "<u4", "<u4", "<u8"],
    "offsets": [12, 36, 64, 72, 88],
})  # fmt: skip
CIRCLE = 2  # a B-scan's shape, and else it is a line
GRAIN_DEGREES = 0.02  # the finest pixel of a fundus picture


@cache
def intensities() -> np.ndarray:
    """What each code stands for: a float of 6 bits of exponent and 10 of mantissa. The ends of its range are empty."""
    codes = np.arange(2**16)
    values = np.ldexp(1024.0 + (codes & 1023), (codes >> 10) - 73).astype(FLOAT)
    values[:1024] = values[-1] = 0
    return values


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        base = PREFIX_BYTES if file.read(len(PREFIX)) == PREFIX else 0
        entries, volumes = _entries(path, file, base), defaultdict[tuple, dict](dict)
        for entry in entries[(entries["kind"] == IMAGE) & (entries["is_bscan"] == 1)]:
            volumes[entry["patient"], entry["study"], entry["series"]].setdefault(entry["slice"], entry)
        key, images = choose(path, sorted(volumes.items()), series, lambda volume: f"{len(volume[1])} slices")

        def content(entry: np.void, size: int) -> bytes:
            file.seek(base + int(entry["start"]) + RECORD_HEADER_BYTES)
            return file.read(min(size, int(entry["size"]))).ljust(size, b"\0")

        def records(kind: int, depth: int = 3) -> np.ndarray:
            """Those of a kind that belong to this patient (depth 1), or to this series."""
            same = [entries[name] == value for name, value in zip(("patient", "study", "series"), key, strict=True)]
            return entries[np.all([entries["kind"] == kind, *same[:depth]], axis=0)]

        places = sorted(images)
        depth, width = IMAGE_HEADER.unpack(content(images[places[0]], IMAGE_HEADER.size))
        shape = len(places), depth, width
        check_volume(path, shape, FLOAT)
        for place in places:
            if IMAGE_HEADER.unpack(content(images[place], IMAGE_HEADER.size)) != shape[1:]:
                raise InputError(f"{path}: the B-scans of this series differ in size. Export them apart")
        described = {entry["slice"]: entry for entry in records(BSCAN_HEADER)[::-1]}
        if not described.keys() & images.keys():
            raise InputError(f"{path} does not describe its B-scans. Export it again")
        blocks = (content(described[n], BSCAN.itemsize) if n in described else bytes(BSCAN.itemsize) for n in places)
        headers = np.frombuffer(b"".join(blocks), BSCAN)
        patient = next((content(entry, 127) for entry in records(PATIENT, 1)), b"")
        eyes = [text(content(e, 15)[at:][:1]) for kind, at in ((EYE, 14), (SERIES_EYE, 4)) for e in records(kind)[:1]]

    first = headers[next(n for n, place in enumerate(places) if place in described)]
    if len(places) < first["count"]:
        raise cut_short(path, f"it holds {len(places)} of its {first['count']} B-scans")
    starts = [base + int(images[place]["start"]) + RECORD_HEADER_BYTES + IMAGE_HEADER.size for place in places]
    codes = packed(path, starts, shape[1:], np.dtype("<u2"))
    eye = next((eye for eye in eyes if eye in ("R", "L")), "")
    names = text(patient[102:]), text(patient[31:82]), text(patient[:31])
    # Places across the retina are given only in degrees, so depth is the one known spacing.
    acquisition = spaced(None, 1000 * float(first["depth_mm"]), None, scale="linear")
    identity = identified(*names, eye, windows_time(int(first["time"])))
    scan = Scan(path, shape, FLOAT, lambda index: intensities().take(codes(index)), acquisition, identity)
    circles = headers["shape"] == CIRCLE
    course = (
        Course("circle" if circles.all() else "radial") if circles.any() else of_lines(headers["ends"], GRAIN_DEGREES)
    )
    course.apply(scan, None)
    return scan


def _entries(path: Path, file: BinaryIO, base: int) -> np.ndarray:
    """Those in use, the newest first."""
    file.seek(base + VERSION_BYTES)
    blocks, left, place = [], path.stat().st_size, DIRECTORY.unpack(file.read(DIRECTORY.size))[1]
    while place:
        check_length(path, base + place + DIRECTORY.size)
        file.seek(base + place)
        count, _, before = DIRECTORY.unpack(file.read(DIRECTORY.size))
        check_length(path, file.tell() + count * ENTRY.itemsize)
        if (left := left - DIRECTORY.size - count * ENTRY.itemsize) < 0 or before == place:
            raise ValueError("its directories lead round in a circle")
        blocks.append(np.frombuffer(file.read(count * ENTRY.itemsize), ENTRY)[::-1])
        place = before
    entries = np.concatenate([np.empty(0, ENTRY), *blocks])
    entries = entries[entries["start"] > entries["own"]]
    ends = entries["start"].astype(np.int64) + entries["size"] + RECORD_HEADER_BYTES
    check_length(path, base + int(ends.max(initial=0)))
    return entries
