"""Bioptigen (Leica Envisu) .OCT files: fields of a name, a length and a value, for the header and then each frame."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from octstream.files.bscans import Scan, check_volume, choose, cut_short
from octstream.files.packing import packed
from octstream.model.errors import InputError
from octstream.model.scan import MIN_SIDE, Acquisition

MAGIC_BYTES, MAX_NAME, MAX_FIELDS = 6, 64, 100
NUMBERS = ("FRAMECOUNT", "LINELENGTH", "SCANTYPE", "SCANS", "FRAMES", "FRAMELINES")
RADIAL = 3  # scan type
PIXEL = np.dtype("<u2")


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        file.seek(MAGIC_BYTES)
        try:
            header = dict(_fields(file))
        except (EOFError, ValueError):
            header = {}
        if not {"FRAMECOUNT", "LINELENGTH"} <= header.keys():
            raise InputError(
                f"{path} has no whole Bioptigen header. Other makers' .oct files are not read: export DICOM or TIFF"
            )
        count, depth, frames = header["FRAMECOUNT"], header["LINELENGTH"], list[dict[str, int]]()
        check_volume(path, (count, depth, MIN_SIDE), PIXEL)
        try:
            frames += (dict(_fields(file)) for _ in range(count))
        except EOFError:
            raise cut_short(path, f"it holds {len(frames)} of its {count} B-scans") from None
    if len(widths := {frame["FRAMELINES"] for frame in frames}) > 1:
        raise InputError(f"{path}: its B-scans differ in size. Export them apart")
    width = widths.pop()
    ascans = packed(path, [frame["FRAMESAMPLES"] for frame in frames], (width, depth), PIXEL)
    # The header's lengths have no published meaning, so no spacing is taken from them.
    acquisition = Acquisition(pattern="radial" if header.get("SCANTYPE") == RADIAL else "raster")
    scan = Scan(path, (count, depth, width), PIXEL, lambda index: ascans(index).T, acquisition)
    if (repeats := header.get("FRAMES", 1)) > 1:
        scan.cautions.append(
            f"it has {repeats} frames for each of {count // repeats} scans, all read in the file's order. "
            f"If they are repeats, give --repeats {repeats}"
        )
    return choose(path, [scan], series, str)


def _fields(file: BinaryIO) -> Iterator[tuple[str, int]]:
    """One section's numbers, and where its other values lie. Its first field only names it; no name ends it."""

    def number(size: int = 4) -> int:
        if len(content := file.read(size)) < size:
            raise EOFError
        return int.from_bytes(content, "little")

    for place in range(MAX_FIELDS):
        if not (letters := number()):
            return
        if letters > MAX_NAME:
            break
        name, size = file.read(letters).decode("latin-1").upper(), number()
        if name in NUMBERS and size <= 8:
            yield name, number(size)
        elif place:
            yield name, file.tell()
            file.seek(size, os.SEEK_CUR)
    raise ValueError("a list of its fields has no end")
