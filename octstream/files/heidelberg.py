"""Heidelberg Spectralis exports, through eyepy's descriptions of the formats. Intensities stay linear, as stored."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from construct import Struct
from eyepy.io.he import e2e_format, vol_reader

from octstream.files.bscans import Scan, check_length, choose, cut_short, packed, spaced
from octstream.model.errors import InputError

FLOAT = np.dtype("<f4")
STAR = 5  # the number of the radial scan pattern
VOL_HEADER_BYTES, E2E_CONTAINER_BYTES = 2048, 60
E2E_PATIENT, E2E_EYE, E2E_BSCAN_HEADER, E2E_IMAGE = 9, 11, 10004, 2**30


def read_vol(path: Path, series: int | None) -> Scan:
    header = Struct(*vol_reader.vol_format.subcons[:-2]).parse_file(path)  # all but the fundus image and the B-scans
    shape = (header.size_y, header.size_x)
    start = VOL_HEADER_BYTES + header.size_x_slo * header.size_y_slo
    with path.open("rb") as file:
        file.seek(start)
        lead = Struct(*vol_reader.bscan_format.subcons[:2]).parse_stream(file).bscan_hdr_size
    step = lead + header.size_y * header.size_x * FLOAT.itemsize
    stored = packed(path, range(start + lead, start + lead + header.n_bscans * step, step), shape, FLOAT)

    radial = header.scan_pattern == STAR
    steps = (1000 * mm for mm in (0 if radial else header.distance, header.scale_y, header.scale_x))
    acquisition = spaced(*steps, scale="linear", pattern="radial" if radial else "raster")
    identity = {
        "PatientID": header.patient_id.strip(),
        "ImageLaterality": {"OD": "R", "OS": "L"}.get(header.scan_position, ""),
        "AcquisitionDateTime": "".join(filter(str.isdigit, header.exam_time))[:14],
    }
    scan = Scan(path, (header.n_bscans, *shape), FLOAT, lambda n: _unmarked(stored(n), 1e30), acquisition, identity)
    return choose(path, [scan], series, str)


def read_e2e(path: Path, series: int | None) -> Scan:
    folders = [folder for chunk in e2e_format.e2e_format.parse_file(path).chunks for folder in chunk.folders]
    check_length(path, max((f.start + E2E_CONTAINER_BYTES + f.size for f in folders if f.start), default=0))
    volumes = defaultdict(list)
    for folder in sorted(folders, key=lambda f: (f.patient_id, f.study_id, f.series_id, f.slice_id)):
        if folder.type == E2E_IMAGE and folder.ind == 1:
            volumes[folder.patient_id, folder.study_id, folder.series_id].append(folder)
    key, images = choose(path, list(volumes.items()), series, lambda volume: f"{len(volume[1])} slices")

    def item(folder: Any) -> Any:
        with path.open("rb") as file:
            file.seek(folder.start)
            return e2e_format.datacontainer_format.parse_stream(file).item

    def first(kind: int, depth: int) -> Any:
        """The first item of a kind that belongs to this patient (depth 1) or this series (depth 3)."""
        own = (f for f in folders if f.type == kind and (f.patient_id, f.study_id, f.series_id)[:depth] == key[:depth])
        return next(map(item, own), None)

    if (header := first(E2E_BSCAN_HEADER, 3)) is None:
        raise InputError(f"{path} does not describe its B-scans. Export it again")
    if len(images) < header.n_bscans:
        raise cut_short(path, f"it holds {len(images)} of its {header.n_bscans} B-scans")
    identity = {}
    if patient := first(E2E_PATIENT, 1):
        identity = {"PatientID": patient.patient_id, "PatientName": f"{patient.surname}^{patient.firstname}"}
    if eye := first(E2E_EYE, 3):
        identity["ImageLaterality"] = {"OD": "R", "OS": "L"}.get(getattr(eye.laterality, "name", ""), "")
    # Positions across the retina are given only in degrees, so depth is the one known spacing.
    pattern = "radial" if header.scan_pattern == STAR else "raster"
    acquisition = spaced(None, 1000 * header.scale_y, None, scale="linear", pattern=pattern)
    sample = item(images[0])
    shape = (len(images), sample.height, sample.width)
    return Scan(path, shape, FLOAT, lambda n: _unmarked(item(images[n]).data, 1.99), acquisition, identity)


def _unmarked(bscan: np.ndarray, mark: float) -> np.ndarray:
    """Pixels that eye tracking left empty hold the largest value of their type."""
    return np.where(bscan > mark, 0, bscan).astype(FLOAT, copy=False)
