"""What may be wrong with an eye, and what each thing does to its tissue. Lengths are in µm."""

from dataclasses import dataclass

import numpy as np

from octstream.simulate import section as band
from octstream.simulate.eye import Eye
from octstream.simulate.lesions import Lesions
from octstream.simulate.section import DARKEST, Section
from octstream.simulate.swelling import cysts, occlusion, oedema


@dataclass(frozen=True, kw_only=True)
class Disease:
    """Whole numbers count lesions, each of which lies near the middle slice so that small volumes see it."""

    drusen: int = 0
    fluid: int = 0  # small cysts
    foci: int = 0  # small bright spots
    exudates: int = 0  # clusters of dense spots, which cast shadows
    oedema: int = 0  # swellings full of cysts. The first is near the fovea
    subretinal: int = 0  # pools of fluid under the retina
    deposits: int = 0  # mounds of bright material between the photoreceptors and the RPE
    detachments: int = 0  # of the RPE
    atrophy: int = 0  # patches with no RPE and no outer retina
    lost_photoreceptors: int = 0  # patches
    disorganised: int = 0  # patches where the inner layers can hardly be told apart
    hyaloid: bool = False  # a faint membrane in the vitreous, with floaters
    membrane: bool = False  # an epiretinal one, which wrinkles the surface
    hole: bool = False  # through the fovea
    occlusion: bool = False  # of a vein: the whole macula is swollen, and only its surface can be seen
    myopia: bool = False  # a thin retina and a thinner choroid, over a bright sclera
    nerve_fibre: float = 1.0  # a factor on that layer's thickness: under 1 in glaucoma

    def afflict(self, eye: Eye, section: Section) -> None:
        for key, (amount, change) in enumerate(
            [
                (self.disorganised, _disorganised),
                (self.lost_photoreceptors, _lost_photoreceptors),
                (self.drusen, _drusen),
                (self.detachments, _detachments),
                (self.atrophy, _atrophy),
                (self.oedema, oedema),
                (self.fluid, cysts),
                (self.subretinal, _subretinal),
                (self.membrane, _membrane),
                (self.hole, _hole),
                (self.foci, _foci),
                (self.exudates, _exudates),
                (self.hyaloid, _hyaloid),
                (self.deposits, _deposits),
                (self.occlusion, occlusion),
                (self.myopia, _myopia),
            ]
        ):
            if amount:
                change(Lesions(eye, section, eye.random(20, key), int(amount)))


def _disorganised(of: Lesions) -> None:
    patch, inner = of.patches(400, 2500, 0.25), slice(band.GCL, band.ONL)
    of.blend(inner, of.section.levels[inner].mean(axis=0), patch * of.draw(0.3, 0.85))
    of.section.blotches[band.GCL : band.ELM] += patch * of.draw(0.3, 1.5)
    thickness = of.section.thickness
    thickness[band.GCL : band.OPL] *= 1 + patch * of.draw(-0.5, 0.3)
    for layer in (band.IPL, band.INL, band.OPL):
        wander = patch * of.draw(0, 0.3) * of.noise(of.draw(150, 600))
        moved = np.minimum(thickness[layer] * np.expm1(wander), 0.25 * thickness[band.ONL])
        thickness[layer] += moved
        thickness[band.ONL] -= moved


def _lost_photoreceptors(of: Lesions) -> None:
    patch, levels = of.patches(120, 1500, of.draw(0.05, 0.3)), of.section.levels
    faded = np.clip(patch * (of.draw(0.5, 1.1, 1) + 0.25 * of.noise(90)), 0, 1)
    of.blend(slice(band.ELLIPSOID, band.GAP), levels[band.ONL] + of.draw(1, 8), faded)
    of.blend(band.ELM, levels[band.ONL], faded * of.draw(0, 1))
    of.section.thickness[band.MYOID : band.GAP] *= 1 - patch * of.draw(0, 0.5)
    if of.draw(0, 1, 1) < 0.5:  # plumes of debris rise through the gap
        height, outer = of.draw(20, 75), np.clip(2 - patch * (1 + np.maximum(of.noise(of.draw(250, 600)), 0)), 0, 1)
        level = levels[band.IPL] + of.draw(-3, 6) + 1.5 * of.noise(80)
        of.section.marks.append((outer, band.TIPS, -height * np.sqrt(1 - outer**2), height, level, of.draw(0, 3)))


def _lift_rpe(of: Lesions, dome: np.ndarray, level: np.ndarray | float) -> None:
    thickness = of.section.thickness
    of.blend(band.SUB_RPE, level, np.clip(dome / (thickness[band.SUB_RPE] + 8), 0, 1))
    of.blend(band.BRUCH, of.section.levels[band.CAPILLARIS] + of.draw(0, 5), np.clip(dome / 20, 0, 1))
    thickness[band.SUB_RPE] += dome
    thickness[band.ONL] -= np.minimum(of.draw(0.3, 0.9, 0.6) * dome, 0.65 * thickness[band.ONL])
    thickness[band.OS : band.RPE] *= 1 - of.draw(0, 0.6, 0) * np.clip(dome / 50, 0, 1)


def _drusen(of: Lesions) -> None:
    spans = of.distances(*((50, 350) if of.eye.varied else (90, 195)))
    dome = sum(of.draw(0.12, 0.45, 0.32) * radius * np.exp(-(distance**2)) for distance, radius in spans)
    _lift_rpe(of, np.asarray(dome), of.section.levels[band.RPE] - of.draw(3, 11, 6))


def _detachments(of: Lesions) -> None:
    section = of.section
    for distance, radius in of.distances(250, 1500, central=True):
        serous = of.draw(0, 1, 0) < 0.5
        dome = min(of.draw(0.08, 0.45, 0.25) * radius, 350) * np.maximum(1 - distance**2, 0) ** of.draw(0.6, 1.5)
        dome *= np.exp(of.noise(350) * (0.03 if serous else 0.3))
        _lift_rpe(
            of, dome, section.levels[band.ONL] - of.draw(1, 9) if serous else section.levels[band.IPL] + of.draw(-3, 4)
        )
        section.levels[band.BRUCH :] -= np.minimum(dome / 25, of.draw(1, 8))
        section.blotches[band.SUB_RPE] += 1.5 * (dome > 0) * (not serous)
        section.fluid[band.SUB_RPE, dome > 0] = 3 * serous


def _atrophy(of: Lesions) -> None:
    patch, section = of.patches(200, 1300, 0.06), of.section
    of.blend(slice(band.ELM, band.BRUCH), section.levels[band.IPL] + of.draw(-2, 3), patch)
    section.thickness[band.ONL : band.BRUCH] *= 1 - patch * of.draw(0.6, 0.95)
    section.levels[band.CAPILLARIS :] += patch * (of.draw(3, 9) + 1.5 * of.noise(70))


def _myopia(of: Lesions) -> None:
    section, draw = of.section, of.draw
    section.thickness[band.NFL : band.ELM] *= draw(0.7, 1)
    section.thickness[band.CHOROID] *= draw(0.02, 0.3)
    section.thickness[band.SCLERA] = draw(120, 400) * np.exp(0.2 * of.noise(1500))
    section.levels[band.SCLERA] = section.levels[band.RPE] + draw(-5, 3)
    section.levels[band.ORBIT] = section.levels[band.SCLERA] - draw(8, 22)
    section.softness[band.SCLERA] *= 0.3


def _subretinal(of: Lesions) -> None:
    section = of.section
    for distance, radius in of.distances(250, 2200, central=True):
        pool = min(of.draw(0.06, 0.35, 0.2) * radius, 380) * np.maximum(1 - distance**2, 0) ** of.draw(0.8, 2)
        lifted, solid = np.clip(pool / 25, 0, 1), of.draw(0, 1, 1) < 0.15  # blood or scar, which is no fluid
        of.blend(band.SUBRETINAL, section.levels[band.IPL] + of.draw(0, 6) if solid else of.fluid_level(), lifted**0.3)
        of.blend(
            slice(band.ELLIPSOID, band.SUBRETINAL), section.levels[band.IPL] + of.draw(-2, 4), lifted * of.draw(0.3, 1)
        )
        section.thickness[band.OS] += lifted * of.draw(0, 30) * np.exp(0.3 * of.noise(80))
        section.thickness[band.TIPS : band.RPE] *= 1 - 0.8 * lifted
        section.thickness[band.SUBRETINAL] += pool
        section.levels[band.TIPS :] -= np.minimum(pool * of.draw(0, 0.03), 7)
        section.fluid[band.SUBRETINAL, pool > 0] = 2 * (not solid)


def _deposits(of: Lesions) -> None:
    section, draw = of.section, of.draw
    for distance, radius in of.distances(80, 600, central=True):
        mound = min(draw(0.15, 0.45) * radius, 130) * np.maximum(1 - distance**2, 0) ** draw(0.6, 1.5)
        raised = np.clip(mound / 12, 0, 1)
        of.blend(
            band.SUBRETINAL, section.levels[band.IPL] + draw(-2, 7), raised * (section.fluid[band.SUBRETINAL] == 0)
        )
        of.blend(slice(band.ELLIPSOID, band.GAP), section.levels[band.IPL] + draw(-2, 3), raised * draw(0.3, 1))
        of.blend(slice(band.ONL, band.ELLIPSOID), section.levels[band.IPL], np.exp(-2 * distance**2) * draw(0, 1) ** 2)
        section.thickness[band.SUBRETINAL] += mound
        section.thickness[band.ONL] -= np.minimum(draw(0.4, 1) * mound, 0.6 * section.thickness[band.ONL])


def _membrane(of: Lesions) -> None:
    section, patch = of.section, of.patches(1200, 3500, 0.1)
    gaps = patch * of.draw(4, 28) * np.maximum(of.noise(of.draw(100, 350)) + 0.3, 0)
    section.thickness[band.NFL : band.ELM] *= 1 + patch * of.draw(0, 0.35)
    # The pit is pulled flat.
    flat = patch * of.draw(0, 1) * np.exp(-((np.hypot(section.x - of.eye.fovea_x, section.y) / 450) ** 2))
    section.thickness[band.GCL : band.ELM] += flat * np.array([[15], [20], [22], [15], [of.draw(0, 110)]])
    section.thickness[band.NFL] += 10 * patch - np.minimum(0.6 * gaps, 0.6 * section.thickness[band.NFL])
    section.thickness[band.GCL] -= np.minimum(0.3 * gaps, 0.5 * section.thickness[band.GCL])
    level = section.levels[band.NFL] + of.draw(-5, 3)
    section.marks.append((1.5 - 1.5 * patch, band.NFL, 3 - gaps, of.draw(3, 6), level, 0))


def _hole(of: Lesions) -> None:
    section = of.section
    beyond = np.hypot(section.x - of.eye.fovea_x, section.y) - of.draw(100, 450, 250)
    cuff = np.exp(-((np.maximum(beyond, 0) / of.draw(350, 700)) ** 2))
    section.thickness[band.ONL] += of.draw(100, 260) * cuff
    section.thickness[band.SUBRETINAL] += of.draw(0, 120) * cuff**4
    of.blend(band.SUBRETINAL, DARKEST, cuff**0.5)
    of.blend(band.ONL, section.levels[band.INL] + 2, cuff)
    section.thickness[band.NFL : band.TIPS] *= np.clip(beyond / 60, 0, 1) ** 0.5
    section.cysts.append((band.ONL, band.ONL + 0.8, 2 * cuff * (beyond > 60) - 0.4, 0.1, of.fluid_level()))
    section.fluid[band.SUBRETINAL] = 2
    section.levels[band.TIPS :] += 3 * (beyond < 0)
    section.missing[:6, beyond < 10] = True


def _foci(of: Lesions) -> None:
    draw = of.draw
    for _ in range(of.count):
        size, place = draw(0.7, 1.5), draw(band.GCL, band.ELM, draw(band.INL, band.ELM - 0.1))
        of.spot(draw(-2400, 2400), draw(*of.eye.lesions_y), 24 * size, 9 * size, place, draw(2, 13, 9), draw(0, 2, 0))


def _exudates(of: Lesions) -> None:
    draw = of.draw
    for _ in range(of.count):
        x, y, spread = draw(-2400, 2400), draw(*of.eye.lesions_y), draw(50, 450)
        place = draw(band.INL, band.ELM) if draw(0, 1) < 0.8 else draw(band.NFL, band.IPL)
        for _ in range(int(draw(2, 12))):
            radius, where = 20 * 7 ** (draw(0, 1) ** 2), (x + spread * draw(-1, 1), y + 0.2 * spread * draw(-1, 1))
            deep = min(max(place + draw(-0.8, 0.8), band.GCL), band.ELM)
            of.spot(*where, radius, draw(8, 14) + radius * draw(0, 0.3), deep, draw(4, 13), radius * draw(0.03, 0.2))


def _hyaloid(of: Lesions) -> None:
    section, draw = of.section, of.draw
    surface = section.tops()[band.NFL]
    # It stays attached round one place, and is straighter than the surface that it has left.
    away = np.hypot(section.x - of.eye.fovea_x - draw(-1, 1) ** 3 * 3000, section.y) / 1000
    height = np.maximum(draw(20, 260) * np.tanh(away * draw(0.3, 2)) - draw(-30, 60), 0) * np.exp(0.2 * of.noise(1200))
    depth = np.minimum(section.floor - draw(280, 360) - height, surface)
    if draw(0, 1, 1) < 0.2:  # or it has hardly lifted
        depth = surface - draw(8, 50) * np.exp(0.4 * of.noise(1200))
    level = section.levels[band.INL] + draw(-5, 6, 2) + draw(0, 2.5, 0) * of.noise(300)
    level += 7 * draw(0, 1, 0) ** 5  # a taut one is as bright as the retina
    section.marks.append((np.where(surface - depth > 6, 0.0, 1.0), band.NFL, depth - surface, draw(3, 10), level, 0))
    for _ in range(int(draw(0, 8))):
        height = draw(5, 14) * (12 if draw(0, 1, 1) < 0.06 else 1)  # a glint is a streak along its A-scans
        where, level = (draw(-2500, 2500), draw(*of.eye.lesions_y)), draw(-5, 9) + 14 * draw(0, 1, 0) ** 4
        of.spot(*where, draw(15, 70), height, 1 - draw(0.15, 1) ** 2, level, 0)
