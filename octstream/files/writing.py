"""Write a volume, a B-scan at a time, as OME-TIFF, NumPy, NIfTI or DICOM."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from octstream import __version__
from octstream.files.header import VolumeHeader
from octstream.model.errors import InputError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
VOLUME_SUFFIXES = (".tif", ".tiff", ".npy", ".dcm", *NIFTI_SUFFIXES)


def suffix_among(path: Path, suffixes: Sequence[str]) -> str:
    for suffix in suffixes:
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"{path} must end in {', '.join(suffixes[:-1])}{' or ' * (len(suffixes) > 1)}{suffixes[-1]}")


def write_volume(path: Path, bscans: Iterable[np.ndarray], layout: VolumeHeader) -> None:
    """The format follows from the name. Write to the place that `outputs.whole` gives."""
    suffix = suffix_among(path, VOLUME_SUFFIXES)
    if suffix == ".dcm":
        from octstream.files.derived import write_dicom

        write_dicom(path, bscans, layout)
    elif suffix in NIFTI_SUFFIXES:
        from octstream.files import nifti

        nifti.write(path, bscans, layout)
    elif suffix == ".npy":
        _write_npy(path, bscans, layout)
    else:
        _write_tiff(path, bscans, layout)


def _write_npy(path: Path, bscans: Iterable[np.ndarray], layout: VolumeHeader) -> None:
    with path.open("wb") as file:
        header = {"descr": layout.dtype.str, "fortran_order": False, "shape": tuple(map(int, layout.shape))}
        np.lib.format.write_array_header_1_0(file, header)
        for bscan in bscans:
            file.write(np.ascontiguousarray(bscan, layout.dtype).data)


def _write_tiff(path: Path, bscans: Iterable[np.ndarray], layout: VolumeHeader) -> None:
    import tifffile

    # OME has no half floats and no 64-bit integers.
    dtype = np.dtype({"f2": "f4", "i8": "f8", "u8": "f8"}.get(layout.dtype.str[1:], layout.dtype.str[1:]))
    sizes = {f"PhysicalSize{axis}": step for axis, step in zip("ZYX", layout.spacing_um, strict=True) if step}
    _, depth, ascan = layout.spacing_um
    tifffile.imwrite(
        path,
        (np.ascontiguousarray(bscan, dtype) for bscan in bscans),
        shape=layout.shape,
        dtype=dtype,
        photometric="minisblack",
        ome=True,
        bigtiff=math.prod(layout.shape) * dtype.itemsize + 512 * layout.shape[0] > 2**32 - 2**25,
        metadata={"axes": "ZYX", "Description": layout.derivation, **sizes} | {f"{size}Unit": "µm" for size in sizes},
        software=f"octstream {__version__}",
        # ImageJ's own reader skips the OME description, and takes the pixel size from these tags.
        resolution=(1e4 / ascan, 1e4 / depth) if depth and ascan else None,
        resolutionunit="centimeter" if depth and ascan else None,
    )
