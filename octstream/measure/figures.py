"""A slice's figures: what a scanner can steer by, and all that the volume's verdict needs of it."""

import math
from typing import Any

import numpy as np

from octstream.kernels.jit import kernel
from octstream.measure import motion
from octstream.measure.verdict import flags
from octstream.model.verdicts import CONFIDENT
from octstream.prepare.window import Window
from octstream.segment.anatomy import Anatomy

_LEAST_FOUND = 0.1  # share of the strips that must have a boundary, for a slice to show a retina
_EDGE_BANDS = 48  # the frame's edge is two bands, each this part of its depth
_TISSUE = 0.3  # how bright tissue is at least, from the background at 0 to the brightest at 1
_AT_EDGE = 1.5  # rows within which a boundary has met the edge, and may lie past it
_ALIKE = 0.15  # of the contrast
_LEAST_DB = -20.0  # the signal of a blank frame
_DIM_GREYS = 40  # in 8 bits. Scanners spread a sound retina over 80 to 200
_COURSE = 12  # places at which the row of Bruch's membrane is noted
_ILM, _IS_OS, _BRUCH = 0, 5, 7


def slice_figures(window: Window, anatomy: Anatomy, *, segmented: bool = True) -> dict[str, Any]:
    """JSON-ready notes, which docs/verdict.md defines. `segmented` is false where the segmenter itself failed."""
    bscan, noise = window.own.bscan, window.own.bscan.noise
    contrast, sigma, rows = noise.peak - noise.floor, noise.typical, bscan.encoding.binning[0]
    blank = bscan.extremes[0] >= bscan.extremes[1]
    tissue = noise.floor + max(_TISSUE * contrast, sigma / 2)
    found, whole, row, thickness, upside_down, cut, doubt = _survey(
        bscan.strips, rows, anatomy.boundaries, anatomy.confidence, tissue
    )
    seen = found >= _LEAST_FOUND
    notes: dict[str, Any] = {
        "signal_db": _LEAST_DB if blank else round(max(20 * math.log10(contrast / sigma), _LEAST_DB), 1),
        "contrast": None if blank or bscan.encoding.linear else float(f"{contrast:.3g}"),
        "retina_row": round(row, 1) if seen else None,
        "retina_px": round(thickness, 1) if seen and thickness > 0 else None,
        "upside_down": upside_down,
        "whole": round(whole, 2),
        "cut": 0.0 if blank else round(cut, 2),
        "doubt": round(doubt, 2),
    }
    moved = False
    if notes["retina_px"]:
        shadows, width = _shadows(bscan.strips, rows, anatomy.boundaries), anatomy.boundaries.shape[1]
        course = anatomy.boundaries[_BRUCH, width // (2 * _COURSE) :: width // _COURSE][:_COURSE].tolist()
        notes["course"] = [None if math.isnan(row) else round(row * 10) / 10 for row in course]
        notes["shadows"] = motion.packed(shadows)
        # The slice before shows a retina too if it is about as bright. A blank one has no offset at all.
        if (before := window.matches.get(-1)) is not None and 0 < abs(before.offset) < _ALIKE * contrast:
            after = window.matches.get(1)
            cut_apart = before.trust == 0 and after is not None and after.trust == 1
            moved = cut_apart or motion.displaced((rows * before.shifts[4::8]).tolist(), thickness)
    dim = bscan.frame.dtype == np.uint8 and not bscan.encoding.linear and contrast < _DIM_GREYS
    return notes | {"flags": flags(notes, dim=dim, moved=moved, segmented=segmented)}


@kernel
def _survey(
    strips: np.ndarray, rows: int, boundaries: np.ndarray, confidence: np.ndarray, tissue: float
) -> tuple[float, float, float, float, bool, float, float]:
    """From the middle A-scan of each strip, whose pixels are `rows` rows of the frame.

    The shares that have a boundary and that have both of the retina's sides, its mean row and median thickness, whether
    it is upside down, the share in which it is cut off, and the mean doubt of the boundaries.
    """
    count, depth = strips.shape
    band, thicknesses = max(depth // _EDGE_BANDS, 2), np.empty(count)
    near = 4 * band * rows
    found = whole = cut = drawn = downward = 0
    middle = doubt = 0.0
    for s in range(count):
        x = (2 * s + 1) * boundaries.shape[1] // (2 * count)
        first = last = np.nan
        for k in range(len(boundaries)):
            if not np.isnan(boundaries[k, x]):
                first, last = boundaries[k, x] if np.isnan(first) else first, boundaries[k, x]
                drawn, doubt = drawn + 1, doubt + 1 - confidence[k, x]
        if not np.isnan(first):
            found, middle = found + 1, middle + (first + last) / 2
            downward += (last > first) - (last < first)
        thickness = abs(boundaries[_BRUCH, x] - boundaries[_ILM, x])
        if thickness > 0:
            thicknesses[whole], whole = thickness, whole + 1
            if min(first, last) > _AT_EDGE and max(first, last) < depth * rows - _AT_EDGE:
                continue
        # One side of the retina is sure, and its layers lead up to the edge, past which the other side lies.
        inward, outward = (first, depth * rows - last) if last > first else (depth * rows - first, last)
        lost = np.isnan(boundaries[_ILM, x]) and inward < near and confidence[_BRUCH, x] >= CONFIDENT
        lost |= np.isnan(boundaries[_BRUCH, x]) and outward < near and confidence[_ILM, x] >= CONFIDENT
        # A thin bright line at the edge is the scanner's own, so both bands must be bright.
        top = min(_mean(strips, s, 0, band), _mean(strips, s, band, 2 * band))
        bottom = min(_mean(strips, s, depth - band, depth), _mean(strips, s, depth - 2 * band, depth - band))
        cut += (lost and first != last) or max(top, bottom) > tissue
    typical = np.median(thicknesses[:whole]) if whole else 0.0
    middle, doubt = middle / max(found, 1), doubt / max(drawn, 1)
    return found / count, whole / count, middle, typical, downward < 0, cut / count, doubt


@kernel
def _mean(strips: np.ndarray, s: int, start: int, stop: int) -> float:
    total = 0.0
    for z in range(start, stop):
        total += strips[s, z]
    return total / (stop - start)


@kernel
def _shadows(strips: np.ndarray, rows: int, boundaries: np.ndarray) -> np.ndarray:
    """As int8, how the outer retina of each strip differs from that around it: mostly by the shadows of vessels."""
    count, depth = strips.shape
    levels, shadows = np.full(count, np.nan), np.zeros(count)
    for s in range(count):
        x = (2 * s + 1) * boundaries.shape[1] // (2 * count)
        outer, inner = boundaries[_BRUCH, x], boundaries[_IS_OS, x]
        if np.isnan(inner):
            inner = 0.75 * outer + 0.25 * boundaries[_ILM, x]
        if not np.isnan(inner + outer):
            start, stop = int(max(min(inner, outer) / rows - 1, 0)), int(min(max(inner, outer) / rows + 2, depth))
            if stop > start:
                levels[s] = _mean(strips, s, start, stop)
    for s in range(count):
        total, known = 0.0, 0
        for near in range(max(s - 4, 0), min(s + 5, count)):
            if not np.isnan(levels[near]):
                total, known = total + levels[near], known + 1
        if not np.isnan(levels[s]):
            shadows[s] = levels[s] - total / known
    # Limited, so that no one large vessel decides a correlation.
    limit, limited = 2.5 * np.abs(shadows).mean() + 1e-30, np.empty(count, np.int8)
    for s in range(count):
        limited[s] = 127 * min(max(shadows[s] / limit, -1.0), 1.0)
    return limited
