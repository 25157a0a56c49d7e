"""Open a scan in any format."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from octstream.files import folders, headerless
from octstream.files.axes import arranged
from octstream.files.bscans import EYES, Scan, choose, decoding, is_store
from octstream.model.errors import InputError, needs_extra
from octstream.model.scan import axis_names

# Each reader takes a path and a series. Its module is imported when needed, since some take long or are extras.
_READERS = {
    ".tif": "tiff.read", ".tiff": "tiff.read", ".btf": "tiff.read", ".tf8": "tiff.read",
    ".png": "pictures.read", ".bmp": "pictures.read", ".jpg": "pictures.read", ".jpeg": "pictures.read",
    ".npy": "arrays.read_npy", ".zarr": "zarrs.read", ".dcm": "dicom.read", ".dicom": "dicom.read",
    ".mat": "matlab.read", ".h5": "matlab.read_hdf5", ".hdf5": "matlab.read_hdf5",
    ".nii": "nifti.read", ".nii.gz": "nifti.read", ".nrrd": "itk.read_nrrd", ".nhdr": "itk.read_nrrd",
    ".mha": "itk.read_meta", ".mhd": "itk.read_meta", ".avi": "video.read",
    ".vol": "heidelberg.read", ".e2e": "e2e.read", ".xml": "heyex.read", ".fda": "topcon.read", ".fds": "topcon.read",
    ".img": "headerless.read_cirrus", ".oct": "bioptigen.read",
}  # fmt: skip
_HEADERS = {".nhdr": "itk.parts", ".mhd": "itk.parts", ".xml": "heyex.parts"}  # whose pixels lie in other files
SUFFIXES = (*_READERS, ".raw")
PLACEHOLDER_UM = 1000  # the step that converters write when they know none

ScanSource = str | os.PathLike[str] | Sequence[Path]


def format_of(path: Path) -> str | None:
    """The member of SUFFIXES that a file or Zarr folder is read as, if any."""
    if path.is_dir():
        return ".zarr" if is_store(path) else None
    suffix = ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
    if suffix in SUFFIXES and suffix != ".xml":
        return suffix
    with path.open("rb") as file:
        start = file.read(1024)
    if suffix == ".xml":
        return suffix if re.search(rb"<HEDX\b", start.replace(b"\0", b"")) else None
    # DICOM files are often named by a bare number or UID.
    return ".dcm" if start[128:132] == b"DICM" and path.name.upper() != "DICOMDIR" else None


def is_dicom(path: Path) -> bool:
    return format_of(path) in (".dcm", ".dicom")


def needs_layout(path: Path) -> bool:
    """Whether nothing but `shape` and `dtype` say how to read this file."""
    return path.suffix.lower() == ".raw" or (path.suffix.lower() == ".img" and not headerless.CIRRUS.search(path.name))


def parts_of(path: Path) -> list[Path]:
    """The files in which a header says that its pixels lie. None, if it is no such header or cannot be read."""
    if lister := _HEADERS.get(path.suffix.lower()):
        with suppress(InputError, OSError), decoding(path):
            return [part for part in _function(lister)(path) if part != path]
    return []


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
    """Open a scan in any format that octstream reads. Its B-scans are read when they are asked for.

    Parameters
    ----------
    source : str, path or list of paths
        A file, a store, a folder of images or DICOM slices, a pattern such as "eye/{1,2,10}.png", or slices in order.
    axes : str, optional
        The array's axes as its format lists them, such as "depth,ascan,slice"; or "ascan,depth" for pictures whose
        rows are A-scans. By default the format's usual order, unless the picture shows another, which gets a caution.
    shape : ([slices,] rows, columns), optional
    dtype : str, optional
    offset : int
        The size and pixel type of a headerless file, and the bytes to skip. Any other file refuses them.
    series : int, optional
        Which volume to read, from 1, of a file that holds several.

    Returns
    -------
    Scan
        A sequence of (depth, A-scan) arrays, with `shape`, `dtype`, `acquisition`, `identity` and `cautions`.
        Close it, or use it in a `with` block.

    Raises
    ------
    InputError
        On a file that cannot be used: here if its headers show that, and else when a slice is read.
        It is a `SeveralVolumes`, with their `count`, if `series` is needed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(path := pathlib.Path(folder, "eye.npy"), np.zeros((496, 512, 25), np.uint8))
    ...     with open_scan(path, axes="depth,ascan,slice") as scan:
    ...         scan.shape, scan[12].shape
    ((25, 496, 512), (496, 512))
    """
    given = None if axes is None else axis_names(axes)
    scan = _open(source, shape, dtype, offset, series)
    try:
        return _completed(arranged(scan, given))
    except BaseException:
        scan.close()
        raise


def _open(source: ScanSource, shape: Sequence[int] | None, dtype: str | None, offset: int, series: int | None) -> Scan:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        members = [path] if os.path.exists(path) else folders.matching(path)  # noqa: PTH110  # Path.exists can raise
    elif not (members := list(map(Path, source))):
        raise InputError("a scan needs at least one file")
    path = members[0]
    kind = format_of(path) if len(members) == 1 else None
    if kind == ".raw" or shape or dtype or offset:
        if len(members) > 1 or kind not in (".raw", ".img", None) or not path.is_file():
            raise InputError(f"{path} says its own layout, so leave out --shape, --dtype and --offset")
        return choose(path, [headerless.read_raw(path, shape, dtype, offset)], series, str)
    if len(members) > 1 or (kind is None and path.is_dir()):
        return _of_many(path, members, series)
    if kind is None:
        raise InputError(f"{path} is of no known format. These are read: {', '.join(SUFFIXES)} and folders of images")
    try:
        read = _function(_READERS[kind])
    except ImportError as error:
        if kind != ".avi":
            raise
        raise needs_extra("reading AVI", "video") from error
    with decoding(path):
        return read(path, series)


def _of_many(path: Path, members: list[Path], series: int | None) -> Scan:
    """Several files, or those of the folder `path`."""
    held = members if len(members) > 1 else folders.visible(path)
    if listings := [each for each in held if each.suffix.lower() == ".xml" and each.is_file() and format_of(each)]:
        with decoding(listings[0]):
            scan = _function("heyex.read_all")(listings, series)
        return scan if len(members) > 1 else replace(scan, path=path)
    if files := dicom_slices(held):
        return _function("dicom_series.read")(files, series)
    if len(members) == 1:
        return choose(path, [folders.read_folder(path)], series, str)
    scan = folders.read(members)
    scan.cautions += folders.check_clock(members)
    return choose(path, [scan], series, str)


def _function(name: str) -> Any:
    module, function = name.split(".")
    return getattr(import_module(f"octstream.files.{module}"), function)


def _completed(scan: Scan) -> Scan:
    """With the eye that its identity gives, and without a placeholder for a spacing."""
    acquisition, steps = scan.acquisition, scan.acquisition.spacing_um
    if steps and steps[1] == steps[2] == PLACEHOLDER_UM and scan.stored is None:
        acquisition = replace(acquisition, spacing_um=None)
        scan.cautions.append("its pixel size of 1 mm is a placeholder, so the spacing is unknown. Give --spacing")
    scan.acquisition = replace(acquisition, eye=acquisition.eye or EYES.get(scan.identity.get("ImageLaterality", "")))
    return scan
