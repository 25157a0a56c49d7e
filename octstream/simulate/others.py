"""Things that are no retina, as a scanner shows them."""

import numpy as np

from octstream.simulate import section as band
from octstream.simulate.look import FLOOR_LEVEL, Look, fundus
from octstream.simulate.section import BANDS, DARKEST, Section
from octstream.simulate.textures import SIDE, fields

KINDS = ("blink", "skin", "slabs", "cornea", "spectra", "fundus", "fruit")


def not_retina(kind: str, shape: tuple[int, int], look: Look, random: np.random.Generator) -> np.ndarray:
    """A noisy (depth, A-scan) image of one of `KINDS`."""
    (depth, width), uniform = shape, random.uniform
    if kind == "fundus":
        return fundus(shape, random).astype(np.float32)
    if kind == "spectra":  # frames that were never transformed: the source's spectrum, with fringes
        z = np.linspace(-1, 1, depth)[:, None]
        fringes = np.cos(z * (uniform(10, 200) + uniform(0, 30) * np.linspace(0, 1, width)) + uniform(0, 6))
        image = FLOOR_LEVEL + 150 * np.exp(-((z / uniform(0.3, 1.5)) ** 2)) * (1 + uniform(0, 0.4) * fringes)
        return look.noisy(image.astype(np.float32), random)

    x, y, step = np.linspace(-3000, 3000, width), np.zeros(width), uniform(600, 1800) / depth
    thickness, levels = np.zeros((len(BANDS), width)), np.full((len(BANDS), width), DARKEST)
    waves = fields(random, x, y, uniform(300, 3000), *[uniform(200, 2000)] * 8)
    surface = uniform(0.05, 0.5) * depth * step + uniform(-0.05, 0.05) * x + uniform(0, 1) ** 2 * 50 * waves[0]
    count = {"skin": int(random.integers(1, 4)), "slabs": int(random.integers(2, 9)), "cornea": 3}.get(kind, 0)
    for n in range(count):
        alternate = (-1) ** n * uniform(0, 8) * (kind == "slabs")
        thickness[band.NFL + n] = 10 * 18 ** uniform(0, 1) * np.exp(waves[1 + n] * 0.2 * (kind == "skin"))
        levels[band.NFL + n :] = uniform(4, 20) + alternate
    if kind == "cornea":
        surface += (x / uniform(110, 250)) ** 2
        thickness[band.GCL], levels[band.GCL], levels[band.INL :] = uniform(300, 550), uniform(0, 9), DARKEST
    if kind == "skin":
        surface += uniform(0, 1) ** 2 * 300 * (x / 3000) ** 2
    if kind == "blink":
        levels += uniform(0, 1) ** 2 * 16 + uniform(0, 2) * waves[1]
    grain = np.array([(10, 4), (uniform(15, 90), uniform(6, 25)), (uniform(20, 90), uniform(9, 30)), (20, 20)], float)
    blotches = np.full(levels.shape, uniform(0, 2.5 if kind == "skin" else 0.6))
    floor, origins = surface + thickness.sum(axis=0), uniform(0, SIDE, (4, 3))
    section = Section(x, y, floor, thickness, levels, blotches, np.zeros(levels.shape), grain, origins)
    section.fine, section.fading = uniform(0.2, 2), 1 / uniform(6, 60)
    if kind == "fruit":
        _grow(section, random)
    db = section.paint(np.zeros(width), step, depth)[0].T
    return look.noisy(look.clean(10 ** (db / 10), (step, 6000 / width)), random)


def _grow(section: Section, random: np.random.Generator) -> None:
    """A round fruit: a rind, and under it dark cells, which are painted as the choroid's vessels are."""
    uniform = random.uniform
    section.floor += uniform(-80, 500) * ((section.x - uniform(-1000, 1000)) / 3000) ** 2
    section.thickness[[band.CAPILLARIS, band.CHOROID]] = np.c_[[uniform(0, 100), 3000]]
    section.levels[band.CAPILLARIS :] = uniform(10, 25)
    section.levels[band.CAPILLARIS] += uniform(0, 5)
    section.lumina += uniform(4, 14)
    section.grain[2] = uniform(20, 110), uniform(8, 40)
    section.fading = 1 / uniform(22, 70)
