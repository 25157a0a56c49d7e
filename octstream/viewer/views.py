"""A store's slices and maps for the page. Pixels go as they are stored, so that the browser does the drawing."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from starlette.responses import Response

from octstream.measure import maps
from octstream.prepare.bscan import decode
from octstream.store.chunks import DamagedError
from octstream.store.layout import ABSENT, ENHANCED
from octstream.store.reader import StoredVolume

BROWSER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
SAMPLE_SIDE = 256
BLACK, WHITE = 20, 99.9  # percentiles of a raw frame; the first lies within the noise
MAP_COLUMNS = 512
ROWS_BYTES, MAX_ROWS = 8 * 2**20, 64  # the most that one request for map rows reads


def describe(store: StoredVolume) -> dict[str, Any]:
    """`states` has a digit for each slice, as in the store's `state`."""
    attributes, states = store.attributes, store.state
    if attributes["state"] == "open":  # its arrays are longer than the scan, where the scanner gave no count
        states = states[: max(attributes["count"] or 0, len(states.tobytes().rstrip(b"\0")))]
    depth, width = store.frame_shape
    return {key: attributes[key] for key in ("volume", "state", "sealed", "created", "method")} | {
        "path": store.path.name,
        "depth": depth,
        "width": width * store.acquisition.upsample,
        "upsample": store.acquisition.upsample,
        "dtype": store.dtype.name,
        "spacing_um": store.spacing_um,
        "pattern": store.acquisition.pattern,
        "states": (states + ord("0")).tobytes().decode(),
    }


def bscan(store: StoredVolume, index: int, *, fit: bool, guess_scale: bool) -> Response:
    """Whatever there is of a slice and, with `fit`, a display window that suits it."""
    state = int(store.state[index])
    fields: dict[str, Any] = {"index": index, "state": state}
    planes = {}
    if state != ABSENT:
        planes["raw"] = store.plane("raw/0", index)
        if fit:
            fields["window"] = window(planes["raw"], store, guess_scale)
    if state == ENHANCED:
        planes |= {"enhanced": store.plane("0", index), "boundaries": store.plane("boundaries", index)}
    return _packed(fields, planes)


def window(frame: np.ndarray, store: StoredVolume, guess_scale: bool) -> dict[str, Any] | None:
    """The values to show as black and white, and whether to take logarithms between. None for a blank frame."""
    declared = store.acquisition
    sample = frame[:: math.ceil(frame.shape[0] / SAMPLE_SIDE), :: math.ceil(frame.shape[1] / SAMPLE_SIDE)]
    low, high = declared.range or (-1e36, 1e36)
    values = sample.astype(float)
    values = values[(low <= values) & (values <= high)]
    if not values.size or values.min() == values.max():
        return None
    linear = (
        declared.scale == "linear" if declared.scale or not guess_scale else decode(sample, declared).encoding.linear
    )
    if linear := bool(linear and values.max() > 0):
        values = values[values > 0]
    low, high = np.percentile(values, (BLACK, WHITE))
    if low == high:
        low, high = values.min(), values.max()
    return (
        {"low": low, "high": high, "log": linear, "settled": bool(declared.scale or guess_scale)}
        if low < high
        else None
    )


def map_rows(store: StoredVolume, indices: Sequence[int]) -> Response:
    """For the first few of these slices, a row of the en face projection and one of each thickness map."""
    depth, width = store.frame_shape[0], store.frame_shape[1] * store.acquisition.upsample
    plane_bytes = depth * width * store.dtype.itemsize
    indices = list(indices[: min(max(ROWS_BYTES // plane_bytes, 1), MAX_ROWS)])
    states, count = store.state[indices].tolist(), min(width, MAP_COLUMNS)
    columns = ((np.arange(count) + 0.5) * width / count).astype(int)
    means = np.full((len(indices), count), np.nan, np.float32)
    boundaries = np.full((8, len(indices), count), np.nan, np.float32)
    for row, (index, state) in enumerate(zip(indices, states, strict=True)):
        with suppress(DamagedError):  # the row stays blank, and the slice itself shows the cause
            if state == ENHANCED:
                means[row] = _mean(store.plane("0", index))[columns]
                boundaries[:, row] = store.plane("boundaries", index)[:, columns]
            elif state != ABSENT:
                means[row] = _mean(store.plane("raw/0", index))[columns // store.acquisition.upsample]
    spans = {name: maps.thickness(boundaries, name, store.spacing_um[1]) for name in maps.SPANS}
    return _packed({"slices": indices, "states": states, "read": plane_bytes * len(indices)}, {"enface": means} | spans)


def _mean(plane: np.ndarray) -> np.ndarray:
    """Of each A-scan. Sums of integers are several times faster than sums of floats."""
    small = plane.dtype.kind != "f" and plane.dtype.itemsize <= 2
    with np.errstate(all="ignore"):
        return (plane.sum(axis=0, dtype=np.int32 if small else np.float32) / len(plane)).astype(np.float32)


def _packed(fields: Mapping[str, Any], planes: Mapping[str, np.ndarray]) -> Response:
    """A header's length as a uint32, the header in JSON, and its arrays in order, each on a multiple of 8 bytes."""
    arrays = {
        name: np.ascontiguousarray(plane, plane.dtype if plane.dtype.name in BROWSER_TYPES else float)
        for name, plane in planes.items()
    }
    listed = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in arrays.items()]
    header = json.dumps({**fields, "arrays": listed}).encode()
    parts: list[Any] = [len(header).to_bytes(4, "little"), header, bytes(-(4 + len(header)) % 8)]
    for array in arrays.values():
        parts += [array.data, bytes(-array.nbytes % 8)]
    return Response(b"".join(parts), media_type="application/octet-stream")
