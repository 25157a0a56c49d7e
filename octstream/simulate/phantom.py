"""A synthetic retina whose every boundary, pool of fluid and noiseless pixel is known."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from octstream.simulate import section as band
from octstream.simulate.disease import Disease
from octstream.simulate.eye import NERVE_UM, Eye
from octstream.simulate.look import FLOOR_LEVEL as FLOOR_LEVEL
from octstream.simulate.look import LEVELS_PER_DB as LEVELS_PER_DB
from octstream.simulate.look import Look
from octstream.simulate.section import Section
from octstream.simulate.textures import fields

FIELD_UM = 6000.0  # the usual width of a B-scan
CIRCLE_UM = 1730.0  # the radius of a circle scan


@dataclass(frozen=True)
class Phantom(Disease):
    """One eye, drawn from `seed`, and a scan of it. Slice 0 is superior, and A-scan 0 is on the left of the fundus.

    It also takes the keywords of `Disease`, such as `drusen=4`, `oedema=1` or `hole=True`.

    Examples
    --------
    >>> eye = Phantom(slices=5, depth=300, width=400, oedema=1)
    >>> eye.volume().shape, eye.boundaries(2).shape
    ((5, 300, 400), (8, 400))
    """

    slices: int = 100
    depth: int = 450
    width: int = 900
    seed: int = 0
    depth_um: float | None = None  # for a pixel; by default 4 µm, or as much as fits the retina into a small frame
    slice_um: float = 50.0
    nerve_head: bool = False  # brings it into the usual field, nearer the fovea than it really is
    tilt: float = 0.0  # µm of depth for each µm across, besides the eye's own
    motion_um: float = 12.0
    field_um: float = FIELD_UM
    centre_um: tuple[float, float] = (0.0, 0.0)  # of the scan: toward the nerve head, and toward inferior
    eye: str | None = None  # "OD" or "OS"; by default the seed decides
    pattern: str = "raster"  # or "circle": round the nerve head from temporal, through superior
    bend: float = 0.0  # µm by which the retina rises 3 mm from the centre, besides the eye's own curve
    shift_um: float = 0.0  # moves the retina down the frame. What passes the top edge folds back over it
    varied: bool = False  # proportions and brightness as wide as real eyes', and not near the textbook's
    look: Look = field(default_factory=Look)

    @classmethod
    def random(cls, seed: int, **fixed: Any) -> Self:
        """Any eye, with any diseases, anywhere that a scanner looks. `fixed` sets the size, or anything else."""
        random = np.random.default_rng([seed, 99])
        uniform, chance = random.uniform, random.random

        def some(share: float, most: int) -> int:
            return int(random.integers(1, most + 1)) * (chance() < share)

        kind, place = chance(), chance()
        diabetic, aged = kind < 0.42, 0.36 < kind < 0.64
        drawn: dict[str, Any] = {
            "oedema": some(0.85 * diabetic, 3),
            "fluid": some(0.35 if diabetic else 0.05, 5),
            "foci": some(0.8 if diabetic else 0.15, 30),
            "exudates": some(0.55 * diabetic, 4),
            "disorganised": some(0.6 if diabetic else 0.08, 3),
            "subretinal": some(0.3 if aged else 0.18 * diabetic, 2),
            "drusen": some(0.7 * aged, 14),
            "detachments": some(0.35 * aged, 2),
            "atrophy": some(0.3 if aged else 0.03, 3),
            "lost_photoreceptors": some(0.4 if diabetic or aged else 0.1, 4),
            "hyaloid": chance() < 0.3,
            "membrane": chance() < 0.12,
            "hole": (hole := chance() < 0.035),
            "deposits": some(0.3 if aged else 0.04, 3),
            "nerve_fibre": uniform(0.3, 1.6) if chance() < 0.25 else uniform(0.85, 1.25),
            "field_um": uniform(5000, 9500) if chance() < 0.75 else 2500 * 6 ** chance(),
            "centre_um": (random.normal(0, 300), random.normal(0, 1400) * (chance() < 0.5 and not hole)),
            "tilt": random.normal(0, 0.04),
            "bend": random.normal(60, 110),
            "slices": 1,
            "myopia": chance() < (0.2 if place < 0.19 else 0.04),
            "occlusion": kind < 0.04 and place > 0.25 and not hole,
        }
        if place < 0.19:
            drawn |= {"centre_um": (uniform(1500, 5000), random.normal(0, 400)), "field_um": uniform(5000, 13000)}
            drawn |= {"tilt": random.normal(0, 0.12), "bend": uniform(0, 600)}
            drawn |= {"oedema": drawn["oedema"] * (chance() < 0.3), "detachments": 0}
        elif place < 0.25:
            drawn["pattern"] = "circle"
        return cls(seed=seed, varied=True, **(drawn | fixed))

    @property
    def spacing_um(self) -> tuple[float, float, float]:
        length = 2 * np.pi * CIRCLE_UM if self.pattern == "circle" else self.field_um
        return self.slice_um, self.depth_um or max(4.0, 750 / self.depth), length / self.width

    @property
    def side(self) -> str:
        """Which eye it is: "OD" or "OS"."""
        return "OD" if self._eye.side > 0 else "OS"

    @property
    def fovea(self) -> tuple[float, float]:
        """Its slice and A-scan in a raster."""
        x, y = self._eye.fovea_x - self._eye.side * self.centre_um[0], -self.centre_um[1]
        return self.slices // 2 + y / self.slice_um, self.width / 2 + x / self.spacing_um[2]

    def volume(self) -> np.ndarray:
        """(slice, depth, A-scan) uint8, with speckle."""
        return np.stack([self.frame(index) for index in range(self.slices)])

    def frame(self, index: int, repeat: int = 0) -> np.ndarray:
        """One acquired B-scan. Repeats show the same tissue with fresh speckle."""
        image = self.look.noisy(self.clean(index), self._eye.random(0, index, repeat).generator)
        self.look.exported(image, self._eye.random(16).generator)
        return _as_bytes(image)

    @staticmethod
    def speckled(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A single frame of any clean image."""
        return _as_bytes(Look().noisy(clean, random))

    def clean(self, index: int) -> np.ndarray:
        """The (depth, A-scan) float32 image that endless averaging of `frame(index)` would give."""
        power = self.power(self.section(index), np.zeros(self.width), self.depth)[0]
        return self.look.clean(power, self.spacing_um[1:])

    def boundaries(self, index: int) -> np.ndarray:
        """(8, A-scan) true rows, at which the layer below begins. NaN where there is none, and off the frame."""
        section = self.section(index)
        rows = section.boundaries() / self.spacing_um[1]
        rows[:, : int(self.look.fundus * self.width)] = np.nan
        return np.where((rows >= 0) & (rows <= self.depth) & ~section.missing, rows, np.nan).astype(np.float32)

    def fluid_labels(self, index: int) -> np.ndarray:
        """The true (depth, A-scan) labels of `FLUIDS`."""
        return self.power(self.section(index), np.zeros(self.width), self.depth)[1]

    def power(self, section: Section, first_um: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The power over the noise floor, and the fluid labels, in so many rows from these depths of each A-scan."""
        step = self.spacing_um[1]
        db, fluid = section.paint(first_um, step, rows)
        if (section.tops()[band.NFL] + first_um).min() < 0:  # a spectrometer cannot tell a depth from its negative
            db = np.maximum(db, section.paint(-first_um - rows * step, step, rows)[0][:, ::-1])
        power = np.exp(np.ascontiguousarray(db.T) * np.float32(np.log(10) / 10))
        return np.maximum(power - np.float32(10 ** (band.DARKEST / 10)), 0), np.ascontiguousarray(fluid.T)

    def section(self, index: int) -> Section:
        """The tissue that a slice shows. Depths count from the top of the frame."""
        eye, draw = self._eye, self._eye.random(3)
        across = (np.arange(self.width) - self.width / 2) * self.spacing_um[2]
        ahead = (index - self.slices // 2) * self.slice_um
        span = self.depth * self.spacing_um[1]
        floor = min(0.33 * span + 260, span - 130) + self.shift_um + self._walk[index % len(self._walk)]
        tilt, bend = draw(-0.012, 0.012) + self.tilt, 9e6 / draw(90_000, 300_000) + self.bend
        if self.pattern == "circle":
            angle = 2 * np.pi * np.arange(self.width) / self.width
            x, y = eye.nerve_x - eye.side * CIRCLE_UM * np.cos(angle), -CIRCLE_UM * np.sin(angle)
            floors = floor + (tilt * CIRCLE_UM + draw(0, 120, 30)) * np.cos(angle + draw(0, 6))
        else:
            x, y = across + eye.side * self.centre_um[0], np.full(self.width, ahead + self.centre_um[1])
            floors = floor + tilt * across - bend * (across**2 + ahead**2) / 9e6
        waves, shade, lashes = fields(draw.generator, x, y, draw(900, 3000), draw(1000, 4000), draw(60, 500))
        section = eye.section(x, y, floors + draw(0, 1, 0) ** 2 * (45 + 0.15 * max(self.bend, 0)) * waves)
        self.afflict(eye, section)
        eye.add_nerve_head(section)

        # Less light comes back from a slope, from deep in the frame, from its edges, and from behind a floater.
        steep = np.minimum(abs(np.gradient(floors)) / self.spacing_um[2], 0.7)
        section.levels[[band.NFL, band.ELLIPSOID, band.TIPS]] -= steep * draw(0, 9, 0)
        section.levels[band.NFL : band.ELM] -= steep * draw(0, 7, 0)
        section.softness += steep * draw(0, 1, 0) ** 2 * 50
        loss = steep * draw(0, 10, 0) + (floors - floor) * draw(-0.001, 0.004, 0) + shade * draw(0, 1, 0) ** 2 * 2.5
        loss += draw(0, 1, 0) ** 3 * 16 * np.maximum(2 * across * draw.sign() / np.ptp(across), 0) ** 2
        loss += draw(0, 1, 0) ** 3 * 9 * np.maximum(lashes - 0.7, 0)
        section.levels += draw(-2, 1.5) - loss
        return section

    @cached_property
    def _eye(self) -> Eye:
        right = self.eye == "OD" if self.eye else np.random.default_rng([self.seed, 12]).random() < 0.5
        nerve_um, reach = 1900 if self.nerve_head else NERVE_UM, min(self.slices * self.slice_um / 4, 900)
        lesions_y = self.centre_um[1] - reach, self.centre_um[1] + reach
        return Eye(self.seed, self.varied, 1 if right else -1, nerve_um, self.nerve_fibre, lesions_y)

    @cached_property
    def _walk(self) -> np.ndarray:
        walk = gaussian_filter1d(self._eye.random(13).generator.normal(size=512), 1.5, mode="wrap")
        return self.motion_um * walk / walk.std()


def _as_bytes(image: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(image), 0, 255).astype(np.uint8)
