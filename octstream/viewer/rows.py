"""Pictures of a volume that have a row for each slice: en face, thickness, and a section across the slices."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import numpy as np

from octstream.measure.slabs import Slab, whole_depth
from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS
from octstream.model.scan import BOUNDARIES
from octstream.model.verdicts import CONFIDENT
from octstream.store.chunks import DamagedError
from octstream.store.layout import ABSENT, ENHANCED
from octstream.store.reader import StoredVolume
from octstream.viewer.views import Fields, Planes, raw_plane, spacing_um

MAP_COLUMNS, SECTION_ROWS = 1024, 2048  # a larger picture is sampled
MOST_BYTES, MOST_ROWS = 8 * 2**20, 128  # that one request reads
WHOLE, FLUID = "whole", "fluid"  # beside the slabs, and beside the layers


class _Slice:
    """Reads a slice's planes as they are asked for, and counts their bytes."""

    def __init__(self, store: StoredVolume, index: int, state: int) -> None:
        self._store, self._index, self.is_enhanced = store, index, state == ENHANCED
        self.bytes = 0

    def output(self, name: str) -> np.ndarray:
        plane = self._store.plane(OUTPUTS[name].node, self._index)
        self.bytes += plane.nbytes
        return plane

    def notes(self) -> Fields:
        return self._store.notes(self._index)

    def image(self, ascans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Enhanced or else raw, and where these enhanced A-scans are in it."""
        if self.is_enhanced:
            return self.output("enhanced"), ascans
        frame = raw_plane(self._store, self._index)
        self.bytes += frame.nbytes
        return frame, ascans // self._store.acquisition.upsample


class Picture(Protocol):
    blank: Planes  # a row of each array, for a slice that gives none

    def row(self, found: _Slice) -> Planes: ...


def _sampled(length: int, most: int) -> np.ndarray:
    step = math.ceil(length / most)
    return np.minimum(np.arange(0, length, step) + step // 2, length - 1)


def _map_ascans(store: StoredVolume) -> np.ndarray:
    return _sampled(store.frame_shape[1] * store.acquisition.upsample, MAP_COLUMNS)


def _unknown(length: int) -> np.ndarray:
    return np.full(length, np.nan, np.float32)


class EnFace:
    def __init__(self, store: StoredVolume, slab: str) -> None:
        self._slab = None if slab == WHOLE else Slab.parse(slab)
        self._ascans, self._depth_um = _map_ascans(store), spacing_um(store)[1]
        self.blank = {"values": _unknown(len(self._ascans))}

    def row(self, found: _Slice) -> Planes:
        if self._slab is None:
            image, ascans = found.image(self._ascans)
            return {"values": whole_depth(image)[ascans]}
        if not found.is_enhanced:
            return {}
        values = self._slab.project(found.output("enhanced"), found.output("boundaries"), self._depth_um)
        return {"values": values[self._ascans]}


class Thickness:
    """Of a layer, or of all the fluid along an A-scan."""

    def __init__(self, store: StoredVolume, layer: str) -> None:
        if layer == FLUID and FLUID not in store.outputs:
            raise InputError("This store is older than the fluid output. `octstream enhance` makes one with it.")
        self._slab = None if layer == FLUID else Slab.parse(layer)
        self._ascans, self._depth_um = _map_ascans(store), spacing_um(store)[1]
        self._has_confidence = "confidence" in store.outputs
        self.blank = {"values": _unknown(len(self._ascans)), "doubtful": np.zeros(len(self._ascans), np.uint8)}

    def row(self, found: _Slice) -> Planes:
        if not found.is_enhanced:
            return {}
        boundaries = found.output("boundaries")
        if self._slab is None:
            if found.notes().get("no_fluid"):  # the segmenter does not look for it
                return {}
            heights = np.count_nonzero(found.output(FLUID), axis=0) * (self._depth_um or 1)
            return {"values": np.where(np.isfinite(boundaries).any(axis=0), heights, np.nan)[self._ascans]}
        row = {"values": self._slab.thickness(boundaries, self._depth_um)[self._ascans]}
        if self._has_confidence:
            confidence = found.output("confidence")[[self._slab.top.boundary, self._slab.bottom.boundary]]
            row["doubtful"] = confidence.min(axis=0)[self._ascans] < CONFIDENT
        return row


class Section:
    """One A-scan of each slice, with its boundaries."""

    def __init__(self, store: StoredVolume, ascan: int) -> None:
        if ascan >= store.frame_shape[1] * store.acquisition.upsample:
            raise InputError(f"this volume has no A-scan {ascan}")
        self._ascan, self._depths = ascan, _sampled(store.frame_shape[0], SECTION_ROWS)
        self._curves = [name for name in ("boundaries", "confidence") if name in store.outputs]
        self.blank = {"values": _unknown(len(self._depths))} | dict.fromkeys(self._curves, _unknown(len(BOUNDARIES)))

    def row(self, found: _Slice) -> Planes:
        image, ascan = found.image(np.array(self._ascan))
        curves = {name: found.output(name)[:, self._ascan] for name in self._curves if found.is_enhanced}
        return {"values": image[self._depths, ascan]} | curves


def rows(store: StoredVolume, picture: Picture, indices: Sequence[int]) -> tuple[Fields, Planes]:
    """The rows of the first few of these slices. That of a damaged one is blank, and is named."""
    fields: Fields = {"slices": [], "states": [], "flags": [], "damaged": [], "read": 0}
    made, states = [], store.state
    for index in indices[:MOST_ROWS]:
        found, row, flags = _Slice(store, index, state := int(states[index])), {}, []
        try:
            row = picture.row(found) if state != ABSENT else {}
        except DamagedError:
            fields["damaged"].append(index)
        if found.is_enhanced and store.attributes["state"] == "open":  # later, the verdict has them
            with suppress(DamagedError):
                flags = found.notes().get("flags", [])
        made.append(picture.blank | row)
        for key, value in {"slices": index, "states": state, "flags": flags}.items():
            fields[key].append(value)
        fields["read"] += found.bytes
        if fields["read"] >= MOST_BYTES:
            break
    with np.errstate(over="ignore"):
        return fields, {name: np.array([row[name] for row in made], each.dtype) for name, each in picture.blank.items()}
