"""Find the fovea as the pit in the ganglion cell complex. Oedema fills the pit in the surface, but not this one."""

import numpy as np

from octstream.measure.volume import Volume

_CELL_UM = 40  # the map is searched in cells of about this size
_BLUR_UM, _RIM_UM, _PIT_UM = 130, 900, 800
_FIELD_UM = 6000  # taken for the width of a scan that does not say
_DEEP = {"gcc": 0.35, "retina": 0.1}  # a pit lacks at least this share of its rim's thickness
_OFF_CENTRE_UM = 6000  # the scale over which a pit counts for less, the further it is from the scan's centre


def find_fovea(volume: Volume) -> tuple[float, float] | None:
    """Its (slice, A-scan), or None if the volume shows no pit."""
    between, _, ascan = volume.spacing_um
    if np.isnan(gcc := volume.thickness["gcc"]).all():  # a user's model may draw the retina's two sides alone
        return _pit(volume.thickness["retina"], between, ascan, _DEEP["retina"])
    hole = np.isnan(volume.boundaries[:-2]).all(axis=0) & np.isfinite(volume.boundaries[-1])
    return _pit(np.where(hole, 0, gcc), between, ascan, _DEEP["gcc"])


def _pit(
    layer: np.ndarray, between_um: float | None, ascan_um: float | None, deep: float
) -> tuple[float, float] | None:
    """In a map of thickness, in any unit."""
    from scipy.ndimage import gaussian_filter  # a third of the start of a command that seeks no fovea

    ascan_um = ascan_um or _FIELD_UM / layer.shape[1]
    steps = np.array([between_um or _BLUR_UM, ascan_um])
    cell = np.clip(_CELL_UM // steps, 1, layer.shape).astype(int)
    steps *= cell
    known = np.isfinite(layer)
    total, weight = (
        gaussian_filter(_cells(each, cell), _BLUR_UM / steps) for each in (np.where(known, layer, 0), known)
    )
    smooth = np.where(weight > 0.3, total / np.maximum(weight, 0.3), np.nan)

    # The rim is the thinnest of the sides that were scanned, so that a slope or a step is no pit.
    rim = np.full(smooth.shape, np.nan)
    for axis in (0, 1) if between_um else (1,):
        reach, length = max(round(_RIM_UM / steps[axis]), 1), smooth.shape[axis]
        for places in (np.arange(length) - reach, np.arange(length) + reach):
            inside = np.expand_dims((places > -reach / 3) & (places < length + reach / 3), 1 - axis)
            rim = np.fmin(rim, np.where(inside & (length > reach), smooth.take(places, axis, mode="clip"), np.nan))
    with np.errstate(all="ignore"):
        depth = np.nan_to_num(1 - smooth / rim, nan=0, neginf=0)

    y, x = (np.arange(length) * step for length, step in zip(smooth.shape, steps, strict=True))
    central = np.exp(-((y[:, None] - y.mean()) ** 2 * bool(between_um) + (x - x.mean()) ** 2) / _OFF_CENTRE_UM**2)
    at = np.unravel_index(np.argmax(depth * central), depth.shape)
    if depth[at] < deep or any(length > 2 and n in (0, length - 1) for n, length in zip(at, depth.shape, strict=True)):
        return None

    # The walls tell the centre better than the floor, where the layers are too thin to draw well. Oedema
    # distorts their upper half.
    near = np.hypot(y[:, None] - y[at[0]], x - x[at[1]]) < _PIT_UM
    floor = np.nan_to_num(np.clip(0.5 - (smooth - smooth[at]) / (rim[at] - smooth[at]), 0, 0.3)) * near
    centre = np.array([floor.sum(axis=1) @ y, floor.sum(axis=0) @ x]) / floor.sum() / steps * cell + (cell - 1) / 2
    return float(centre[0]), float(centre[1])


def _cells(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    rows, columns = values.shape // cell
    return values[: rows * cell[0], : columns * cell[1]].reshape(rows, cell[0], columns, cell[1]).mean(axis=(1, 3))
