"""How much of a true structure survives in a result. Sizes are a Gaussian's σ, in rows and columns."""

import numpy as np
from scipy.ndimage import gaussian_filter

from octstream.tasks.quality.sets import Figures

# Each band is what the first blur keeps and the second removes.
BANDS = {"layering": ((0.7, 3), (2, 3)), "texture": ((1.5, 1.5), (1.5, 5)), "faint": ((1.5, 3), (5, 10))}


def blurred(image: np.ndarray, sigma: tuple[float, float]) -> np.ndarray:
    return gaussian_filter(image, sigma, output=np.float32)


def band(image: np.ndarray, fine: tuple[float, float], coarse: tuple[float, float]) -> np.ndarray:
    return blurred(image, fine) - blurred(image, coarse)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


def survival(added: np.ndarray, without: np.ndarray, result: np.ndarray) -> float:
    """The least-squares gain from a structure that was added to the input to the change in the result."""
    return ratio(np.vdot(added, result - without), np.vdot(added, added))


class Truth:
    """Noise does not correlate with a clean image, so whatever another image shares with it is true."""

    def __init__(self, clean: np.ndarray, noisy: np.ndarray) -> None:
        level = blurred(clean, (6, 12))
        self.tissue = np.zeros(clean.shape, bool)  # clear of the edges, which registration leaves blank
        self.tissue[4:, 12:-12] = level[4:, 12:-12] > np.percentile(level, (30, 99)) @ (0.7, 0.3)
        self._bands = {name: band(clean, *sigmas) * self.tissue for name, sigmas in BANDS.items()}
        if self.tissue.any():
            contrast = blurred(band(clean, *BANDS["faint"]) ** 2, (3, 6))
            self._bands["faint"] *= contrast < np.median(contrast[self.tissue])
        self._in_noisy = self._shared(noisy)

    def shares(self, result: np.ndarray) -> Figures:
        """Of each band: 1 if the result has as much of it as the noisy image."""
        return {name: ratio(shared, self._in_noisy[name]) for name, shared in self._shared(result).items()}

    def _shared(self, image: np.ndarray) -> Figures:
        return {name: float(np.vdot(band(image, *BANDS[name]), true)) for name, true in self._bands.items()}
