"""Fluid in the retina: oedema, its cysts, and a blocked vein. Lengths are in µm."""

from dataclasses import replace

import numpy as np

from octstream.simulate import section as band
from octstream.simulate.lesions import Lesions

# dB for the INL and each band below it, under an inner retina that is dense
_DEEPER = np.minimum(2.0 * np.arange(1, len(band.BANDS) - band.INL + 1), 9)[:, None]


def oedema(of: Lesions) -> None:
    """`of.draw` decides the swelling and its cysts, and `outer.draw` what becomes of the outer retina."""
    level, outer = of.fluid_level(), replace(of, draw=of.eye.random(21))
    swelling, (x, y, size), broad = _swellings(of, outer)
    spongy = outer.draw(0, 1, 1) < (0.3 if broad else 0.55)  # the ONL takes nearly all of the fluid, and stays dark
    _swell(of, swelling, 0.2 if spongy or broad else 0.55, spongy=spongy)
    fullness = _fill(of, swelling, level, outer if spongy else None)
    _stretch(outer, swelling)
    if size and of.draw(0, 1, 0) < (0.2 if broad or abs(y) > 600 else 0.6 + size / 600):
        fullness *= 1 - _great_cysts(of, x, y, size, turbid=spongy and outer.draw(0, 1) < 0.6) ** 2


def _swellings(of: Lesions, outer: Lesions) -> tuple[np.ndarray, tuple[float, float, float], bool]:
    """Their height; the place of the first one's peak, and the room under it; and whether it is all the macula."""
    section, draw, swelling, peaks, broad = of.section, of.draw, np.zeros(len(of.section.x)), [], False
    for n, (x, y, radius) in enumerate(of.places(450, 2200, central=True)):
        height = (40 + draw(0, 1, 0.5) ** 1.5 * 500) / (1 + n)
        if not n and draw(0, 1, 1) < 0.14:
            height, radius, broad = draw(150, 750), draw(2200, 5000), True
        radius = max(radius, height * outer.draw(1.5, 5, 0))
        swelling += height * np.exp(-((np.hypot(section.x - x, section.y - y) / radius) ** draw(1.2, 2.5)))
        peaks.append((x, y, min(draw(0.6, 2) * height, 0.7 * radius) * (height > 90)))
    return swelling * np.exp(draw(0, 0.2) * of.noise(600)), peaks[0], broad


def _swell(of: Lesions, swelling: np.ndarray, most: float, *, spongy: bool) -> None:
    """The INL takes at `most` this share of the swelling, and the ONL the rest."""
    section, draw, thickness = of.section, of.draw, of.section.thickness
    inner, present = draw(0, 1, 0.5) ** 1.5 * most, np.minimum(thickness[band.INL] / draw(8, 25), 1)
    thickness[band.INL] += swelling * inner * present
    thickness[band.ONL] += swelling * (1 - inner * present)
    amount = np.minimum(swelling / 150, 1)
    thickness[band.NFL : band.INL] *= 1 + amount * draw(0, 0.45) * np.c_[[0.5, 1, 1]]
    thickness[band.OPL] *= 1 + amount * draw(0, 0.9)
    # The walls of the cysts are brighter than the layer was, and less light gets through it all.
    walls = draw(-0.1, 1.1, 0.5)
    of.blend(band.ONL, section.levels[band.OPL], amount * (0.6 * walls - 0.2 if spongy else walls))
    of.blend(band.INL, section.levels[band.OPL], amount * draw(0, 1.1, 0.5))
    section.blotches[band.IPL : band.ELM] += amount * draw(0.2, 1.5)
    section.levels[band.ELM :] -= swelling * draw(0, 0.03, 0.01)
    section.levels[band.INL :] += amount * draw(0, 1.4, 0) * of.noise(draw(60, 160))
    # Fibres at a slant reflect little, and a thin layer of them is lost among the swollen ganglion cells.
    thin = np.clip(1.8 - thickness[band.NFL] / 30, 0.3, 1)
    of.blend(band.NFL, section.levels[band.IPL] + 0.5, amount * thin * draw(0, 1, 0))
    of.blend(band.GCL, section.levels[band.IPL] + 0.5, amount * draw(0, 1, 0))
    if draw(0, 1, 1) < 0.2:  # blood, or a blocked vein: the inner retina is thick and bright, and hides the outer
        dense = of.patches(700, 4500, 0.25) * np.minimum(swelling / 60, 1)
        thickness[band.NFL : band.INL] *= 1 + dense * draw(0, 0.9)
        of.blend(slice(band.GCL, band.ONL), section.levels[band.IPL] + draw(0, 3), dense * draw(0.4, 0.9))
        section.levels[band.INL :] -= dense * draw(0.3, 1.2) * _DEEPER
    of.blend(slice(band.ELLIPSOID, band.GAP), section.levels[band.ELM], amount * draw(0, 0.9, 0.2))


def _fill(of: Lesions, swelling: np.ndarray, level: np.ndarray, sponge: Lesions | None) -> np.ndarray:
    """Put a row of cysts in the INL and one in the ONL, and return how full the second is.

    In a `sponge`, those of the ONL have run together, and are hardly darker than the layer.
    """
    section, draw, thickness = of.section, of.draw, of.section.thickness
    width = 9 * 5.5 ** draw(0, 1, 0.5)
    section.grain[3] = width, width * draw(0.8, 4.5)
    for layer, usual, top, bottom in ((band.INL, 42, 0, 1), (band.ONL, 75, draw(-0.1, 0.05), draw(0.78, 1))):
        excess = np.minimum(thickness[layer] - usual * draw(0.8, 1.3), swelling - 15) / draw(20, 90)
        fullness = np.clip(excess, 0, 0.6 * 7 ** draw(0, 1, 0.5)) * (draw(0, 1, 1) > 0.12)
        merged = draw(0, 1, 0.3) ** 3 * (0.7 if layer == band.ONL else 0.15)
        if sponge and layer == band.ONL:
            bottom = np.maximum(1 - sponge.draw(12, 58) / np.maximum(thickness[layer], 1), 0)
            fullness, merged = np.clip(excess, 0, sponge.draw(1, 2.5)), sponge.draw(0, 1) ** 2 * 1.5
            level = section.levels[layer] + sponge.draw(-4, 3)
        section.cysts.append((layer + top, layer + bottom, fullness, merged, level))
    return fullness


def _stretch(of: Lesions, swelling: np.ndarray) -> None:
    """Henle's fibres are drawn out into strands, and tether the OPL, which hangs in arches between them."""
    section, draw, thickness = of.section, of.draw, of.section.thickness
    amount = np.minimum(swelling / draw(60, 200), 1)
    section.strand_um = draw(12, 45), draw(25, 110)
    section.strands[band.ONL] += amount * draw(0, 2, 0) * np.exp(0.5 * of.noise(700))
    section.strands[band.INL] += amount * draw(0, 1.5, 0)
    section.dimming[band.ONL] += amount * draw(0, 5, 0)
    section.levels[band.ELM : band.ELLIPSOID] -= section.dimming[band.ONL] * draw(0.2, 0.8)
    arches = (0.7 - abs(of.noise(draw(250, 900)))) * draw(5, 40, 0) * np.minimum(swelling / draw(10, 70), 1)
    arches = np.clip(arches * np.minimum(thickness[band.OPL] / 20, 1), -35, 0.4 * thickness[band.ONL])
    for layer in (band.GCL, band.IPL, band.INL, band.OPL):
        moved = np.maximum(arches * draw(0.1, 0.45), -0.5 * thickness[layer])
        thickness[layer] += moved
        thickness[band.ONL] -= moved


def _great_cysts(of: Lesions, x: float, y: float, size: float, *, turbid: bool) -> np.ndarray:
    """Side by side under a swelling's peak. Most begin in the INL and press the OPL down, and the deepest hide it.

    Returns the share of the ONL by which it is pressed.
    """
    section, draw, thickness = of.section, of.draw, of.section.thickness
    near = np.exp(-((np.hypot(section.x - x, section.y - y) / size) ** 2))
    thickness[band.NFL : band.ONL] *= 1 - draw(0, 0.75) * near
    if draw(0, 1, 1) < 0.1 and size < 250:
        section.cysts.append((band.ONL, band.ONL + draw(0.85, 1), 2.4 * near - 0.9, draw(0.3, 1.5), of.fluid_level()))
        return 0 * near
    radius = max(size * draw(0.3, 1.1), 70)
    cysts, edges = [(x, radius, min(draw(0.7, 1.3, 0.8), 1))], {-1: x - radius, 1: x + radius}
    for _ in range(int(7 * draw(0, 1) ** 1.5)):
        side, radius = draw.sign(), draw(50, 190)
        edges[side] += side * (2 * radius + draw(5, 80))
        cysts.append((edges[side] - side * radius, radius, min(draw(0.1, 1.3), 1)))
    (pressed, hidden), roundness = np.zeros((2, len(section.x))), draw(0.15, 0.7, 0.5)
    for centre, radius, depth in cysts:
        across = np.hypot(section.x - centre, 0.6 * (section.y - y)) / radius
        pressed = np.maximum(pressed, depth * np.maximum(1 - (across / draw(1.02, 1.3, 1.25)) ** 2, 0) ** roundness)
        hidden = np.maximum(hidden, (depth > 0.85) * np.clip(4 * (1.3 - across), 0, 1))
        roof = (1 - np.maximum(1 - across**2, 0) ** 0.5) * draw(0.2, 0.6)
        level = of.fluid_level() + 6 * draw(0, 1, 0) ** 3
        if turbid:  # as bright as the swollen ONL beside it
            level = section.levels[band.ONL] + draw(-2.5, 2)
        section.cysts.append((band.INL + roof, band.OPL - 0.3 * roof, 2.0 * (across < 1), draw(0.5, 2), level))
    pushed = pressed * np.maximum(thickness[band.ONL] - draw(15, 60), 0)
    around = np.minimum(3 * pressed + near * draw(0, 1, 1), 1)
    thickness[band.INL] += pushed
    thickness[band.ONL] -= pushed
    thickness[band.OPL] *= 1 - draw(0.4, 0.9) * np.minimum(2 * pressed, 1) * (0.6 + 0.4 * hidden)
    of.blend(band.OPL, section.levels[band.ONL], hidden * min(draw(0, 1.5, 0), 1))
    # Fluid scatters less than tissue, so what lies under it shines.
    of.blend(band.ONL, section.levels[band.IPL], pressed**4 * draw(0, 1, 0) ** 2)
    section.levels[band.ONL :] += pressed * draw(0, 4, 0)
    section.levels[band.ONL] -= around * (1 - pressed) * draw(0, 3, 0)
    section.levels[band.INL] += around * draw(0, 0.6, 0) * (section.levels[band.ONL] - section.levels[band.INL])
    return pressed


def cysts(of: Lesions) -> None:
    level = of.fluid_level()
    for distance, radius in of.distances(*((50, 300) if of.eye.varied else (120, 255))):
        layer = band.INL if of.draw(0, 1) < 0.5 else band.ONL
        of.section.thickness[layer] += of.draw(0.15, 0.5, 0.25) * radius * np.exp(-((distance / 1.7) ** 2))
        of.section.cysts.append((layer, layer + (1 if layer == band.INL else 0.7), 0.5 * (1 - distance**2), 2, level))


def occlusion(of: Lesions) -> None:
    section, draw = of.section, of.draw
    thickness, levels = section.thickness, section.levels
    dome = np.exp(-((np.hypot(section.x - draw(-900, 900), section.y) / draw(2200, 4500)) ** draw(1.4, 2.4)))
    dense = np.minimum(dome * draw(1.5, 6), 1)
    inner, swollen = slice(band.NFL, band.ELM), np.c_[[45, 45, 45, 70, 35, draw(40, 250)]] * draw(0.6, 1.5)
    thickness[inner] += dense * (swollen - thickness[inner])
    thickness[band.ONL] += 80 * dense
    thickness[band.MYOID] += np.maximum(dome - 0.15, 0) * draw(400, 1200)
    thickness[band.NFL] *= np.exp(draw(0, 0.25) * dense * of.noise(400))
    of.blend(slice(band.NFL, band.INL), levels[band.IPL] + draw(0, 7), dense * draw(0.6, 1))
    of.blend(slice(band.INL, band.ELM), levels[band.IPL], dense * draw(0.5, 1))
    section.softness[band.GCL : band.ELM] += dense * draw(30, 110)
    section.blotches[band.NFL : band.ELM] += dense * draw(0.3, 1.5)
    veil = dense * np.exp(draw(0.05, 0.25) * (of.noise(draw(80, 250)) + of.noise(900))) * draw(10, 24)
    levels[band.GCL : band.ELM] -= veil * np.c_[[0.05, 0.2, 0.55, 0.65, 1]]
    levels[band.ELM :] -= 50 * dense**2
    glimpse = dense * draw(0, 1, 0.3)  # of the stretched ONL
    levels[band.IPL : band.ELM] += glimpse * veil * np.c_[[0.1, 0.3, 0.35, 0.5]]
    section.strands[band.IPL : band.ELM] += glimpse * draw(0, 2.5)
    section.strand_um = draw(25, 70), draw(50, 200)
    thickness[band.ONL] += glimpse * np.minimum(thickness[band.MYOID], draw(0, 350))
    section.softness[band.ELM] += 200 * dense**2
    section.marks[:] = [mark for mark in section.marks if mark[1] < band.ONL]
    section.missing[1:, dense > 0.7] = True
