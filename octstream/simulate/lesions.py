"""What every disease draws its lesions with. Lengths are in µm."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from octstream.simulate import section as band
from octstream.simulate.eye import Draws, Eye
from octstream.simulate.section import Section
from octstream.simulate.textures import fields


@dataclass(frozen=True)
class Lesions:
    eye: Eye
    section: Section
    draw: Draws
    count: int

    def places(self, least: float, most: float, *, central: bool = False) -> Iterator[tuple[float, float, float]]:
        """The centre and the radius of each lesion."""
        for n in range(self.count):
            radius = least * (most / least) ** self.draw(0, 1)
            x, y = self.draw(-2100, 2100), self.draw(*self.eye.lesions_y)
            if central and not n:
                x = self.eye.fovea_x + x * self.draw(0, 0.8, 0.1) ** 2
                y = (y + 1.5 * sum(self.eye.lesions_y)) / 4
            yield x, y, radius

    def distances(self, least: float, most: float, *, central: bool = False) -> Iterator[tuple[np.ndarray, float]]:
        """For each lesion: how many of its radii each A-scan is from its centre, and that radius."""
        for x, y, radius in self.places(least, most, central=central):
            yield np.hypot(self.section.x - x, self.section.y - y) / radius, radius

    def patches(self, least: float, most: float, edge: float) -> np.ndarray:
        """1 inside any of some irregular patches, and 0 outside."""
        nearest = np.min([distance for distance, _ in self.distances(least, most)], axis=0)
        return expit((1 - nearest + 0.2 * self.noise(300)) / edge)

    def noise(self, size_um: float) -> np.ndarray:
        return fields(self.draw.generator, self.section.x, self.section.y, size_um)[0]

    def blend(self, bands: int | slice, level: np.ndarray | float, share: np.ndarray) -> None:
        self.section.levels[bands] += share * (level - self.section.levels[bands])

    def spot(self, x: float, y: float, radius: float, height: float, place: float, level: float, shadow: float) -> None:
        """One that is narrower than an A-scan is drawn as wide, and fainter. `place` may lie in the vitreous."""
        section = self.section
        seen = np.hypot(radius, np.hypot(section.x[1] - section.x[0], section.y[1] - section.y[0]) / 2)
        if abs(section.y - y).min() < seen:
            distance, around = np.hypot(section.x - x, section.y - y) / seen, section.levels[band.INL]
            level_seen = around + (section.levels[band.IPL] + level - around) * (radius / seen) ** 0.5
            above = min(place - band.NFL, 0) * 500
            section.marks.append((distance, max(place, band.NFL), above, height, level_seen, shadow * radius / seen))

    def fluid_level(self) -> np.ndarray:
        return self.section.levels[band.ONL] - self.draw(0.5, 12, 12)
