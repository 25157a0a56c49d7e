"""Bioptigen (Leica Envisu) .OCT files."""

from pathlib import Path

import numpy as np
from construct import ConstructError

from octstream.files.bscans import Scan, choose, packed, spaced
from octstream.files.layouts import layouts
from octstream.model.errors import InputError

BOCT = layouts("boct")
RADIAL = 3  # scan type


def read(path: Path, series: int | None) -> Scan:
    try:
        BOCT.bioptigen_oct_header_struct.parse_file(path)
    except ConstructError as error:
        raise InputError(
            f"{path} has no whole Bioptigen header. Other makers' .oct files are not read: export DICOM or TIFF"
        ) from error
    parsed = BOCT.bioptigen_file_structure.parse_file(path)
    header, first = parsed.header, parsed.data[0].image
    pixel, (width, depth) = np.dtype("<u2"), (first.columns, first.rows)
    ascans = packed(path, [frame.image.offset for frame in parsed.data], (width, depth), pixel)
    # The header's lengths have no published meaning, so no spacing is taken from them.
    acquisition = spaced(0, 0, 0, pattern="radial" if header.scantype.value == RADIAL else "raster")
    scan = Scan(path, (len(parsed.data), depth, width), pixel, lambda index: ascans(index).T, acquisition)
    if header.frames.value > 1:
        scan.cautions.append(
            f"it has {header.frames.value} frames for each of {header.scans.value} scans, all read in the file's "
            f"order. If they are repeats, give --repeats {header.frames.value}"
        )
    return choose(path, [scan], series, str)
