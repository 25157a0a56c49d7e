"""What the page is told of a volume, and given of a slice. Pixels go as they are stored: the browser draws them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from octstream.measure.display import BSCAN, Stretch, sample
from octstream.model.outputs import OUTPUTS
from octstream.model.scan import Acquisition
from octstream.store.chunks import DamagedError
from octstream.store.layout import ABSENT, ENHANCED
from octstream.store.reader import StoredVolume
from octstream.viewer.live import Aim

BROWSER_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
DRAWN = ("enhanced", "boundaries", "confidence", "fluid")  # of a slice's outputs

Fields = dict[str, Any]
Planes = dict[str, np.ndarray]


def spacing_um(store: StoredVolume) -> tuple[float | None, float | None, float | None]:
    """Unknown, where what was declared cannot be true of the retina."""
    return (None, None, None) if store.attributes["false_spacing"] else store.spacing_um


def describe(store: StoredVolume) -> Fields:
    """`states` has a digit for each slice, as in the store's `state`. `flagged` has runs, as [first, last]."""
    attributes: Mapping[str, Any] = store.attributes
    states = store.state
    if attributes["state"] == "open":  # its arrays are longer than the scan, where the scanner gave no count
        states = states[: max(attributes["count"] or 0, len(states.tobytes().rstrip(b"\0")))]
    kept = "uid", "volume", "state", "sealed", "expected", "created", "method", "segmenter", "verdict"
    warnings = [*attributes["doubts"], *attributes["warnings"], attributes["false_spacing"]]
    if attributes["open_ended"]:
        warnings.append("the scanner gave neither a count nor an end, so its last frames may be missing")
    if lost := attributes["missing_repeats"]:
        warnings.append(f"{lost:,} of its repeated frames did not come")
    return (
        {key: attributes.get(key) for key in kept}
        | _geometry(store.frame_shape, store.dtype, store.acquisition)
        | {
            "spacing_um": spacing_um(store),
            "states": (states + ord("0")).tobytes().decode(),
            "flagged": {reason: _runs(indices) for reason, indices in attributes["flagged"].items()},
            "warnings": list(filter(None, warnings)),
            "outputs": list(store.outputs),
            "masks": _masks(store),
        }
    )


def masks_stamp(store: StoredVolume) -> list[int]:
    """Changes when a service writes a slice of its labels."""
    with suppress(OSError):
        return [(store.path / "labels" / name / "written").stat().st_mtime_ns for name in _masks(store)]
    return []


def _masks(store: StoredVolume) -> list[str]:
    with suppress(DamagedError):  # a service's fault must not hide the scan
        return store.label_names()
    return []


def describe_aim(aim: Aim) -> Fields:
    """As `describe`, with the figures to aim by."""
    geometry = _geometry(aim.raw.shape, aim.raw.dtype, aim.acquisition)
    return (
        geometry
        | {key: aim.slice.notes.get(key) for key in ("signal_db", "retina_row", "flags")}
        | {"uid": f"aim {geometry} {aim.volume}", "volume": aim.volume, "outputs": list(OUTPUTS), "masks": []}
    )


def _geometry(shape: Sequence[int], dtype: np.dtype, acquisition: Acquisition) -> Fields:
    return {key: getattr(acquisition, key) for key in ("upsample", "pattern", "eye", "headings")} | {
        "depth": shape[0],
        "width": shape[1] * acquisition.upsample,
        "dtype": dtype.name,
        "spacing_um": acquisition.output_spacing_um,
    }


def _runs(indices: Sequence[int]) -> list[tuple[int, int]]:
    groups = (list(run) for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1]) for run in groups]


def raw_plane(store: StoredVolume, index: int) -> np.ndarray:
    """A slice's frame, turned the way of its enhanced image."""
    from octstream.prepare.sweeps import is_backward

    frame = store.plane("raw/0", index)
    return frame[:, ::-1] if is_backward(store, store.acquisition, index) else frame


def stored_slice(store: StoredVolume, index: int) -> tuple[Fields, Planes]:
    """Whatever there is of a slice. What is damaged is named, and does not keep the rest from being shown."""
    state, planes, labels, damaged, notes = int(store.state[index]), {}, {}, [], {}
    outputs = [name for name in DRAWN if name in store.outputs and state == ENHANCED]
    for name in ["raw"] * (state != ABSENT) + outputs:
        try:
            planes[name] = raw_plane(store, index) if name == "raw" else store.plane(OUTPUTS[name].node, index)
        except DamagedError:
            damaged.append(name)
    if "confidence" in damaged:  # or every boundary would look sure
        planes.pop("boundaries", None)
    for name in _masks(store):
        try:
            labels[name] = store.read_labels(name, index)
        except DamagedError:
            damaged.append(name)
    with suppress(DamagedError):  # the volume's verdict still has the reasons
        notes = store.notes(index) if state == ENHANCED else {}
    fields, planes = _with_masks(planes, labels, notes)
    return fields | {"index": index, "key": index, "state": state, "damaged": damaged}, planes


def aimed_slice(aim: Aim) -> tuple[Fields, Planes]:
    planes = {name: array for name, array in aim.slice.arrays().items() if name in DRAWN}
    fields, planes = _with_masks(planes | {"raw": aim.raw}, {}, aim.slice.notes)
    return fields | {"aim": describe_aim(aim), "key": aim.time, "damaged": []}, planes


def _with_masks(
    planes: Planes, labels: Mapping[str, np.ndarray | None], notes: Mapping[str, Any]
) -> tuple[Fields, Planes]:
    """Of a mask, only the rows from its first label to its last are sent."""
    masks: list[Fields] = []
    for name, mask in {"fluid": planes.pop("fluid", None), **labels}.items():
        if mask is not None and (rows := np.flatnonzero(mask.any(axis=1))).size:
            planes[array := f"mask{len(masks)}"] = mask[rows[0] : rows[-1] + 1]
            masks.append({"name": name, "array": array, "top": int(rows[0])})
    return {"masks": masks, "flags": notes.get("flags", []), "segmenter_failed": "segmenter_failed" in notes}, planes


def window(frame: np.ndarray, declared: Acquisition, *, guess_scale: bool) -> Fields | None:
    """The values to show as black and white, and whether to take logarithms between. None for a blank frame."""
    stretch = Stretch.of(frame, BSCAN, within=declared.range, log=declared.scale == "linear")
    if stretch.flat:
        return None
    if guess_scale and not declared.scale and looks_linear(frame):
        stretch = Stretch.of(frame, BSCAN, within=declared.range, log=True)
    return asdict(stretch) | {"settled": bool(declared.scale or guess_scale)}


def looks_linear(frame: np.ndarray) -> bool:
    from octstream.prepare.bscan import decode

    return bool(decode(sample(frame), Acquisition()).encoding.linear)


def packed(fields: Mapping[str, Any], planes: Mapping[str, np.ndarray]) -> bytes:
    """A header's length as a uint32, the header in JSON, and its arrays in order, each on a multiple of 8 bytes."""
    arrays = {
        name: np.ascontiguousarray(plane, plane.dtype.name if plane.dtype.name in BROWSER_TYPES else float)
        for name, plane in planes.items()
    }
    listed = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in arrays.items()]
    header = json.dumps({**fields, "arrays": listed}).encode()
    parts: list[Any] = [len(header).to_bytes(4, "little"), header, bytes(-(4 + len(header)) % 8)]
    for array in arrays.values():
        parts += [array.data, bytes(-array.nbytes % 8)]
    return b"".join(parts)
