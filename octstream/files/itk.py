"""NRRD and MetaImage: a header of text, and pixels after it or in a file beside it. x is the A-scan and y the depth."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from octstream.files.arrays import from_array
from octstream.files.bscans import Scan, beside, voxel_steps
from octstream.files.packing import Packed
from octstream.files.units import MICRONS
from octstream.model.errors import InputError

MAX_LINES, MAX_LINE_BYTES = 10_000, 2**16
NRRD_CODECS = {"raw": "", "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
# By C's name for each, without "signed", "unsigned" or "int".
C_TYPES = {"char": "1", "short": "2", "": "4", "longlong": "8", "8": "1", "16": "2", "32": "4", "64": "8"}
META_TYPES = {
    "CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4", "ULONG": "u4",
    "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8",
}  # fmt: skip


def parts(path: Path) -> list[Path]:
    """The file that holds a detached header's pixels."""
    return [(_nrrd_header if path.suffix.lower() == ".nhdr" else _meta_header)(path)[1]]


def read_nrrd(path: Path, series: int | None) -> Scan:
    header, pixels, start = _nrrd_header(path)
    if (codec := NRRD_CODECS.get(header["encoding"].lower())) is None or header.get(
        "lineskip", header.get("line skip")
    ):
        raise InputError(f"{path} keeps its pixels as text, or after lines of it. Save it as raw or gzip")
    name = header["type"].lower()
    if (code := {"float": "f4", "double": "f8"}.get(name)) is None:
        size = name.replace("unsigned", "").replace("signed", "").replace("int", "").replace(" ", "")
        code = ("u" if name.startswith("u") else "i") + C_TYPES[size.removeprefix("u").removesuffix("_t")]
    dtype, shape = np.dtype((">" if header.get("endian") == "big" else "<") + code), header["sizes"][::-1].tolist()
    steps = header.get("spacings", np.full(len(shape), np.nan))
    if "space directions" in header:
        steps = [math.nan if row is None else np.linalg.norm(row) for row in header["space directions"]]
    units = {unit for unit in header.get("space units") or header.get("units") or [] if unit in MICRONS}
    kinds = header.get("kinds", [])[::-1]
    colour = next((axis for axis, kind in enumerate(kinds) if "color" in kind.lower() or kind == "vector"), None)
    array = _packed(pixels, shape, dtype, start, codec, header.get("byteskip", header.get("byte skip", 0)))
    return _scan(
        path, pixels, array, series, list(steps)[::-1], MICRONS[units.pop()] if len(units) == 1 else None, colour
    )


def read_meta(path: Path, series: int | None) -> Scan:
    header, pixels, start = _meta_header(path)

    def says(*keys: str) -> bool:
        return any(header.get(key, "").lower() in ("true", "1") for key in keys)

    if header.get("binarydata", "").lower() == "false":
        raise InputError(f"{path} keeps its pixels as text. Save it as binary")
    order = ">" if says("binarydatabyteordermsb", "elementbyteordermsb") else "<"
    dtype = np.dtype(order + META_TYPES[header["elementtype"].upper().removeprefix("MET_").removesuffix("_ARRAY")])
    shape = [int(side) for side in header["dimsize"].split()][::-1]
    steps = [float(step) for step in header.get("elementspacing", header.get("elementsize", "")).split()][::-1]
    colour, skip = None, int(header.get("headersize", 0))
    if (channels := int(header.get("elementnumberofchannels", 1))) > 1:
        colour, shape = len(shape), [*shape, channels]
    if says("compresseddata"):
        array = Packed(pixels, shape, dtype, start + max(skip, 0), "zlib")
    else:
        array = _packed(pixels, shape, dtype, start, "", skip)
    return _scan(path, pixels, array, series, steps or [1] * len(shape), None, colour)


def _packed(path: Path, shape: list[int], dtype: np.dtype, start: int, codec: str, skip: int) -> Packed:
    if skip == -1 and not codec:  # the pixels are the end of the file
        skip = max(path.stat().st_size - start - math.prod(shape) * dtype.itemsize, 0)
    return Packed(path, shape, dtype, start, codec, skip)


def _scan(
    path: Path, pixels: Path, array: Packed, series: int | None, steps: Any, unit_um: float | None, colour: int | None
) -> Scan:
    steps_um, cautions = voxel_steps(steps, unit_um)
    colour = colour if colour is not None and array.shape[colour] <= 4 else None
    scan = from_array(path, array, series, backward=True, steps_um=[*steps_um, 0], colour=colour)
    scan.close, scan.cautions, scan.parts = array.close, cautions, [pixels]
    return scan


def _lines(file: Any) -> Any:
    return islice(iter(lambda: file.readline(MAX_LINE_BYTES), b""), MAX_LINES)


def _nrrd_header(path: Path) -> tuple[Any, Path, int]:
    """The header, the file that holds the pixels, and where they begin in it."""
    import nrrd

    with path.open("rb") as file:
        header: Any = nrrd.read_header(_lines(file))
        name = header.get("datafile", header.get("data file"))
        return (header, _pixel_file(path, name), 0) if name else (header, path, file.tell())


def _meta_header(path: Path) -> tuple[dict[str, str], Path, int]:
    header = {}
    with path.open("rb") as file:
        for line in _lines(file):
            key, _, value = line.decode("utf-8-sig", "surrogateescape").partition("=")
            header[key.strip().lower()] = value.strip()
            if name := header.get("elementdatafile"):  # always the last line
                return (header, path, file.tell()) if name.upper() == "LOCAL" else (header, _pixel_file(path, name), 0)
    raise ValueError("its header has no ElementDataFile")


def _pixel_file(path: Path, name: str) -> Path:
    if name.split()[0].upper() == "LIST" or ("%" in name and len(name.split()) > 3):
        raise InputError(f"{path} spreads its pixels over a list of files. Save it as one volume")
    return beside(path, name)
