"""The one check of a declared spacing against the retina that was found. Converters write placeholders."""

from collections.abc import Sequence

import numpy as np

Spacing = tuple[float | None, float | None, float | None]  # µm between slices, rows and A-scans

RETINA_UM = 80, 1200  # the typical thickness across a scan, from the worst atrophy to the worst oedema
WIDEST_UM = 40_000  # more than the whole retina


def retina_rows(boundaries: np.ndarray) -> float | None:
    """The median thickness of the retina in (..., 8, A-scan) boundaries. None if there is none."""
    rows = abs(boundaries[..., -1, :] - boundaries[..., 0, :])
    rows = rows[rows > 0]
    return float(np.median(rows)) if rows.size else None


def believable(
    spacing_um: Sequence[float | None], retina_px: float | None, slices: int = 1, width: int = 1
) -> tuple[Spacing, str | None]:
    """The spacing that may be used, and the cause if some of it may not. One false step discredits all three."""
    between, depth, ascan = spacing_um
    if retina_px is None:
        return (between, depth, ascan), None
    if depth and not RETINA_UM[0] <= depth * retina_px <= RETINA_UM[1]:
        cause = f"{depth:g} µm a row would make the retina {depth * retina_px:,.0f} µm thick"
    elif ascan and ascan * width > WIDEST_UM:
        cause = f"{ascan:g} µm between A-scans would make the scan {ascan * width / 1000:,.0f} mm wide"
    elif between and between * (slices - 1) > WIDEST_UM:
        return (None, depth, ascan), (
            f"the spacing of the slices is not used, since {between:g} µm would make the scan "
            f"{between * (slices - 1) / 1000:,.0f} mm long"
        )
    else:
        return (between, depth, ascan), None
    return (None, None, None), f"the spacing is not used, since {cause}"
