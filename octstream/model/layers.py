"""The order of a B-scan's boundaries, which are (8, A-scan) rows with NaN where one is not known."""

import numpy as np


def boundary_steps(boundaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each boundary after the first: which known one comes last before it, and how many rows below that it is."""
    before = np.maximum.accumulate(np.isfinite(boundaries) * np.arange(len(boundaries))[:, None])[:-1]
    return before, boundaries[1:] - np.take_along_axis(boundaries, before, 0)


def upside_down(boundaries: np.ndarray) -> bool:
    """Whether the sclera is at the top, as most of the boundaries have it."""
    steps = boundary_steps(boundaries)[1]
    return bool((steps < 0).sum() > (steps > 0).sum())
