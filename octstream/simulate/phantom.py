"""A synthetic retina whose every boundary and noiseless pixel is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates
from scipy.special import expit

FIELD_UM = 6000.0  # width of a B-scan
FLOOR_LEVEL, LEVELS_PER_DB = 86.0, 6.0  # the 8-bit logarithmic display scale

# Signal over the noise floor in dB, from the vitreous down to the choroid.
BANDS_DB = {
    "vitreous": -30.0, "nfl": 15.0, "gcl": 6.5, "ipl": 9.0, "inl": 3.5, "opl": 8.5, "onl": 0.5, "elm": 7.5,
    "myoid": 1.5, "ellipsoid": 18.5, "os": 9.0, "tips": 18.0, "gap": 14.5, "rpe": 20.0, "choroid": 10.0,
}  # fmt: skip
# The band that begins at each of the eight boundaries.
BOUNDARY_BANDS = ("nfl", "gcl", "inl", "opl", "onl", "ellipsoid", "tips", "choroid")
EDGE = {name: n - 1 for n, name in enumerate(BANDS_DB)}  # index of each band's upper edge


@dataclass(frozen=True)
class Phantom:
    """One eye, drawn from `seed`. Lesions are counts; each lies near the middle slice so that small volumes see it."""

    slices: int = 100
    depth: int = 450
    width: int = 900
    seed: int = 0
    depth_um: float | None = None  # for a pixel; by default 4 µm, or as much as fits the retina into a small frame
    slice_um: float = 50.0
    drusen: int = 0
    fluid: int = 0
    foci: int = 0
    nerve_head: bool = False
    tilt: float = 0.0  # µm of depth for each µm across, besides the eye's own
    motion_um: float = 12.0

    @property
    def spacing_um(self) -> tuple[float, float, float]:
        return self.slice_um, self.depth_um or max(4.0, 750 / self.depth), FIELD_UM / self.width

    def volume(self) -> np.ndarray:
        """(slice, depth, A-scan) uint8, with speckle."""
        return np.stack([self.frame(index) for index in range(self.slices)])

    def frame(self, index: int, repeat: int = 0) -> np.ndarray:
        """One acquired B-scan. Repeats show the same tissue with fresh speckle."""
        return self.speckled(self.clean(index), self._random(1, index, repeat))

    @staticmethod
    def speckled(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Fully developed speckle: exponential in intensity, and here of zero mean on the logarithmic scale."""
        speckle = np.log(random.standard_exponential(clean.shape, np.float32) + np.float32(1e-9)) + np.euler_gamma
        return np.clip(np.rint(clean + LEVELS_PER_DB * 10 / np.log(10) * speckle), 0, 255).astype(np.uint8)

    def boundaries(self, index: int) -> np.ndarray:
        """(8, A-scan) true rows, at which the layer below begins. NaN in the nerve head's canal and off the frame."""
        rows = self._edges(index)[[EDGE[band] for band in BOUNDARY_BANDS]] / self.spacing_um[1]
        rows[1:, self._canal(index) > 0.5] = np.nan
        return np.where((rows >= 0) & (rows <= self.depth), rows, np.nan).astype(np.float32)

    def clean(self, index: int) -> np.ndarray:
        """The (depth, A-scan) float32 image that endless averaging of `frame(index)` would give."""
        edges = self._edges(index).astype(np.float32)
        z = ((np.arange(self.depth, dtype=np.float32) + 0.5) * np.float32(self.spacing_um[1]))[:, None]
        rows = slice(*np.searchsorted(z[:, 0], [edges[0].min() - 40, edges[-1].max() + 700]))
        power = np.zeros((self.depth, self.width), np.float32)
        if rows.stop > rows.start:
            power[rows] = 10 ** (self._tissue_db(index, edges, z[rows]) / 10)
        image = FLOOR_LEVEL + LEVELS_PER_DB * 10 * np.log10(1 + power)
        blur = (2.6 / self.spacing_um[1], 6.0 / self.spacing_um[2])
        return gaussian_filter(image, blur, mode="nearest").astype(np.float32)

    def _tissue_db(self, index: int, edges: np.ndarray, z: np.ndarray) -> np.ndarray:
        x, y = self._position(index)
        levels = np.array(list(BANDS_DB.values())) + self._random(2).normal(0, 0.7, len(BANDS_DB))
        db = np.full((len(z), self.width), levels[0], np.float32)
        for edge, step in zip(edges, np.diff(levels).astype(np.float32), strict=True):
            db += step * np.clip((z - edge) / np.float32(self.spacing_um[1]) + 0.5, 0, 1)

        below = np.maximum(z - edges[-1], 0)
        choroid = np.minimum(below / 25, 1) * expit((260 - below) / 30)
        lumen = expit(4 * self._texture(3, x / 70, y / 110, (z - edges[-1]) / 28) - 0.5)
        db += 1.2 * self._texture(4, x / 16, y / 30, (z - edges[-1]) / 7) - below / 32 - 8 * choroid * lumen

        shadow = np.zeros(self.width)
        for centre, radius in self._vessels(y):
            shadow += np.exp(-(((x - centre) / radius) ** 2)) * radius / 5
            db += 5 * _blob(x - centre, z - edges[1] - radius / 2, radius, radius * 0.7)
        db -= np.minimum(shadow, 9) * expit((z - edges[EDGE["inl"]]) / 12)

        for cx, cy, size, place in self._lesions(5, self.fluid):
            level = edges[EDGE["inl"]] + place * (edges[EDGE["elm"]] - edges[EDGE["inl"]]) * 0.6
            db -= 22 * _blob(np.hypot(x - cx, y - cy), z - level - 15, 170 * size, 24 * size)
        for cx, cy, size, place in self._lesions(6, self.foci):
            level = edges[EDGE["inl"]] + place * (edges[EDGE["elm"]] - edges[EDGE["inl"]])
            db += 13 * _blob(np.hypot(x - cx, y - cy), z - level, 24 * size, 9 * size)

        canal = self._canal(index)
        inside = np.where(z > edges[0], 12 - (z - edges[0]) / 28, -30)
        return db + canal * (inside - db) + self._random(7).uniform(-2, 1.5)

    def _edges(self, index: int) -> np.ndarray:
        """(14, A-scan): the depth in µm at which each band begins."""
        x, y = self._position(index)
        random = self._random(8)
        radius = np.hypot(x - random.uniform(-250, 250), y)
        pit = 1 - np.exp(-((radius / random.uniform(380, 560)) ** 2))
        ring, cone = np.exp(-(((radius - 1050) / 900) ** 2)), np.exp(-((radius / 450) ** 2))
        nasal = expit((x * self._side - 900) / 650)
        thickness = np.array(
            [
                4 + pit * (9 + 34 * nasal + np.minimum(abs(y) / 70, 35)),
                pit * (22 + 30 * ring),
                1 + pit * (31 + 10 * ring),
                1 + pit * (28 + 14 * ring),
                2 + pit * (22 + 5 * ring),
                56 + 48 * np.exp(-((radius / 800) ** 2)),
                *(um + more * cone for um, more in ((6, 0), (17, 3), (13, 0), (13, 13), (13, 0), (6, 0), (19, 0))),
            ]
        )
        thickness *= random.normal(1, 0.07, (len(thickness), 1))
        for n in range(1, 5):  # each inner boundary wanders a little, between neighbours that stay put
            wander = np.clip(self._texture(9, x / 45, y / 90, np.full(self.width, 5.0 * n)), -3, 3)
            wander *= 0.08 * np.minimum(thickness[n], thickness[n + 1])
            thickness[n : n + 2] += wander, -wander
        for cx, cy, size, _ in self._lesions(5, self.fluid):
            thickness[[3, 5]] += 22 * size * np.exp(-((np.hypot(x - cx, y - cy) / (300 * size)) ** 2))
        for cx, cy, size, _ in self._lesions(10, self.drusen):
            dome = 42 * size * np.exp(-((np.hypot(x - cx, y - cy) / (130 * size)) ** 2))
            thickness[-1] += dome
            thickness[5] = np.maximum(thickness[5] - 0.6 * dome, 15)

        span = self.depth * self.spacing_um[1]
        bruch = min(0.33 * span + 260, span - 130) + (random.uniform(-0.012, 0.012) + self.tilt) * x
        bruch += self._motion[index % len(self._motion)] - (x**2 + y**2) / random.uniform(90_000, 300_000)
        edges = bruch - np.cumsum(np.vstack([np.zeros(self.width), thickness[::-1]]), axis=0)[::-1]
        if self.nerve_head:
            edges[0] += 330 * np.exp(-((self._from_nerve(index) / 330) ** 2))
        return edges

    def _from_nerve(self, index: int) -> np.ndarray:
        x, y = self._position(index)
        return np.hypot(x - 1900 * self._side, y)

    def _canal(self, index: int) -> np.ndarray:
        return expit((650 - self._from_nerve(index)) / 25) if self.nerve_head else np.zeros(self.width)

    def _vessels(self, y: float) -> list[tuple[float, float]]:
        random = self._random(11)
        starts = random.uniform(700, 2900, 7) * random.choice([-1, 1], 7)
        centres = starts + random.uniform(-0.4, 0.4, 7) * y + 90 * np.sin(y / 400 + random.uniform(0, 6, 7))
        return list(zip(centres, random.uniform(14, 42, 7), strict=True))

    def _lesions(self, kind: int, count: int) -> np.ndarray:
        """Rows of x, y, relative size and relative depth."""
        reach = min(self.slices * self.slice_um / 4, 900)
        return self._random(kind).uniform([-2100, -reach, 0.7, 0.1], [2100, reach, 1.5, 0.9], (count, 4))

    def _texture(self, kind: int, x: np.ndarray, y: float, z: np.ndarray) -> np.ndarray:
        """Smooth unit-variance noise, fixed in the tissue; coordinates are in correlation lengths."""
        plane = self._lattice[int(y // 1 + 3 * kind) % 32], self._lattice[int(y // 1 + 1 + 3 * kind) % 32]
        mixed = plane[0] * np.cos(y % 1 * np.pi / 2) + plane[1] * np.sin(y % 1 * np.pi / 2)
        return map_coordinates(mixed, np.broadcast_arrays(2 * z % 127, 2 * x % 511), order=1)

    def _position(self, index: int) -> tuple[np.ndarray, float]:
        x = (np.arange(self.width) - self.width / 2) * self.spacing_um[2]
        return x, (index - self.slices // 2) * self.slice_um

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])

    @cached_property
    def _side(self) -> int:
        return 1 if self._random(12).random() < 0.5 else -1

    @cached_property
    def _motion(self) -> np.ndarray:
        walk = gaussian_filter1d(self._random(13).normal(size=512), 1.5, mode="wrap")
        return self.motion_um * walk / walk.std()

    @cached_property
    def _lattice(self) -> np.ndarray:
        noise = gaussian_filter(self._random(14).standard_normal((32, 128, 512), np.float32), (0, 1, 1), mode="wrap")
        return noise / noise.std()


def _blob(across: np.ndarray, down: np.ndarray, half_width: float, half_height: float) -> np.ndarray | float:
    """A soft-edged ellipse: 1 inside, 0 outside."""
    (near,) = np.nonzero(abs(across) < 1.5 * half_width)
    if not len(near):
        return 0.0
    blob = np.zeros(down.shape, np.float32)
    blob[:, near] = expit(12 * (1 - np.hypot(across[near] / half_width, down[:, near] / half_height)))
    return blob
