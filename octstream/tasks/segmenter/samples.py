"""Endless pictures of the phantom with their truth, as each network will see real ones. Arrays are (column, row)."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from octstream.segment.sampling import BAND_UM, BLOCK, OVERVIEW, OVERVIEW_UM, USUAL_UM, normalise
from octstream.simulate import section as band
from octstream.simulate.look import Look
from octstream.simulate.others import KINDS, not_retina
from octstream.simulate.phantom import Phantom
from octstream.simulate.section import Section
from octstream.simulate.textures import fields

FIRST_SEED = 1_000_000  # no test draws an eye from here on
_FLAT = (*(kind for kind in KINDS if kind != "fruit"), "skin", "slabs")  # once flattened, a fruit is skin
_LATER = 40  # batches
_COLUMNS, _MOST_ROWS = 192, 256  # of a band, before its columns are paired into strips


class Sample(NamedTuple):
    image: np.ndarray
    rows: np.ndarray  # (curve, column), counted from the top edge. NaN where there is none
    extra: np.ndarray  # for the finder, the logarithm of its scale; for the tracer, each fluid's share of a pixel

    def mirrored(self) -> "Sample":
        """From right to left: one sample, or a batch."""
        return Sample(np.flip(self.image, -2).copy(), np.flip(self.rows, -1).copy(), np.flip(self.extra, -2).copy())


def batches(draw: Callable[[int], list[Sample]], size: int, first: int = 0) -> Iterator[Sample]:
    """Samples of one shape, stacked. Those of one eye go into different batches."""
    waiting: dict[tuple, list[Sample]] = defaultdict(list)
    for seed in count(FIRST_SEED + first):
        for n, sample in enumerate(draw(seed)):
            normalise(sample.image)
            same = waiting[key := (n, sample.image.shape)]
            same.append(sample.mirrored() if (seed + n) % 2 else sample)
            if len(same) == size:
                yield Sample(*map(np.stack, zip(*waiting.pop(key), strict=True)))


def twice(fresh: Iterator[Sample]) -> Iterator[Sample]:
    """Each batch comes again some time later, mirrored: drawing one costs half as much as learning from it."""
    earlier: deque[Sample] = deque()
    for batch in fresh:
        yield batch
        earlier.append(batch)
        if len(earlier) > _LATER:
            yield earlier.popleft().mirrored()


def _look(random: np.random.Generator, least: float, most: float) -> Look:
    return Look.random(random, least * (most / least) ** random.beta(1.6, 1.6))


def _other(shape: tuple[int, int], kinds: Sequence[str], random: np.random.Generator) -> np.ndarray:
    image = not_retina(random.choice(kinds), shape[::-1], _look(random, 3, 300), random)
    return np.array(image[:: -1 if random.random() < 0.2 else 1].T, np.float32, order="C")


def _picture(
    eye: Phantom, section: Section, first: np.ndarray, rows: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The noisy (row, column) image, the fluid labels, and the depth of each pixel in the frame."""
    power, fluid = eye.power(section, first, rows)
    depths = (first + (np.arange(rows)[:, None] + 0.5) * eye.spacing_um[1]).astype(np.float32)
    clean = eye.look.clean(power, eye.spacing_um[1:])
    if random.random() < 0.15:  # a line of fixed-pattern noise
        clean += random.uniform(2, 25) * np.exp(
            -(((depths - random.choice(depths[:, 0])) / random.uniform(4, 15)) ** 2)
        )
    if random.random() < 0.2:  # A-scans that differ in gain, and a background that is not level
        clean += np.asarray(random.normal(0, random.uniform(0, 3), clean.shape[1])).astype(np.float32)
        clean += np.linspace(0, random.normal(0, 8), rows, dtype=np.float32)[:, None]
    return eye.look.noisy(clean, random), fluid, depths


def _lower_side(eye: Phantom, section: Section) -> np.ndarray:
    """Bruch's membrane, or where the finder takes it to be if it is hidden."""
    return np.where(section.missing[7] & eye.occlusion, section.boundaries()[0] + USUAL_UM, section.floor)


def _paired(columns: np.ndarray) -> np.ndarray:
    """A strip is a mean of A-scans, in which thin walls fade and steep edges smear."""
    return np.ascontiguousarray((columns[::2] + columns[1::2]) / 2, np.float32)


def overviews(seed: int) -> list[Sample]:
    """Its curves are the ILM and Bruch's membrane of an upright retina, and then of one that is upside down."""
    random = np.random.default_rng(seed)
    (columns, rows), uniform = OVERVIEW, random.uniform
    none = np.full((2, columns), np.nan, np.float32)
    if random.random() < 0.19:
        image = _other(OVERVIEW, (*_FLAT, "fruit", "fruit", "fundus"), random)
        return [Sample(image, np.vstack([none, none]), np.full((1, 1), np.nan, np.float32))]
    eye = Phantom.random(seed, width=2 * columns, depth=500, depth_um=4)
    if random.random() < 0.25:  # a long eye
        bend = uniform(100, 1200) * min((9000 / eye.field_um) ** 2, 1)
        eye = replace(eye, bend=bend, tilt=random.normal(0, 0.12), myopia=random.random() < 0.4, occlusion=False)
    elif random.random() < 0.08:
        eye = replace(eye, occlusion=True, pattern="raster", field_um=uniform(4500, 9000), centre_um=(0, 0))
    section = eye.section(0)
    top, bottom = section.boundaries()[0].min(), _lower_side(eye, section).max()
    above, below = uniform(0.15, 0.5) * (bottom - top), uniform(0.3, 1) * 400 + 0.3 * (bottom - top)
    if random.random() < 0.35:
        above, below = above + uniform(0, 900), below + uniform(0, 1300)
    if (cut := random.random()) < 0.25 or bottom - top > 1700:
        above = -max(uniform(0, 0.7) * (bottom - top), bottom - top - 1700)
    elif cut < 0.33:
        below = -uniform(-0.1, 0.5) * (bottom - top)
    section.floor = section.floor + above - top + (cropped := 9000 * (random.random() < 0.25))  # then nothing folds
    step, samples = max(above + bottom - top + below, 400) / rows, []
    hidden = section.missing[7, ::2] & eye.occlusion
    for _ in range(2):
        shown = replace(eye, depth_um=step, look=_look(random, 8, 1500))
        image = _picture(shown, section, np.full(eye.width, float(cropped)), rows, random)[0]
        shown.look.exported(image, random)
        depths = _paired((section.boundaries()[[0, 7]].T - cropped) / step).T
        depths[:, : int(shown.look.fundus * columns)] = np.nan
        upright = np.where((depths > 0) & (depths < rows), depths, np.nan)
        folded = np.where((-depths < rows) & (depths[1] < -100 / step) & (not cropped), -depths, np.nan)
        upright[1, hidden], folded[1, hidden] = np.nan, np.nan
        image, both = _paired(image.T), np.vstack([upright, folded])
        if random.random() < 0.35:
            image, both = image[:, ::-1], rows - np.vstack([folded, upright])
        scale = np.full((1, 1), np.log(step / OVERVIEW_UM), np.float32)
        samples.append(Sample(np.array(image, np.float32, order="C"), both.astype(np.float32), scale))
    return samples


def bands(seed: int) -> list[Sample]:
    """Flattened on a guide and scaled about as well as the finder does it. Its curves are the eight boundaries."""
    random = np.random.default_rng(seed)
    uniform = random.uniform
    if random.random() < 0.09:
        shape = _COLUMNS // 2, BLOCK[1] * int(random.integers(3, 6))
        none = np.full((8, shape[0]), np.nan, np.float32)
        return [Sample(_other(shape, _FLAT, random), none, np.zeros((3, *shape), np.float32))]
    eye = Phantom.random(seed, width=_COLUMNS, depth=600, depth_um=4, shift_um=0 if random.random() < 0.13 else 2500)
    eye = replace(eye, field_um=eye.field_um * uniform(0.7, 1))
    section = eye.section(0)
    if not eye.shift_um:  # it runs off the top
        section.floor = section.floor - np.quantile(section.boundaries()[0], uniform(0.05, 0.9))
    # A mean of slices, or of repeats that did not quite register, smears the layers: most of all on the pit's wall.
    if random.random() < 0.3:
        wall = np.exp(-(((np.hypot(section.x, section.y) - 400) / 450) ** 2))
        section.softness[band.NFL : band.ELM] += uniform(0, 35) * wall
    if random.random() < 0.12:
        section.softness += uniform(4, 30) * np.maximum(1 + fields(random, section.x, section.y, 2000)[0], 0)
    return [_band(eye, section, random) for _ in range(2)]


def _band(eye: Phantom, section: Section, random: np.random.Generator) -> Sample:
    uniform, chance, depths = random.uniform, random.random, section.boundaries()
    step, floor = BAND_UM * float(np.exp(random.normal(0, 0.15))), _lower_side(eye, section)
    lean = np.linspace(floor[0], floor[-1], _COLUMNS)
    guide = floor - uniform(0, 1) ** 2 * section.thickness[band.SUB_RPE] - lean
    guide = lean + gaussian_filter1d(guide, uniform(3, 8), mode="nearest")
    guide += uniform(0, 1) ** 2 * 28 * fields(random, section.x, section.y, eye.field_um * uniform(0.06, 0.4))[0]
    if chance() < 0.6 and 16 < (inside := depths[7] > 0).sum() < _COLUMNS:  # where it is lost, it goes straight on
        guide = np.interp(np.arange(_COLUMNS), np.flatnonzero(inside), guide[inside])
    if chance() < 0.08:  # or it strays for a stretch
        guide += random.normal(0, 90) * np.exp(-(((np.arange(_COLUMNS) - uniform(0, _COLUMNS)) / uniform(8, 28)) ** 2))
    above = (guide - depths[0])[depths[7] > 0].max(initial=200) * uniform(0.95, 1.05) + uniform(40, 100)
    rows = min(int(np.ceil((above + uniform(70, 140)) / step / BLOCK[1])) * BLOCK[1], _MOST_ROWS)
    first = guide - above - (rows * step - above - 100) * uniform(0.3, 0.7)
    first = np.maximum(first, guide + 60 - rows * step)
    lost = chance()
    if lost < 0.015:  # the choroid alone
        first = section.floor + uniform(10, 100)
    look = replace(_look(random, 1.5, 150), icon=False, wedge=False)
    image, fluid, places = _picture(replace(eye, depth_um=step, look=look), section, first, rows, random)
    look.exported(image, random)
    curves = np.where(section.missing | (depths[7] < 0), np.nan, (depths - first) / step)
    if eye.shift_um and chance() < 0.05:  # a picture that was cropped has no fold
        places -= (top := np.quantile(depths[0], uniform(0.2, 1)) + uniform(0, 150))
        curves[:, depths[7] < top] = np.nan
    image[places < 0] = np.nan
    if chance() < 0.07 and places.min() > 0:  # it runs off the bottom
        end = np.quantile(depths[7], uniform(0.3, 1)) + uniform(-40, 60)
        image[places > end], curves[:, depths[0] > end - 30] = np.nan, np.nan
    hidden = int(look.fundus * _COLUMNS)
    if chance() < 0.12:  # padding beside the scan, or a blink for a part of it
        hidden = max(hidden, int(uniform(0, 1) ** 2 * 0.4 * _COLUMNS))
        level = np.nanquantile(image, 0.06) if chance() < 0.8 else 255
        image[:, :hidden] = (
            look.noisy(np.full((rows, hidden), level, np.float32), random) if hidden and chance() < 0.5 else level
        )
    curves[:, :hidden], fluid[:, :hidden], fluid[:, section.missing[7]] = np.nan, 0, 0
    curves[(curves < 0) | (curves > rows)] = np.nan
    if 0.015 < lost < 0.04:
        image, curves[...], fluid[...] = image[::-1], np.nan, 0
    fluid = np.ascontiguousarray((fluid * ~np.isnan(image)).T)
    kinds = np.stack([_paired((fluid == kind).astype(np.float32)) for kind in (1, 2, 3)])
    return Sample(_paired(image.T), _paired(curves.T).T, kinds)
