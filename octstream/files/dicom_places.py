"""Where DICOM frames lie: their order, their spacing and their pattern."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset

from octstream.files.bscans import Scan, spaced
from octstream.files.geometry import PARALLEL, Course, even_step, of_lines, of_ring

Frames = Sequence[tuple[Dataset, int]]  # each slice's header, and its frame in that

LOCATION = "OphthalmicFrameLocationSequence"
# What a derived image keeps of each frame, and the functional group of each.
CARRIED = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    **dict.fromkeys(("ReferenceCoordinates", "OphthalmicImageOrientation"), LOCATION),
    **dict.fromkeys(("ReferencedSOPClassUID", "ReferencedSOPInstanceUID"), LOCATION),
}
# The codes of Scan Pattern Type. The first of each pattern is the one that is written.
PATTERN_CODES = {
    "128284": "circle", "128285": "circle", "128282": "radial", "128283": "radial", "128287": "radial",
    "128288": "radial", "128286": "unrelated",
}  # fmt: skip


def declared(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """An attribute from the frame's own functional groups, else the shared ones, else the top level."""
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    for groups in (*own[frame : frame + 1], *(header.get("SharedFunctionalGroupsSequence") or [])):
        for item in groups.get(group) or []:
            if item.get(keyword) not in (None, ""):
                return item.get(keyword)
    return header.get(keyword)


def _numbers(value: Any) -> np.ndarray:
    try:
        return np.array([] if value is None else value, float).ravel()
    except (ValueError, TypeError):  # scanners leave parts of a value empty
        return np.empty(0)


def _each(frames: Frames, group: str, keyword: str, size: int = 1) -> np.ndarray:
    """A row for each frame, of NaN where it says nothing."""
    values = (_numbers(declared(header, frame, group, keyword)) for header, frame in frames)
    return np.array([value if len(value) == size else np.full(size, np.nan) for value in values])


def _planes(frames: Frames) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each frame's position and orientation; and the orientation of all, if those that have one agree."""
    positions = _each(frames, "PlanePositionSequence", "ImagePositionPatient", 3)
    ways = _each(frames, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    ways[~(abs(ways[:, :3]).sum(axis=1) > 0)] = np.nan
    known = ways[np.isfinite(ways).all(axis=1)]
    return positions, ways, known[0] if len(known) and np.allclose(known, known[0], atol=PARALLEL) else None


def places(frames: Frames, counted: Sequence[int] | None = None) -> np.ndarray | None:
    """Where each slice comes: by its place in the stack, else along the normal of parallel slices, else as counted.

    Files are counted by their instance numbers. None if nothing tells every slice from the others.
    """
    numbers = _each(frames, "FrameContentSequence", "InstanceNumber")[:, 0] if counted is None else np.array(counted)
    positions, _, way = _planes(frames)
    along = positions @ (np.full(3, np.nan) if way is None else np.cross(way[:3], way[3:]))
    if along @ (numbers - numbers.mean()) < 0:  # the way that the scanner went
        along = -along
    keys = _each(frames, "FrameContentSequence", "InStackPositionNumber")[:, 0], along, numbers
    return next((key for key in keys if np.isfinite(key).all() and len(set(key)) == len(key)), None)


def describe(scan: Scan, frames: Frames) -> None:
    """Set the scan's spacing, pattern, directions and locations."""

    def steady(name: str, keyword: str, size: int = 1) -> Any:
        """In µm, if it is the same for every slice that has it."""
        values = _each(frames, "PixelMeasuresSequence", keyword, size)
        if not len(values := values[np.isfinite(values).all(axis=1) & values.any(axis=1)]):
            return [None] * size
        if np.allclose(values, np.median(values, axis=0), rtol=0.05, atol=0):
            return (np.median(values, axis=0) * 1000).tolist()
        scan.cautions.append(f"the {name} differs from slice to slice, so it is left unknown")
        return [None] * size

    scan.acquisition = spaced(None, *steady("pixel size", "PixelSpacing", 2))
    by_plane = _by_planes(frames)
    by_fundus, length = _by_fundus(frames)
    course = by_fundus if by_fundus is not None and by_plane.pattern == "raster" else by_plane
    codes = (code.get("CodeValue") for code in frames[0][0].get("ScanPatternTypeCodeSequence") or [])
    if course.pattern == "raster" and (pattern := PATTERN_CODES.get(str(next(codes, "")))):
        course = Course(pattern)
    course = replace(course, uneven=course.pattern == "raster" and (course.uneven or by_plane.uneven))

    between = by_plane.step and round(1000 * by_plane.step, 6)
    for keyword in ("SpacingBetweenSlices", "SliceThickness"):  # OCT scanners commonly put the step in the second
        between = between or steady("distance between slices", keyword)[0]
    ascan = scan.acquisition.output_spacing_um[2]
    # The fundus picture's pixels are square, and a B-scan of known length gives their size.
    if shown := by_fundus and by_fundus.step and ascan and by_fundus.step * ascan * scan.shape[2] / length:
        if between and not 0.8 < shown / between < 1.25:
            scan.cautions.append(
                f"its slices are taken to be {between:g} µm apart, as it says, though on the fundus picture they are "
                f"{shown:.3g} µm apart. Give --spacing if that is right"
            )
        between = between or shown
    course.apply(scan, spaced(between, None, None).output_spacing_um[0])
    scan.locations = {} if course.bidirectional else _carried(frames)  # half of those frames will be mirrored


def _by_planes(frames: Frames) -> Course:
    """Patient coordinates run to the left, the back and the head. The fundus picture is seen from the front."""
    positions, ways, way = _planes(frames)
    known = np.flatnonzero(np.isfinite(positions).all(axis=1))
    if way is None and np.isfinite(ways).all(axis=1).any():
        return Course("radial")
    offsets = np.linalg.norm(positions[known] - positions[known[:1]], axis=1)
    step, uneven = even_step(offsets, known)
    course = Course(step=step, uneven=uneven)
    if way is None or abs(way[4]) < 0.9 or not (step or uneven or len(frames) == 1):
        return course
    starts = positions[:, [0, 2]] * [1, -1]
    return replace(course, directions=of_lines(np.stack([starts, starts + way[[0, 2]] * [1, -1]], axis=1)).directions)


def _by_fundus(frames: Frames) -> tuple[Course | None, float]:
    """From Ophthalmic Frame Location; and the length of a B-scan, both in pixels of the fundus picture."""
    ends, rings = np.full((len(frames), 2, 2), np.nan), []
    for index, (header, frame) in enumerate(frames):
        pairs = _numbers(declared(header, frame, LOCATION, "ReferenceCoordinates"))
        is_en_face = declared(header, frame, LOCATION, "OphthalmicImageOrientation") == "TRANSVERSE"
        if len(pairs) >= 4 and len(pairs) % 2 == 0 and np.isfinite(pairs).all() and not is_en_face:
            points = pairs.reshape(-1, 2)[:, ::-1]  # DICOM gives the row first
            rings.append(of_ring(points))
            ends[index] = points[[0, -1]]
    if any(rings):
        return rings[0] if all(rings) else Course("unrelated"), 1
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    if not (known := lengths > 0).any():
        return None, 1
    grain = 1 if np.array_equal(ends[known], ends[known].round()) else 0
    return of_lines(ends, grain), float(np.median(lengths[known]))


def _carried(frames: Frames) -> dict[str, list]:
    """For each keyword that some frame has: a value for each frame, or one for all."""
    kept: dict[str, list] = {}
    for keyword, group in CARRIED.items():
        values = [declared(header, frame, group, keyword) for header, frame in frames]
        if keyword.endswith(("UID", "Orientation")):
            values = [str(value) if value else None for value in values]
        else:
            values = [row.tolist() if len(row) and np.isfinite(row).all() else None for row in map(_numbers, values)]
        if any(values):
            kept[keyword] = values[:1] if values.count(values[0]) == len(values) else values
    return kept
