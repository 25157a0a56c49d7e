"""Measures of one image's quality. Arrays are (depth, A-scan)."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_erosion, convolve1d, gaussian_filter, gaussian_filter1d

from octstream.measure.boxes import Boxes, tissue

# Detail is what a Gaussian of the first σ keeps and one of the second removes, in pixels.
AXIAL_BAND, LATERAL_BAND = (1.0, 3.0), (2.0, 6.0)
ALONG_SIGMA = 3.0  # smoothing in the other direction, along which such detail is long and noise is not
LEAST_AGREEMENT = 0.15  # correlation of scan and reference in a band, under which the share is mostly chance


def peak_of(reference: np.ndarray) -> float:
    """The peak of PSNR: 255 for 8 bits, and otherwise the largest value, or the range if some are negative."""
    return 255.0 if reference.dtype == np.uint8 else float(reference.max()) - min(float(reference.min()), 0)


def psnr(result: np.ndarray, reference: np.ndarray, peak: float, valid: np.ndarray) -> float:
    """Equation 7 of Fang et al. 2012, in dB, over the pixels that the registered reference covers."""
    error = np.mean(np.square(result[valid].astype(float) - reference[valid]))
    return float(10 * np.log10(peak**2 / error)) if error else np.inf


def msr_and_cnr(image: np.ndarray, regions: Boxes) -> tuple[float, float]:
    """Equations 5 and 6 of Fang et al. 2012, each averaged over the foreground boxes."""
    boxes = [image[y : y + h, x : x + w].astype(float) for x, y, w, h in (regions.background, *regions.foreground)]
    mean, variance = np.array([(box.mean(), box.var()) for box in boxes]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        msr = mean[1:] / np.sqrt(variance[1:])
        cnr = abs(mean[1:] - mean[0]) / np.sqrt((variance[1:] + variance[0]) / 2)
    return float(msr.mean()), float(cnr.mean())


@dataclass(frozen=True)
class Detail:
    """How much of the true fine structure survives in a result, in depth and along the layers.

    What the noisy scan and the reference have in common is true, since their noise is independent. So in a band of
    fine detail, the share that survives is cov(result, reference) / cov(noisy, reference). Noise that is left in
    either image adds nothing to either term, and a reference that is slightly blurred or displaced lowers both.
    """

    rows: np.ndarray  # for each pixel of the flattened image, the row that it comes from
    inside: np.ndarray  # the tissue that the reference covers, flattened
    truths: tuple[np.ndarray, ...]  # for each band, the reference's detail, scaled so that the noisy scan scores 1

    @classmethod
    def of(cls, noisy: np.ndarray, reference: np.ndarray, valid: np.ndarray) -> "Detail":
        depth, width = reference.shape
        mask = tissue(reference)
        # Sloping layers would count as lateral detail, so each column is moved until the tissue lies level.
        mass = gaussian_filter1d(mask.sum(axis=0, dtype=float), width / 30)
        moment = gaussian_filter1d(np.arange(depth, dtype=float) @ mask, width / 30)
        centre = moment / np.maximum(mass, 1e-9)
        rows = np.clip(np.arange(depth)[:, None] + np.rint(centre - np.median(centre)).astype(int), 0, depth - 1)
        inside = np.take_along_axis(mask & binary_erosion(valid, iterations=6), rows, 0)
        bands, truths = cls(rows, inside, ())._bands, []
        for seen, true in zip(bands(noisy), bands(reference), strict=True):
            shared = seen @ true
            enough = shared > LEAST_AGREEMENT * np.linalg.norm(seen) * np.linalg.norm(true)
            truths.append(true / shared if enough else np.full(len(true), np.nan))
        return cls(rows, inside, tuple(truths))

    def shares(self, result: np.ndarray) -> tuple[float, ...]:
        """Axial and lateral: 1 if all survives, 0 if none, above 1 if sharpened, NaN if there is none to find."""
        pairs = zip(self._bands(result), self.truths, strict=True)
        return tuple(float(kept @ true) if len(true) else np.nan for kept, true in pairs)

    def _bands(self, image: np.ndarray) -> list[np.ndarray]:
        level = np.take_along_axis(image.astype(np.float32), self.rows, 0)
        bands = []
        for axis, (fine, coarse) in enumerate((AXIAL_BAND, LATERAL_BAND)):
            long = gaussian_filter(level, ALONG_SIGMA, axes=(1 - axis,))
            band = gaussian_filter1d(long, fine, axis) - gaussian_filter1d(long, coarse, axis)
            bands.append(band[self.inside].astype(float))
        return bands


def bicubic(image: np.ndarray, factor: int) -> np.ndarray:
    """Keys's cubic convolution across the A-scans. Column k·factor is input column k, as in an enhanced slice."""
    x = abs(np.arange(-2 * factor, 2 * factor + 1)) / factor
    kernel = np.where(x <= 1, (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    spread = np.zeros((image.shape[0], (image.shape[1] + 4) * factor), np.float32)
    spread[:, ::factor] = np.pad(image, ((0, 0), (2, 2)), "edge")
    return convolve1d(spread, kernel, axis=1)[:, 2 * factor : -2 * factor]
