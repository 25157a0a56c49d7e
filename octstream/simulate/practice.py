"""Windows to train a denoiser on: the phantom with the fine detail of real tissue added, in noise of every kind.

A denoiser keeps what it was taught to expect, and erases the rest. So these have far more thin lines, spots and
textures than any eye, at every scale and slope, and neighbours that share them or do not. Lengths are in pixels.
"""

import io
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import SupportsInt

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from octstream.simulate.look import FLOOR_LEVEL, Look
from octstream.simulate.phantom import Phantom

_MEMBRANES, _SPOTS = 6, 2  # what they add to an error's weight. Spots need it only where neighbours could outvote them
_SIDE = 512  # of the stored fields, which wrap round
_SCALES = 0.45, 0.7, 1.0, 1.5, 2.2, 3.3, 5.0, 8.0, 14.0  # their σ


@dataclass(frozen=True)
class Scene:
    """Some consecutive slices without noise. The background is at 0, and the brightest tissue at about 1."""

    slices: np.ndarray  # (slice, depth, A-scan) float32
    own: int  # the slice that is to be denoised
    boundaries: np.ndarray  # its true ones
    weights: np.ndarray  # uint8: how much an error counts in that one. Small things matter more than their few pixels


def scene(seed: int, depth: int = 224, width: int = 384) -> Scene:
    random = np.random.default_rng([seed, 31])
    first, last = (
        (0, 0) if random.random() < 0.5 else (-2, 2) if random.random() < 0.8 else (-int(random.integers(2)), 2)
    )
    look = replace(Look.random(random, 1), blur_um=(_between(random, 1.8, 5), _between(random, 4, 16)))
    eye = Phantom.random(
        seed, slices=5, depth=depth, width=width, look=look, pattern="raster", depth_um=_between(random, 2.6, 7.5),
        field_um=width * _between(random, 5, 26), slice_um=_between(random, 4, 60), shift_um=random.uniform(-40, 40),
    )  # fmt: skip
    slices = np.stack([eye.clean(2 + at) for at in range(first, last + 1)]) - np.float32(FLOOR_LEVEL)
    slices /= max(float(np.percentile(slices[:, ::3, ::5], 99)), 30)
    # The detail moves with the eye.
    floors = [np.median(eye.section(2 + at).floor) / eye.spacing_um[1] for at in range(first, last + 1)]
    tissue = gaussian_filter(slices[-first], 1.0).clip(0, 1)
    spots, membranes = _spots(random, tissue, len(slices), -first), _membranes(random, tissue, len(slices), -first)
    added = spots + membranes + _textures(random, tissue, len(slices))
    slices += [np.roll(each, round(floor - floors[-first]), axis=0) for each, floor in zip(added, floors, strict=True)]
    spotted, lined = (np.minimum(abs(each).max(axis=0) / 0.15, 1) for each in (spots, membranes))
    weights = 1 + _MEMBRANES * lined + _SPOTS * spotted * (len(slices) > 1)
    return Scene(slices, -first, eye.boundaries(2), weights.round().astype(np.uint8))


def _between(random: np.random.Generator, least: float, most: float) -> float:
    return float(least * (most / least) ** random.random())


@lru_cache(maxsize=len(_SCALES) ** 2)
def _field(down: int, across: int) -> np.ndarray:
    white = np.random.default_rng([down, across]).standard_normal((_SIDE, _SIDE), np.float32)
    field = gaussian_filter(white, (_SCALES[down], _SCALES[across]), mode="wrap")
    return field / field.std()


def _fields(
    random: np.random.Generator, shape: tuple[int, ...], down: SupportsInt, across: SupportsInt, likeness: float = 0.0
) -> np.ndarray:
    """(slice, depth, A-scan) smooth noise of σ 1, of which each slice correlates so much with the one before."""
    field, result = _field(int(down), min(max(int(across), 0), len(_SCALES) - 1)), np.empty(shape, np.float32)
    for n in range(shape[0]):
        z, x = (np.arange(side) + random.integers(_SIDE) for side in shape[1:])
        fresh = field.take(z, 0, mode="wrap").take(x, 1, mode="wrap")
        result[n] = likeness * result[n - 1] + (1 - likeness**2) ** 0.5 * fresh if n else fresh
    return result


def _textures(random: np.random.Generator, tissue: np.ndarray, count: int) -> np.ndarray:
    """From the speckle that averaging leaves to the mottle of the choroid, with shadows, and haze in the vitreous."""
    shape, uniform, chance = (count, *tissue.shape), random.uniform, random.random
    added = np.zeros(shape, np.float32)
    for scale, most in ((random.integers(0, 3), 0.1), (random.integers(1, 4), 0.09), (random.integers(3, 6), 0.08)):
        if chance() < 0.7:
            texture = _fields(random, shape, scale, scale + random.integers(-1, 3), 1 - 0.6 * chance() ** 2)
            texture *= np.exp(uniform(0, 0.5) * _fields(random, (1, *tissue.shape), 6, 8))
            added += np.float32(_between(random, 0.012, most)) * tissue ** np.float32(uniform(0.3, 1.2)) * texture
    if chance() < 0.5:
        shadows = _fields(random, (count, 1, shape[2]), 0, random.integers(1, 6), 1 - chance() ** 2 / 2)
        behind = (tissue.cumsum(axis=0) / uniform(5, 40)).clip(0, 1) ** 2
        added -= (shadows - uniform(0, 1.5)).clip(0, 2) * behind * tissue * np.float32(uniform(0.04, 0.3))
    if chance() < 0.4:
        added += _fields(random, shape, random.integers(5, 9), 8, 1) * np.float32(_between(random, 0.004, 0.04))
    return added


def _shown(random: np.random.Generator, count: int, own: int, least: float) -> np.ndarray:
    """How strongly each slice shows a thing that spans `least` slices or more."""
    centre = own if random.random() < 0.7 else random.integers(count)
    return np.exp(-(((np.arange(count) - centre) / _between(random, least, 3)) ** 2))[:, None, None]


def _spots(random: np.random.Generator, tissue: np.ndarray, count: int, own: int) -> np.ndarray:
    """Capillaries and foci."""
    shape, uniform, chance = (count, *tissue.shape), random.uniform, random.random
    added = np.zeros(shape, np.float32)
    if chance() < 0.5:  # bright dots and dashes, crowded into some depths
        dots = _fields(random, shape, random.integers(2, 4), random.integers(1, 4), uniform(0.2, 0.9)) - uniform(
            0.6, 1.8
        )
        band = np.exp(-(((tissue - uniform(0.25, 0.7)) / uniform(0.03, 0.15)) ** 2)) * (tissue > 0.1)
        added += dots.clip(0, 1.2) * band * np.float32(uniform(0.1, 0.4))

    odds = (np.minimum(tissue, 0.4).ravel() + 0.1).cumsum()
    for _ in range(int(_between(random, 1, 30) if count == 1 else _between(random, 8, 60))):
        z, x = divmod(int(np.searchsorted(odds, chance() * odds[-1])), shape[2])
        height = _between(random, 1.2 if count == 1 else 1.9, 4)
        rows, columns = (np.arange(max(c - r, 0), min(c + r, n)) for c, r, n in ((z, 9, shape[1]), (x, 18, shape[2])))
        distance = ((rows[:, None] - z) / height) ** 2 + ((columns - x) / (height * _between(random, 0.9, 2.7))) ** 2
        bright = chance() < 0.88
        contrast = _between(random, 0.33, 0.8) if bright else -uniform(0.4, 1) * tissue[z, x]
        spot = contrast * np.exp(-(distance ** uniform(1.3, 4))) * _shown(random, count, own, 0.1 if bright else 2)
        added[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] += spot
    return added


def _membranes(random: np.random.Generator, tissue: np.ndarray, count: int, own: int) -> np.ndarray:
    shape, uniform = (count, *tissue.shape), random.uniform
    added, across = np.zeros(shape, np.float32), np.arange(shape[2])
    for _ in range(random.integers(0, 7 if count == 1 else 4)):
        waves, centre = _fields(random, (2, 1, shape[2]), 8, 8)[:, 0], uniform(0, shape[2])
        course = (
            uniform(0, 0.5 * shape[1])
            + random.normal(0, random.choice([0.2, 0.2, 0.7])) * (across - centre)
            + uniform(0, 2) * waves[0]
        )
        rows = np.rint(course).astype(int) + np.arange(-6, 7)[:, None]
        line = np.exp(-(((rows - course) / uniform(0.9, 2.4)) ** 2) - ((across - centre) / uniform(60, 400)) ** 4)
        line *= _between(random, 0.12, 0.5) * np.exp(uniform(0, 0.3) * waves[1]) * ((rows >= 0) & (rows < shape[1]))
        rows = rows.clip(0, shape[1] - 1)
        added[:, rows, across] += line * (1 - 4 * tissue[rows, across]).clip(0) * _shown(random, count, own, 2.5)
    return added


@dataclass(frozen=True)
class Speckle:
    """A scanner's noise, for images whose background is at 0 and whose brightest tissue is at about 1."""

    sigma: float
    frames: float = 1.0  # how many are averaged, which makes it more symmetric
    grain: tuple[float, float] = (0.0, 0.0)  # σ of its own blur
    dark: float = 1.0  # in the background, relative to that in tissue
    black: float = -np.inf  # where the display clips
    jpeg: int = 0  # the quality, if it is saved so

    @classmethod
    def white(cls, random: np.random.Generator) -> "Speckle":
        """That of a frame or a few, as a scanner gives them."""
        return cls(random.uniform(0.1, 0.3), int(random.choice([1, 1, 2, 4, 50])))

    @classmethod
    def random(cls, random: np.random.Generator) -> "Speckle":
        chance, noise = random.random, cls.white(random)
        if chance() < 0.2:
            noise = cls(_between(random, 0.025, 0.12), _between(random, 3, 60))
        if chance() < 0.4:
            grain = _between(random, 0.4, 1.7), _between(random, 0.3, 1.0) * (chance() < 0.6)
            noise = replace(noise, grain=grain, sigma=noise.sigma / (1 + 0.7 * max(sum(grain) - 0.5, 0)))
        if chance() < 0.35:
            noise = replace(noise, dark=_between(random, 0.25, 1.5))
        if chance() < 0.3:
            noise = replace(noise, black=noise.sigma * noise.dark * random.uniform(-2.5, 0.3))
        return replace(noise, jpeg=int(random.integers(60, 95))) if chance() < 0.1 else noise

    def frozen(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The coarser speckle that tissue has in single frames. It changes from slice to slice, and is no anatomy."""
        fine, coarse = (_fields(random, clean.shape, n, n + random.integers(3)) for n in (2, random.integers(3, 7)))
        field = random.uniform(0.08, 0.2) * fine * abs(fine) + random.uniform(0.1, 0.4) * coarse
        strength = self.sigma * min(max((self.sigma - 0.11) / 0.08, 0), 1)
        return (strength * field * (2.5 * clean).clip(0, 1)).astype(np.float32)

    def added(self, clean: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Noisy frames of these (slice, depth, A-scan) images, and what endless averaging of them would give."""
        noise = np.log(random.standard_gamma(self.frames, clean.shape, np.float32) + np.float32(1e-9))
        noise = gaussian_filter(noise, (0, *self.grain), truncate=3) if any(self.grain) else noise
        noise = (noise - noise.mean()) / noise.std()
        sigma = np.float32(self.sigma) * (1 + np.float32(self.dark - 1) * (1 - 2 * clean).clip(0, 1))
        noisy = np.maximum(clean + sigma * noise, np.float32(self.black))
        if self.black > -np.inf:
            cuts = np.linspace(-5, 5, 41)
            lifts = np.maximum(cuts[:, None] - noise.ravel()[::37], 0).mean(axis=1)
            clean = clean + sigma * np.interp((self.black - clean) / sigma, cuts, lifts).astype(np.float32)
        if self.jpeg:
            low, scale = noisy.min(), 255 / np.ptp(noisy)
            noisy = np.stack([_as_jpeg((each - low) * scale, self.jpeg) for each in noisy]) / scale + low
        return noisy, clean


def _as_jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(np.rint(image).astype(np.uint8)).save(file := io.BytesIO(), "jpeg", quality=quality)
    return np.asarray(Image.open(file), np.float32)
