"""Open a scan in any format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from octstream.files import arrays, folders
from octstream.files.bscans import Scan, choose, decoding, is_store
from octstream.model.errors import InputError
from octstream.model.scan import MAX_SLICES, check_choice, check_frame

# Each reader takes a path and a series. Its module is imported when needed, since some take long or are extras.
_READERS = {
    ".tif": "tiff.read", ".tiff": "tiff.read", ".btf": "tiff.read", ".tf8": "tiff.read",
    ".png": "pictures.read", ".bmp": "pictures.read", ".jpg": "pictures.read", ".jpeg": "pictures.read",
    ".npy": "arrays.read_npy", ".zarr": "zarrs.read", ".dcm": "dicom.read", ".dicom": "dicom.read",
    ".vol": "heidelberg.read_vol", ".e2e": "heidelberg.read_e2e", ".fda": "topcon.read", ".fds": "topcon.read",
    ".img": "arrays.read_cirrus", ".oct": "bioptigen.read",
}  # fmt: skip
SUFFIXES = (*_READERS, ".raw")

ScanSource = str | os.PathLike[str] | Sequence[Path]


def format_of(path: Path) -> str | None:
    """The member of SUFFIXES that a file or Zarr folder is read as, if any."""
    if path.is_dir():
        return ".zarr" if is_store(path) else None
    if path.suffix.lower() in SUFFIXES:
        return path.suffix.lower()
    with path.open("rb") as file:  # DICOM files are often named by a bare number or UID
        return ".dcm" if file.read(132)[128:] == b"DICM" and path.name.upper() != "DICOMDIR" else None


def is_dicom(path: Path) -> bool:
    return format_of(path) in (".dcm", ".dicom")


def dicom_slices(paths: Sequence[Path]) -> list[Path]:
    """The DICOM files among these, unless they are images with at most one such file beside them."""
    files = [path for path in paths if path.is_file() and is_dicom(path)]
    images = [path for path in paths if path.suffix.lower() in folders.IMAGES]
    if images and len(files) > 1:
        raise InputError(
            f"{files[0].parent} holds both DICOM files and images such as {images[0].name}. "
            f'Name the slices with a pattern, such as "{files[0].parent / "*.dcm"}"'
        )
    return [] if images else files


def open_scan(
    source: ScanSource,
    *,
    axes: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    offset: int = 0,
    series: int | None = None,
) -> Scan:
    """Open a file, a store, a folder of images or DICOM slices, a pattern such as "eye/{1,2,10}.png", or a list.

    `axes` is "ascan,depth" for a file whose rows are A-scans. `series` chooses, from 1, among several volumes.
    `shape` ([slices,] rows, columns), `dtype` and `offset` (bytes to skip) describe a headerless file.
    Raises InputError on a file that cannot be used, here where its headers show it and else when a slice is read.
    """
    check_choice("axes", axes or "depth,ascan", ("depth,ascan", "ascan,depth"))
    scan = _open(source, shape, dtype, offset, series)
    try:
        if not 1 <= len(scan) <= MAX_SLICES:
            raise InputError(f"a volume has 1 to {MAX_SLICES:,} slices, not {len(scan):,}")
        check_frame(scan.shape[1:], scan.dtype)
        if axes == "ascan,depth" and scan.stored is not None:
            raise InputError("an octstream store is always depth first, so leave out --axes")
    except InputError as error:
        scan.close()
        raise InputError(f"{scan.path}: {error}") from error
    return _transposed(scan) if axes == "ascan,depth" else scan


def _open(source: ScanSource, shape: Sequence[int] | None, dtype: str | None, offset: int, series: int | None) -> Scan:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        members = [path] if os.path.exists(path) else folders.matching(path)  # noqa: PTH110  # Path.exists can raise
    else:
        members = list(source)
    path = members[0]
    kind = format_of(path) if len(members) == 1 else None
    if kind == ".raw" or (shape and path.is_file() and kind in (None, ".img") and len(members) == 1):
        return choose(path, [arrays.read_raw(path, shape, dtype, offset)], series, str)
    if len(members) > 1 or (kind is None and path.is_dir()):
        if files := dicom_slices(members if len(members) > 1 else folders.visible(path)):
            from octstream.files import dicom_series

            return dicom_series.read(files, series)
        return choose(path, [folders.read(members) if len(members) > 1 else folders.read_folder(path)], series, str)
    if kind is None:
        raise InputError(f"{path} is of no known format. These are read: {', '.join(SUFFIXES)} and folders of images")
    module, reader = _READERS[kind].split(".")
    try:
        read = getattr(import_module(f"octstream.files.{module}"), reader)
    except ImportError as error:
        raise InputError(f'{kind} files need an extra ({error}): pip install "octstream[vendors]"') from error
    with decoding(path):
        return read(path, series)


def _transposed(scan: Scan) -> Scan:
    count, rows, columns = scan.shape
    steps = scan.acquisition.spacing_um
    acquisition = replace(scan.acquisition, spacing_um=steps and (steps[0], steps[2], steps[1]))
    return replace(scan, shape=(count, columns, rows), read=lambda index: scan.read(index).T, acquisition=acquisition)
