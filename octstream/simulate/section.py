"""The tissue along one line of A-scans, and the painting of it. Depths are in µm, and brightness is in dB."""

from dataclasses import dataclass, field

import numpy as np

from octstream.kernels.jit import kernel
from octstream.simulate.textures import SIDE, along, bore, foam, smooth_noise

BANDS = (
    VITREOUS, NFL, GCL, IPL, INL, OPL, ONL, ELM, MYOID, ELLIPSOID, OS, SUBRETINAL, TIPS, GAP, RPE, SUB_RPE, BRUCH,
    CAPILLARIS, CHOROID, SCLERA, ORBIT,
) = range(21)  # fmt: skip
DARKEST = -14.0  # over the noise floor: what reflects nothing


@dataclass
class Section:
    """Most arrays are (band, A-scan). Lesions change them in place."""

    x: np.ndarray
    y: np.ndarray
    floor: np.ndarray  # the depth of the lower edge of Bruch's membrane
    thickness: np.ndarray  # that of the vitreous and of the orbit is not used
    levels: np.ndarray  # over the noise floor
    blotches: np.ndarray  # the strength of each band's coarse texture
    softness: np.ndarray  # the width of each band's upper edge
    grain: np.ndarray  # the sizes of the textures, across and in depth: fine, coarse, the choroid's, and the cysts'
    origins: np.ndarray  # (4, 3): where each begins in its lattice
    fine: float = 1.2  # the strength of the fine texture
    fading: float = 1 / 32  # dB lost in each µm below Bruch's membrane
    lumina: np.ndarray = field(init=False)  # how much darker the choroid's vessels are
    missing: np.ndarray = field(init=False)  # (8, A-scan): the boundaries that are not there
    fluid: np.ndarray = field(init=False)  # each band's label in `FLUIDS`
    ragged: np.ndarray = field(init=False)  # what moves each upper edge in the picture, but not its boundary
    strands: np.ndarray = field(init=False)  # the strength of each band's texture of upright strands
    dimming: np.ndarray = field(init=False)  # how much darker each band is at its bottom than at its top
    strand_um: tuple[float, float] = (25.0, 60.0)  # that texture's size, across and in depth
    # For each row of cysts: its top and bottom as bands with a fraction, how full it is, how far its cysts have run
    # together, and their brightness. Each is a number or has a value for each A-scan.
    cysts: list[tuple] = field(default_factory=list)
    # For each spot, vessel or membrane: its distance from each A-scan in radii, its depth as a band with a fraction,
    # µm more, its half height, its brightness, and the shadow that it casts.
    marks: list[tuple] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.lumina, self.missing = np.zeros(len(self.x)), np.zeros((8, len(self.x)), bool)
        self.fluid, self.ragged = np.zeros(self.levels.shape, np.uint8), np.zeros(self.levels.shape)
        self.strands, self.dimming = np.zeros((2, *self.levels.shape))

    def tops(self) -> np.ndarray:
        """The depth at which each band begins."""
        tops = np.cumsum(self.thickness, axis=0) - self.thickness
        return tops + (self.floor - tops[CAPILLARIS])

    def boundaries(self) -> np.ndarray:
        """(8, A-scan) depths. OS/RPE lies low in the band in which the photoreceptors' tips meet the RPE."""
        depths = self.tops()[[NFL, GCL, INL, OPL, ONL, ELLIPSOID, TIPS, CAPILLARIS]]
        depths[6] += 0.8 * self.thickness[TIPS]
        return depths

    def paint(self, first: np.ndarray, step: float, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The brightness and the fluid labels, as (A-scan, row). Each A-scan's rows begin at its depth in `first`."""
        tops = np.maximum.accumulate(self.tops() + self.ragged)
        cysts, marks = (
            np.empty((len(listed), size, len(self.x))) for listed, size in ((self.cysts, 5), (self.marks, 6))
        )
        for table, listed in ((cysts, self.cysts), (marks, self.marks)):
            for block, values in zip(table, listed, strict=True):
                for row, value in zip(block, values, strict=True):
                    row[...] = value
        image, fluid = np.empty((len(self.x), rows), np.float32), np.zeros((len(self.x), rows), np.uint8)
        places = np.stack([self.x, self.y, first, self.floor, self.lumina])
        levels = np.maximum(self.levels, DARKEST)
        bands = tops, levels, self.blotches, self.strands, self.dimming, self.softness, self.fluid
        grain, origins = np.vstack([self.grain, self.strand_um]), np.vstack([self.origins, self.origins[0, ::-1]])
        textures = smooth_noise(), foam() if self.cysts else smooth_noise(), grain, origins
        _paint(places, float(step), bands, textures, float(self.fine), float(self.fading), cysts, marks, image, fluid)
        return image, fluid


@kernel
def _paint(
    places: np.ndarray,
    step: float,
    bands: tuple[np.ndarray, ...],
    textures: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    fine: float,
    fading: float,
    cysts: np.ndarray,
    marks: np.ndarray,
    image: np.ndarray,
    fluid: np.ndarray,
) -> None:
    tops, levels, blotches, strands, dimming, softness, kinds = bands
    noise, cells, grain, origins = textures
    rows, lines = image.shape[1], np.empty((len(grain), SIDE + 1), np.float32)
    steps, shadows = np.empty(rows + 1), np.empty(rows + 1)
    for x in range(len(image)):
        first, floor, column, edges = places[2, x], places[3, x], image[x], tops[:, x]
        for n in range(len(grain)):
            across, ahead = places[0, x] / grain[n, 0], places[1, x] / grain[n, 0]
            u, v = origins[n, 0] + 0.95 * across + 0.3 * ahead, origins[n, 1] + 0.95 * ahead - 0.3 * across
            bore(cells if n == 3 else noise, u, v, lines[n])
        for z in range(rows + 1):
            steps[z] = shadows[z] = 0

        # The bands: each edge is a ramp, which goes into `steps` as differences from row to row.
        for band in range(1, len(edges)):
            at, width, done = (edges[band] - first) / step, max(softness[band, x] / step, 1.0), 0.0
            start = min(max(int(at - width / 2 - 0.5), 0), rows)
            for z in range(start, min(max(int(at + width / 2 + 1.5), start), rows) + 1):
                share = min(max((z + 0.5 - at) / width + 0.5, 0.0), 1.0)
                steps[z] += (levels[band, x] - levels[band - 1, x]) * (share - done)
                done = share
        level, band = levels[0, x], 0
        for z in range(rows):
            depth = first + (z + 0.5) * step
            while band < len(edges) - 1 and depth >= edges[band + 1]:
                band += 1
            level, below = level + steps[z], depth - floor
            value = level - max(below, 0.0) * fading
            if value > DARKEST:
                value += fine * along(lines[0], origins[0, 2] + below / grain[0, 1])
                value += blotches[band, x] * along(lines[1], origins[1, 2] + below / grain[1, 1])
            if strands[band, x] or dimming[band, x]:
                value += strands[band, x] * max(along(lines[4], origins[4, 2] + below / grain[4, 1]), -0.7)
                value -= dimming[band, x] * ((depth - edges[band]) / (edges[band + 1] - edges[band]) - 0.5)
            if band == CHOROID:
                vessel = min(max(1.2 * along(lines[2], origins[2, 2] + below / grain[2, 1]) + 0.4, 0.0), 1.0)
                value -= places[4, x] * vessel * min((depth - edges[band]) / 40, (edges[band + 1] - depth) / 25, 1.0)
            column[z], fluid[x, z] = value, kinds[band, x]

        for cyst in cysts:
            top, bottom = _depth(edges, cyst[0, x]), _depth(edges, cyst[1, x])
            if cyst[2, x] <= 0 or bottom - top < 8:
                continue
            for z in range(max(int((top - first) / step), 0), min(int((bottom - first) / step) + 1, rows)):
                depth = first + (z + 0.5) * step
                middle = max(1 - (2 * (depth - top) / (bottom - top) - 1) ** 2, 0.0)
                room = along(lines[3], origins[3, 2] + (depth - floor) / grain[3, 1]) + cyst[3, x]
                room *= 1 + 0.2 * along(lines[1], origins[1, 2] + (depth - floor) / grain[1, 1])
                share = min(max((room * middle * cyst[2, x] - 0.22) * 7 + 0.5, 0.0), 1.0)
                column[z] += share * (min(cyst[4, x], column[z]) - column[z])
                fluid[x, z] = 1 if share > 0.5 else fluid[x, z]

        for mark in marks:
            if mark[0, x] >= 1:
                continue
            chord, centre = np.sqrt(1 - mark[0, x] ** 2), (_depth(edges, mark[1, x]) + mark[2, x] - first) / step
            half = mark[3, x] * chord / step
            for z in range(max(int(centre - half - 1), 0), min(int(centre + half + 2), rows)):
                share = max(min(z + 1.0, centre + half) - max(float(z), centre - half), 0.0) * min(2 * chord, 1.0)
                column[z] += share * (mark[4, x] - column[z])
                fluid[x, z] = 0 if share > 0.5 else fluid[x, z]
            for k in range(3):
                shadows[min(max(int(centre + half * (1 + k) / 1.5), 0), rows)] += mark[5, x] * chord / 3
        shadow = 0.0
        for z in range(rows):
            shadow = min(shadow + shadows[z], 22.0)
            column[z] = max(column[z] - shadow, DARKEST)


@kernel
def _depth(edges: np.ndarray, place: float) -> float:
    """Of a place that is a band, and a fraction of the way through it."""
    return edges[int(place)] + (place - int(place)) * (edges[int(place) + 1] - edges[int(place)])
