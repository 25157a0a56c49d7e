"""Headerless recordings and Zeiss Cirrus cubes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from octstream.files.bscans import Scan, choose, described, identified
from octstream.files.packing import back_to_back, packed
from octstream.model.errors import InputError

CIRRUS, CIRRUS_DEPTH = re.compile(r"cube[ _](\d+)x(\d+).*cube_(z|raw)", re.IGNORECASE), 1024


def read_raw(path: Path, shape: Sequence[int] | None, dtype: str | None, offset: int) -> Scan:
    if not shape or not dtype:
        raise InputError(
            f"{path} has no header, so give its layout: --shape [SLICES,]ROWS,COLUMNS and --dtype (such as uint16), "
            "and --axes ascan,depth if each row is an A-scan"
        )
    if len(shape) not in (2, 3) or min(shape) < 1 or offset < 0:
        raise InputError(
            f"--shape is [SLICES,]ROWS,COLUMNS above zero and --offset is 0 or more, not {shape}, {offset}"
        )
    try:
        pixel = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"--dtype is a NumPy type such as uint8, uint16, '>u2' or float32, not {dtype!r}") from error
    rows, columns = shape[-2:]
    size, frame_bytes = path.stat().st_size - offset, max(rows * columns * pixel.itemsize, 1)
    count = shape[0] if len(shape) == 3 else max(size // frame_bytes, 1)
    if size != count * frame_bytes:
        raise InputError(
            f"{path} has {max(size, 0):,} bytes of pixels, and {described((count, rows, columns), pixel)} takes "
            f"{count * frame_bytes:,}: it is cut short, or --shape, --dtype or --offset is wrong"
        )
    offsets = back_to_back(offset, count, (rows, columns), pixel)
    return Scan(path, (count, rows, columns), pixel, packed(path, offsets, (rows, columns), pixel))


def read_cirrus(path: Path, series: int | None) -> Scan:
    """A cube is headerless bytes, each B-scan turned by 180°. Only the name gives the A-scans and slices."""
    named = CIRRUS.search(path.name)
    if not named:
        raise InputError(
            f"{path} has no header, and is not named as Cirrus names a cube ('…Macular Cube 512x128…cube_z.img'). "
            "Give --shape and --dtype to read it as it lies"
        )
    cube = read_raw(path, (int(named[2]), CIRRUS_DEPTH, int(named[1])), "uint8", 0)
    eye = re.search(r"_(O[DS])_", path.name)
    scan = replace(cube, read=lambda index: cube.read(index)[::-1, ::-1])
    scan.identity = identified(eye=eye[1] if eye else "")
    return choose(path, [scan], series, str)
