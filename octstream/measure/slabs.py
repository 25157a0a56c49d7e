"""A slab is the tissue between two boundaries. It has a thickness, and a picture from the front."""

import re
from dataclasses import dataclass

import numpy as np

from octstream.model.errors import InputError
from octstream.model.scan import BOUNDARIES, LAYERS, check_choice

# The boundaries above and below each layer. The ganglion cell complex is the first two layers.
SPANS = {**{layer: (n, n + 1) for n, layer in enumerate(LAYERS)}, "retina": (0, len(BOUNDARIES) - 1), "gcc": (0, 2)}
PROJECTIONS = ("mean", "max", "min")

_TOUCHING = 0.5  # rows by which two boundaries may cross and still be said to touch
_EDGE = re.compile(r"([a-z_/]+)(?:([+-]\d{1,6}(?:\.\d+)?)(um|μm|px)?)?")


def uncrossed(boundaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (8, ..., A-scan) rows: the same with NaN for each that crosses another, and 1, or -1 if upside down."""
    with np.errstate(invalid="ignore"):
        steps = np.sign(boundaries[1:] - boundaries[:-1]), np.sign(boundaries[-1:] - boundaries[:1])
        votes = sum(np.nansum(each, axis=(0, -1)) for each in steps)
        way = np.where(votes < 0, np.float32(-1), np.float32(1))[..., None]
        depths = boundaries * way
        above, below = depths.copy(), depths.copy()
        for k in range(1, len(depths)):
            np.fmax(above[k], above[k - 1], out=above[k])
            np.fmin(below[-1 - k], below[-k], out=below[-1 - k])
        return np.where((above - below <= _TOUCHING) & np.isfinite(depths), boundaries, np.float32("nan")), way


@dataclass(frozen=True)
class Edge:
    boundary: int
    offset: float = 0.0  # toward the choroid
    in_um: bool = True

    def rows(self, depth_um: float | None) -> float:
        """The offset in rows."""
        if not (self.offset and self.in_um):
            return self.offset
        if not depth_um:
            example = f"{BOUNDARIES[self.boundary]}{self.offset / 4:+.0f}px"
            raise InputError(f"an offset in µm needs the spacing in depth. Give that, or pixels, as in {example}")
        return self.offset / depth_um


@dataclass(frozen=True)
class Slab:
    name: str
    top: Edge
    bottom: Edge

    @classmethod
    def parse(cls, text: str) -> "Slab":
        """A layer, such as "inl", or two boundaries with offsets in µm or pixels, such as "ilm+10:ipl_inl-2px"."""
        name = "".join(str(text).casefold().replace("−", "-").split())
        if name in SPANS:
            return cls(name, *map(Edge, SPANS[name]))
        edges = [
            Edge(BOUNDARIES.index(boundary), float(found[2] or 0), found[3] != "px")
            for part in name.split(":")
            if (found := _EDGE.fullmatch(part)) and (boundary := found[1].replace("/", "_")) in BOUNDARIES
        ]
        if len(edges) != 2 or name.count(":") != 1:
            raise InputError(
                f"layer must be one of {', '.join(SPANS)}, or two of {', '.join(BOUNDARIES)} with any offsets, as in "
                f"ilm+10:ipl_inl or bruch:bruch+20px, not {str(text)[:60]!r}"
            )
        top, bottom = edges
        comparable = top.in_um == bottom.in_um or not (top.offset and bottom.offset)
        if top.boundary > bottom.boundary or (
            top.boundary == bottom.boundary and comparable and top.offset >= bottom.offset
        ):
            raise InputError(f"the slab {name} is empty. Name its inner side first; offsets count toward the choroid")
        return cls(name, top, bottom)

    @property
    def needs_spacing(self) -> bool:
        return any(edge.offset and edge.in_um for edge in (self.top, self.bottom))

    def thickness(self, boundaries: np.ndarray, depth_um: float | None) -> np.ndarray:
        """Along each A-scan of (8, ..., A-scan) rows, in µm or else in pixels. NaN where not found, or crossed."""
        top, bottom, way = self._sides(boundaries, depth_um)
        return np.maximum((bottom - top) * way, 0) * np.float32(depth_um or 1)

    def project(
        self, image: np.ndarray, boundaries: np.ndarray, depth_um: float | None, projection: str = "mean"
    ) -> np.ndarray:
        """One row of the en face picture: a float32 for each A-scan of a B-scan, and NaN where the slab is not found.

        The mean counts a pixel by how much of it is inside. A slab under a pixel thick, as in the pit, is taken as one.
        """
        check_choice("projection", projection, PROJECTIONS)
        top, bottom, way = self._sides(boundaries, depth_um)
        middle, half = (top + bottom) / 2, np.maximum((bottom - top) * way, 1) / 2
        start, stop = np.clip(middle - half, 0, len(image)), np.clip(middle + half, 0, len(image))
        if not (found := stop > start).any():
            return np.full(image.shape[1], np.nan, np.float32)
        first, end = int(start[found].min()), int(np.ceil(stop[found].max()))
        rows = np.arange(first, end, dtype=np.float32)[:, None]
        shares, pixels = np.fmax(np.minimum(stop - rows, 1) - np.maximum(start - rows, 0), 0), image[first:end]
        with np.errstate(all="ignore"):
            if projection == "mean":
                values = np.einsum("zx,zx->x", shares, pixels.astype(np.float32)) / (stop - start)
            else:
                values = getattr(np, f"f{projection}").reduce(np.where(shares >= 0.5, pixels, np.float32("nan")))
        return np.where(found, values, np.nan).astype(np.float32)

    def _sides(self, boundaries: np.ndarray, depth_um: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, way = uncrossed(boundaries)
        top, bottom = (rows[edge.boundary] + way * edge.rows(depth_um) for edge in (self.top, self.bottom))
        return top, bottom, way


def thicknesses(boundaries: np.ndarray, depth_um: float | None) -> dict[str, np.ndarray]:
    """`Slab.thickness` of each of SPANS, at the cost of one."""
    rows, way = uncrossed(boundaries)
    scale = way * np.float32(depth_um or 1)
    return {name: np.maximum((rows[bottom] - rows[top]) * scale, 0) for name, (top, bottom) in SPANS.items()}


def whole_depth(image: np.ndarray, projection: str = "mean") -> np.ndarray:
    """As `Slab.project`, over the whole of each A-scan. Sums of integers are several times faster than of floats."""
    check_choice("projection", projection, PROJECTIONS)
    small = image.dtype.kind != "f" and image.dtype.itemsize <= 2
    with np.errstate(all="ignore"):
        if projection == "mean":
            return (image.sum(axis=0, dtype=np.int32 if small else np.float32) / len(image)).astype(np.float32)
        return getattr(image, projection)(axis=0).astype(np.float32)
