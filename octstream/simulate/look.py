"""How a scanner shows tissue: its sensitivity, blur, display curve and noise, and what an export adds to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

FLOOR_LEVEL, LEVELS_PER_DB = 86.0, 6.0  # the 8-bit logarithmic display scale
_PER_NEPER = LEVELS_PER_DB * 10 / np.log(10)
_WHITE = 100.0  # the power, over the noise floor's, that every display curve shows equally bright
SPECKLE = _PER_NEPER * np.pi / 6**0.5  # σ of one frame, in levels


@dataclass(frozen=True)
class Look:
    """The default is a single frame on a logarithmic scale. Images are (depth, A-scan), in levels of about 0 to 255."""

    signal_db: float = 0.0
    curve: float = 0.0  # the power of the intensity that is shown: 0 is its logarithm, 0.25 its fourth root, 1 linear
    blur_um: tuple[float, float] = (2.6, 6.0)  # σ in depth and across
    frames: float = 1.0  # how many are averaged
    grain: tuple[float, float] = (0.0, 0.0)  # σ of the noise's own blur, in pixels
    dark_noise: float = 1.0  # in the background, relative to that in bright tissue
    black: float = 0.0  # the level that all darker ones are shown as: above `FLOOR_LEVEL`, the background is zeroed
    white: float = 255.0
    wedge: bool = False  # white padding above and beside the scan, as registration leaves
    icon: bool = False
    fundus: float = 0.0  # the share of the width, on the left, that a picture of the fundus covers

    @classmethod
    def random(cls, random: np.random.Generator, frames: float) -> Self:
        """Any scanner, for about that many frames in a pixel."""
        uniform, chance = random.uniform, random.random
        return cls(
            signal_db=uniform(-6, 6) if chance() < 0.55 else uniform(3, 16),
            curve=uniform(-0.08, 0.1) if chance() < 0.5 else uniform(0.1, 0.42),
            blur_um=(1.8 * 3.2 ** chance(), uniform(5, 22)),
            frames=frames,
            grain=(uniform(0, 0.9), uniform(0, 0.8) * (chance() < 0.3)),
            dark_noise=float(np.exp(uniform(-1.2, 0.7))),
            black=FLOOR_LEVEL + uniform(-10, 14) if chance() < 0.2 else 0,
            white=uniform(175, 215) if chance() < 0.15 else 1e3,
            wedge=chance() < 0.1,
            icon=chance() < 0.15,
            fundus=uniform(0.25, 0.5) * (chance() < 0.06),
        )

    def clean(self, power: np.ndarray, spacing_um: tuple[float, float]) -> np.ndarray:
        """What endless averaging would show of this power over the noise floor."""
        nepers = np.log1p(power * np.float32(gain := 10 ** (self.signal_db / 10)))
        top = float(np.log1p(_WHITE * gain))
        if self.curve:
            nepers, top = np.expm1(np.float32(self.curve) * nepers), float(np.expm1(self.curve * top))
        # A weak signal stays dim, and a strong one is scaled to fit.
        image = FLOOR_LEVEL + nepers * np.float32(_PER_NEPER * np.log1p(_WHITE * min(gain, 1)) / top)
        return gaussian_filter(image, np.divide(self.blur_um, spacing_um), mode="nearest", truncate=3)

    def noisy(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Fully developed speckle: exponential in intensity, and here of zero mean on the display's scale."""
        if self.frames > 3:
            noise = random.standard_normal(clean.shape, np.float32)
        else:
            noise = np.log(random.standard_exponential(clean.shape, np.float32) + np.float32(1e-9))
            noise = (noise + np.euler_gamma) * np.float32(_PER_NEPER / SPECKLE)
        if any(self.grain):
            noise = gaussian_filter(noise, self.grain, truncate=2.5)
            noise /= noise.std()
        if self.dark_noise != 1:
            noise *= 1 + np.float32(self.dark_noise - 1) * np.clip((FLOOR_LEVEL + 70 - clean) / 70, 0, 1)
        return np.clip(clean + np.float32(SPECKLE / self.frames**0.5) * noise, self.black, self.white)

    def exported(self, image: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw the additions over the image, and return where they hide it."""
        (depth, width), uniform = image.shape, random.uniform
        hidden, bright = np.zeros(image.shape, bool), min(self.white, 255)
        z, x = np.ogrid[0 : 1 : depth * 1j, 0 : 1 : width * 1j]
        if self.icon:
            left, top, side = uniform(0.02, 0.06), uniform(0.7, 0.8), uniform(0.1, 0.16)
            rows, columns = (np.array([top, top + side / 2, top + side]) * depth).astype(int), [left, left + 0.1]
            first, last = (int(column * width) for column in columns)
            level = uniform(0.6, 1) * bright
            image[rows, first : last + 1] = image[rows[0] : rows[2], [first, last]] = level
        if self.wedge:
            slope, side = uniform(-0.15, 0.15), uniform(-0.06, 0.06)
            hidden |= (z < uniform(0, 0.1) + slope * (x - 0.5)) | (z > uniform(0.92, 1.1) + slope * (x - 0.5))
            hidden |= (x < side) | (x > 1 + side)
            image[hidden] = bright
        if columns_hidden := int(self.fundus * width):
            image[:, :columns_hidden], hidden[:, :columns_hidden] = fundus((depth, columns_hidden), random), True
        return hidden


def fundus(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """An infrared picture of the back of the eye: mottled, dimmer at its edges, and crossed by dark vessels."""
    z, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    uniform, mottle = random.uniform, gaussian_filter(random.standard_normal(shape, np.float32), random.uniform(0.6, 3))
    image = uniform(130, 220) - uniform(0, 45) * (z * z + x * x) + uniform(2, 12) * mottle / mottle.std()
    for _ in range(random.integers(3, 9)):
        course = uniform(-0.7, 0.7) + uniform(-0.6, 0.6) * x + uniform(-0.4, 0.4) * x * x
        image -= uniform(-30, 80) * np.exp(-(((z - course) / uniform(0.008, 0.04)) ** 2))
    return image.clip(0, 255)
