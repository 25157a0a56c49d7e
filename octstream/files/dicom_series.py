"""A volume kept as one DICOM file for each slice. The files' names say nothing of their order."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset

from octstream.files import dicom, dicom_places
from octstream.files.bscans import Scan, choose, cut_short, decoding, described, mixed
from octstream.model.errors import InputError
from octstream.model.scan import MAX_SLICES


def read(paths: Sequence[Path], series: int | None) -> Scan:
    """One series among these files. A multi-frame file is a volume of its own, and reports are passed over."""
    folder = paths[0].parent
    if len(paths) > MAX_SLICES:
        raise InputError(f"a volume has at most {MAX_SLICES:,} slices, and {folder} has {len(paths):,}")
    headers, volumes = {path: _header(path) for path in paths}, defaultdict(list)
    for path, header in headers.items():
        with decoding(path):
            if "Rows" in header:
                volumes[_series(header) or path].append(path)
            elif not _is_report(header):
                raise cut_short(path, "it ends before its image")
    members = choose(folder, list(volumes.values()), series, lambda files: f"{len(files)} from {files[0].name}")
    if len(members) == 1:
        return _open(members[0])

    with decoding(folder):
        members, cautions = _in_order({path: headers[path] for path in members})
    first = _open(members[0])
    for path in members[1:]:
        if ((other := _open(path)).shape, other.dtype) != (first.shape, first.dtype):
            raise mixed(path, described(other.shape[1:], other.dtype), described(first.shape[1:], first.dtype))
    identity = {keyword: value for keyword, value in first.identity.items() if keyword != "SOPInstanceUID"}
    shape = (len(members), *first.shape[1:])
    scan = Scan(folder, shape, first.dtype, lambda n: _open(members[n]).read(0), identity=identity, members=members)
    scan.cautions += cautions
    with decoding(folder):
        dicom_places.describe(scan, [(headers[path], 0) for path in members])
    return scan


def slice_runs(paths: Sequence[Path]) -> list[list[Path]]:
    """Each series that has several single-frame files. An unreadable file joins the series of the file before it."""
    runs, key = defaultdict(list), None
    for path in paths:
        try:
            with decoding(path):
                header = _header(path)
                key = _series(header) if "Rows" in header else None if _is_report(header) else key
        except (InputError, OSError):
            pass
        runs[key].append(path)
    return [run for key, run in runs.items() if key and len(run) > 1]


def _header(path: Path) -> Dataset:
    with decoding(path):
        return dicom.read_header(path)[0]


def _open(path: Path) -> Scan:
    with decoding(path):
        return dicom.read(path, None)


def _is_report(header: Dataset) -> bool:
    """Of a header with no image in it, which may also be that of an image that is cut short."""
    kind = header.file_meta.get("MediaStorageSOPClassUID")
    return bool(kind) and kind.name.endswith("Storage") and "Image" not in kind.name


def _series(header: Dataset) -> tuple[str, ...] | None:
    """What the slices of one volume share, or None for a multi-frame file."""
    if str(header.get("NumberOfFrames") or 1).strip() != "1":
        return None
    return tuple(str(header.get(keyword)) for keyword in ("SeriesInstanceUID", "PatientID", "ImageLaterality"))


def _in_order(headers: dict[Path, Dataset]) -> tuple[list[Path], list[str]]:
    """The files in their order, and any cautions."""
    paths, key = list(headers), dicom_places.places([(header, 0) for header in headers.values()])
    if key is None:
        raise InputError(
            f"the DICOM files in {paths[0].parent} do not say their order: their positions and instance numbers are "
            "missing or repeated. Take out any copy of a slice, or export the scan again"
        )
    order = np.argsort(key)
    paths, steps = [paths[n] for n in order], np.diff(key[order])
    gaps = np.flatnonzero(steps > 1.5 * np.median(steps))
    return paths, [
        f"there is a gap between {paths[n].name} and {paths[n + 1].name}: is a slice lost?" for n in gaps[:3]
    ]
