"""A healthy eye, drawn from a seed: its layers, vessels and nerve head. Lengths are in µm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from octstream.simulate import section as band
from octstream.simulate.section import BANDS, DARKEST, Section
from octstream.simulate.textures import SIDE, fields

NERVE_UM = 4400.0  # from the fovea


@dataclass(frozen=True)
class Eye:
    """x runs along a B-scan, from the left of the fundus picture, and y runs from superior to inferior."""

    seed: int
    varied: bool  # whether its proportions and brightness range as widely as real ones, or stay near the textbook's
    side: int  # 1 where the nasal side has the greater x, as in a right eye, and else −1
    nerve_um: float = NERVE_UM
    nerve_fibre: float = 1.0  # a factor on that layer's thickness
    lesions_y: tuple[float, float] = (-900.0, 900.0)  # lesions lie between these

    def random(self, *keys: int) -> "Draws":
        """Each feature has its own numbers, so that adding one changes no other."""
        return Draws(np.random.default_rng([self.seed, *keys]), self.varied)

    @cached_property
    def fovea_x(self) -> float:
        return self.random(8)(-250, 250)

    @property
    def nerve_x(self) -> float:
        return self.side * self.nerve_um

    def section(self, x: np.ndarray, y: np.ndarray, floor: np.ndarray) -> Section:
        """The healthy tissue at these places, with Bruch's membrane at the depths in `floor`."""
        draw, shape = self.random(4), (len(BANDS), len(x))
        across, deep = draw(0.6, 1.8, 1), draw(0.6, 1.8, 1)
        grain = [(8 * across, 3.5 * deep), (draw(15, 45), draw(6, 14)), (draw(20, 70, 35), draw(9, 26, 14)), (20, 20)]
        softness = np.zeros(shape)
        softness[[band.GCL, band.IPL, band.INL, band.OPL]] = [[draw(0, most, 0)] for most in (10, 25, 16, 14)]
        softness[[band.ONL, band.CHOROID, band.SCLERA, band.ORBIT]] = np.c_[[draw(0, 24, 0), 15, draw(15, 80), 90]]
        blotches = np.full(shape, draw(0, 1.1, 0.2))
        blotches[[band.VITREOUS, band.NFL, band.CAPILLARIS, band.CHOROID]] += [[draw(0, 1.6, 0)] for _ in range(4)]
        origins = draw.generator.uniform(0, SIDE, (4, 3))
        section = Section(
            x, y, floor, self._thickness(x, y), self._levels(x, y), blotches, softness, np.array(grain, float), origins
        )
        section.fine, section.fading = draw(0.2, 1.6, 1.3), 1 / (10 * 6 ** draw(0, 1, 0.65))
        section.lumina += draw(1, 11, 8)
        wander = fields(draw.generator, x, y, *[draw(40, 90)] * 4) * draw(0.02, 0.14, 0.05)
        section.ragged[band.IPL : band.ELM] = wander * section.thickness[band.INL]
        self._add_vessels(section)
        return section

    def _thickness(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        draw = self.random(1)
        radius = np.hypot(x - self.fovea_x, y)
        pit = 1 - draw(0.8, 1.1, 1) * np.exp(-((radius / draw(380, 600)) ** draw(1.6, 3, 2)))
        pit, far = np.maximum(pit, 0), expit((radius - 3600) / 600)
        ring, cone = np.exp(-(((radius - 1050) / 900) ** 2)), np.exp(-((radius / draw(200, 500, 450)) ** 2))
        nerve = np.hypot(x - self.nerve_x, y)
        arcades = 0.3 + draw(0.7, 1.3) * (y / np.maximum(nerve, 1)) ** 2 + draw(0, 0.5, 0.1)
        bundles = 3.5 ** self.random(5)(0, 1, 0) ** 2
        fibres = 9 + 20 * expit((x * self.side - 900) / 650) + np.minimum(abs(y) / 90, 22) * bundles
        fibres = fibres + 150 * (self.nerve_um / NERVE_UM) ** 2 * arcades * np.exp(-np.maximum(nerve - 800, 0) / 1150)
        thickness = np.zeros((len(BANDS), len(x)))
        thickness[band.NFL] = draw(2, 9, 4) + pit * fibres * self.nerve_fibre
        thickness[band.GCL] = pit * (22 + 32 * ring - 8 * far) * min(self.nerve_fibre, 1) ** 0.7
        thickness[band.IPL] = 1 + pit * (31 + 10 * ring - 6 * far)
        thickness[band.INL] = 1 + pit * (28 + 14 * ring - 5 * far)
        thickness[band.OPL] = 2 + pit * (25 + 6 * ring - 3 * far)
        thickness[band.ONL] = 52 + 48 * np.exp(-((radius / 800) ** 2)) - 10 * far
        outer = {band.ELM: 6, band.MYOID: 16, band.ELLIPSOID: 13, band.OS: 11, band.TIPS: 13, band.GAP: 5, band.RPE: 16}
        for each, um in (outer | {band.BRUCH: 4, band.CAPILLARIS: 16}).items():
            thickness[each] = um
        thickness[band.OS] += draw(4, 16, 13) * cone - 4 * far
        thickness[band.CHOROID] = 15 + 400 * draw(0, 1, 0.7) ** 1.5
        thickness[band.SCLERA] = draw(130, 700, 700)

        spread = draw(0.08, 0.22, 0.06)
        thickness *= np.exp(draw.generator.normal(0, spread, (len(BANDS), 1)))
        swell = fields(draw.generator, x, y, draw(200, 900), *[draw(350, 1200)] * 5, 2000)
        thickness[band.NFL : band.ELM] *= np.exp(swell[:6] * draw(0.02, 0.13, 0.02))
        thickness[band.NFL] *= np.exp(swell[0] * draw(0, 0.12, 0))
        thickness[band.CHOROID] *= np.exp(0.2 * swell[6]) * np.minimum(nerve / draw(900, 3000, 900), 1) ** 2
        thickness[band.NFL : band.ELM] *= 1 - 0.4 * draw(0, 1, 0) ** 4  # a long eye's retina is thin
        # At a slant, Henle's fibres shine, and the OPL seems to reach further down.
        henle = draw(-0.3, 0.4, 0) * ring * np.tanh((x - self.fovea_x) / 400 * draw.sign())
        henle = np.maximum(henle, 0) * thickness[band.ONL] * pit
        wavy = self.random(6)
        henle += wavy(0, 1, 0) ** 2 * 0.25 * thickness[band.OPL] * fields(wavy.generator, x, y, wavy(200, 700))[0]
        thickness[band.OPL] += henle
        thickness[band.ONL] -= henle
        return thickness

    def _levels(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        draw, levels = self.random(2), np.empty(len(BANDS))
        levels[band.IPL] = plexiform = draw(7, 11)
        levels[band.NFL] = plexiform + draw(1.5, 10, 6)
        levels[band.GCL] = plexiform - draw(0.2, 3.8, 2.5)
        levels[band.INL] = plexiform - (dip := draw(1.8, 6.5, 5.5))
        levels[band.OPL] = plexiform - dip * draw(-0.25, 0.55, 0.1)
        levels[band.ONL] = nuclear = plexiform - dip - draw(0.3, 4.5, 3)
        levels[band.ELM] = nuclear + draw(0.5, 8, 7)
        levels[band.MYOID] = nuclear + draw(-0.5, 3, 1)
        levels[band.RPE] = levels[band.BRUCH] = pigment = plexiform + draw(3.5, 14, 11)
        levels[band.ELLIPSOID] = pigment + draw(-4.5, 3, -1.5)
        levels[band.TIPS] = pigment + draw(-5, 1.5, -2)
        levels[band.OS] = min(levels[band.ELLIPSOID], levels[band.TIPS]) - draw(0.5, 10, 9)
        levels[band.GAP] = min(pigment, levels[band.TIPS]) - draw(0, 5, 3.5)
        levels[band.CAPILLARIS] = pigment - draw(2, 13, 10)
        levels[band.CHOROID] = levels[band.CAPILLARIS] + draw(-2, 3, 0)
        levels[band.SCLERA] = levels[band.CHOROID] + draw(-6, 6, 0)
        levels[band.ORBIT] = levels[band.SCLERA] - draw(0, 14)
        levels[[band.SUBRETINAL, band.SUB_RPE]] = levels[band.TIPS], pigment
        levels[band.VITREOUS] = nuclear - draw(5, 20, 20)
        sizes = np.exp(draw.generator.uniform(np.log(80), np.log(1500), len(BANDS)))
        shimmer = fields(draw.generator, x, y, *sizes) * draw(0.1, 0.9, 0.2)
        shimmer[[band.NFL, band.ELLIPSOID, band.TIPS]] *= 2
        return levels[:, None] + shimmer

    def _add_vessels(self, section: Section) -> None:
        """They fan out from the nerve head and arch round the fovea, so the largest lie where the fibres are thick."""
        draw, x, y = self.random(11), section.x, section.y
        nerve, angle = np.hypot(x - self.nerve_x, y), np.arctan2(y, self.side * (self.nerve_x - x))
        pixel, uniform = float(np.hypot(x[1] - x[0], y[1] - y[0])), draw.generator.uniform
        starts, slants, phases = uniform([500, -0.5, 0], [4500, 0.5, 6], (int(draw(4, 22, 10)), 3)).T[..., None]
        straight = x - starts * np.resize([1, -1], (len(starts), 1)) - slants * y - 90 * np.sin(y / 400 + phases)
        turns = (angle - uniform(-np.pi, np.pi, (12, 1)) - nerve / 9000 + np.pi) % (2 * np.pi) - np.pi
        offsets = abs(np.vstack([straight, np.where(nerve < 2600, turns * nerve, 1e4)]))
        radii = np.concatenate([uniform(10, draw(25, 60, 42), len(straight)), uniform(15, 75, 12)])
        density = draw(0.08, 0.35, 0.18)
        for offset, radius, place, shine in zip(offsets, radii, *uniform(0, 1, (2, len(radii))), strict=True):
            if offset.min() < (seen := np.hypot(radius, pixel / 2)):
                level = section.levels[band.IPL] + (1 + 6 * shine) * radius / seen
                shadow = density * radius * radius / seen
                section.marks.append((offset / seen, band.GCL + 0.5 * place, 0, 0.7 * radius, level, shadow))
                section.thickness[band.NFL] += (
                    0.3 * place * radius * np.exp(-((offset / (2 * seen)) ** 2)) * self.varied
                )

    def add_nerve_head(self, section: Section) -> None:
        """In the canal there is an ILM and no other boundary. Call it last, as it replaces whatever is there."""
        draw, thickness, levels = self.random(15), section.thickness, section.levels
        distance, radius = np.hypot(section.x - self.nerve_x, section.y), draw(600, 1000, 650)
        if distance.min() > radius + 900:
            return
        streaks, lumps, uneven = fields(draw.generator, section.x, section.y, draw(60, 160), draw(200, 500), 1500)
        canal, near = expit((radius - distance) / 15), expit((radius + 150 - distance) / 120)
        bare = expit((radius + draw(-300, 600, -99) * (1 + 0.6 * uneven) - distance) / 30)  # peripapillary atrophy
        before = thickness[band.NFL : band.CAPILLARIS].sum(axis=0)
        thickness[band.GCL : band.ELM] *= np.clip((distance - radius) / draw(60, 400, 60), 0, 1) ** 0.6
        thickness[band.ONL : band.GAP] *= 1 - 0.9 * bare
        thickness[band.GAP : band.CAPILLARIS] *= 1 - 0.7 * bare
        thickness[band.GCL : band.CAPILLARIS] *= 1 - canal
        lost = before - thickness[band.NFL : band.CAPILLARIS].sum(axis=0)
        thickness[band.NFL] += lost * near * draw(0.2, 1, 1) + near * (draw(-30, 120, 0) + draw(0, 70, 0) * lumps)
        centre = np.hypot(section.x - self.nerve_x - radius * draw(-0.3, 0.3, 0), section.y)
        cup = draw(50, 850, 330) * np.exp(-((centre / (radius * draw(0.25, 0.75, 0.5))) ** draw(1.5, 4, 2))) * canal
        fibres = thickness[band.NFL] - cup
        thickness[band.NFL] = np.maximum(fibres, 6 + 25 * canal)
        section.floor = section.floor + (thickness[band.NFL] - fibres) * canal
        inside = levels[band.IPL] + draw(-1, 5, 3)
        levels[band.NFL] += near * (inside + 1 - levels[band.NFL])
        levels[band.CAPILLARIS :] += draw(0, 7, 0) * bare
        levels[band.CAPILLARIS :] += canal * (
            inside - draw(0, 4, 1) + draw(0, 7, 0) * streaks - levels[band.CAPILLARIS :]
        )
        levels[band.SCLERA] += canal * draw(-2, 9, 0)
        np.maximum(levels, DARKEST, out=levels)
        section.lumina *= 1 - canal
        section.ragged *= 1 - near
        section.missing[1:, canal > 0.5] = True
        section.missing[5:7, distance < radius + 60] = True  # the photoreceptors end before Bruch's membrane does


@dataclass(frozen=True)
class Draws:
    generator: np.random.Generator
    varied: bool

    def __call__(self, low: float, high: float, usual: float | None = None) -> float:
        """A number between two others, but `usual`, if there is one, in an eye that is not varied."""
        number = low + (high - low) * self.generator.random()
        return number if self.varied or usual is None else usual

    def sign(self) -> int:
        return 1 if self.generator.random() < 0.5 else -1
