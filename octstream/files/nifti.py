"""NIfTI, in and out. The file's x is the A-scan, y the depth and z the slice."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from octstream.files.arrays import from_array
from octstream.files.bscans import Scan, voxel_steps
from octstream.files.header import VolumeHeader
from octstream.files.packing import Packed
from octstream.files.units import MICRONS
from octstream.model.errors import InputError

MAX_SIDE = 2**15 - 1  # in NIfTI-1, which every tool reads
PIXELS_AT = 352  # after the header, and the four bytes that say it has no extensions


def read(path: Path, series: int | None) -> Scan:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if zipped else path.open("rb") as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
    kinds: Any = nibabel.Nifti1Header, nibabel.Nifti2Header
    if not (kind := next((kind for kind in kinds if kind.may_contain_header(block)), None)):
        raise ValueError("it has no NIfTI header")
    header = kind(block[: kind.sizeof_hdr], check=False)
    shape, dtype = header.get_data_shape()[::-1], header.get_data_dtype()
    steps, cautions = voxel_steps(header.get_zooms()[::-1], MICRONS.get(header.get_xyzt_units()[0]))
    colour = len(shape) if dtype.names else None
    if dtype.names:
        shape, dtype = (*shape, len(dtype.names)), np.dtype(np.uint8)
    array = Packed(path, shape, dtype, codec="gzip" * zipped, skip=header.get_data_offset() or kind.single_vox_offset)
    scan = from_array(path, array, series, backward=True, steps_um=steps, colour=colour)
    scan.close, scan.cautions = array.close, cautions
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0) and colour is None and dtype.kind in "uif":
        stored = scan.read
        scan.dtype, scan.read = (
            np.dtype(np.float32),
            lambda n: (stored(n) * float(slope) + intercept).astype(np.float32),
        )
    return scan


def write(path: Path, bscans: Iterable[np.ndarray], layout: VolumeHeader) -> None:
    if max(layout.shape) > MAX_SIDE:
        raise InputError(f"a NIfTI file holds {MAX_SIDE:,} slices at most, and this volume has {layout.shape[0]:,}")
    dtype = np.dtype({"f2": "f4"}.get(layout.dtype.str[1:], layout.dtype.str[1:]))
    header = nibabel.Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape(layout.shape[::-1])
    between, depth, ascan = (step / 1000 if step else 1 for step in layout.spacing_um)  # the format has no "unknown"
    # ITK's tools then show the array unturned, as they do a volume of their own that has no orientation.
    affine = np.diag([-ascan, -depth, between, 1])
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header.set_data_offset(PIXELS_AT)
    header["descrip"] = layout.derivation.encode("ascii", "replace")[:79]
    if layout.labels:
        header.set_intent("label")
    with path.open("wb") as plain:
        zipped = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 1, plain, mtime=0) if zipped else plain as file:
            file.write(header.binaryblock.ljust(PIXELS_AT, b"\0"))
            for bscan in bscans:
                file.write(np.ascontiguousarray(bscan, dtype).data)
