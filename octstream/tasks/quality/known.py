"""The image where the truth is exact: speckle is added to a clean scan, or a structure to a noisy one."""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np
from scipy.ndimage import binary_propagation, gaussian_filter, maximum_filter

from octstream.tasks.quality.layers import drawn
from octstream.tasks.quality.sets import DataSet, Figures, Setting, means
from octstream.tasks.quality.shares import Truth, band, blurred, ratio, survival

SPECKLE = ((0.13, 1), (0.17, 2), (0.21, 4), (0.17, 1), (0.21, 2), (0.13, 4))  # σ over the range, and frames averaged
_TALLEST = 700  # rows. A taller scan is oversampled, and is halved
_FOCI, _SLICES = 15, 24


def figures(data: DataSet, setting: Setting) -> Iterator[tuple[str, Figures]]:
    random = np.random.default_rng(0)
    if data.is_volume:
        yield "", {"capillaries": _capillaries(data.volume()[:_SLICES].astype(np.float32), setting, random)}
        return
    rows = []
    for (path, image), (share, frames) in zip(data.images(), cycle(SPECKLE)):
        clean = cleaned(image)
        noisy, sigma = speckled(clean, share, frames, random)
        truth, result = Truth(clean, noisy), setting.middle(noisy)
        shares, line = truth.shares(result), 1.5 * sigma * _membrane(truth.tissue)
        rows.append(
            {
                "gain": gain(result, clean, truth.tissue, sigma),
                "layering": shares["layering"],
                "texture": shares["texture"],
                "membrane": survival(line, result, setting.middle(noisy + line)),
            }
        )
        if path and (rows_drawn := drawn(path, image.shape)) is not None:
            rows[-1]["foci"] = _foci(image, rows_drawn, setting.middle(image))
    yield "", means(rows)


def speckled(clean: np.ndarray, share: float, frames: int, random: np.random.Generator) -> tuple[np.ndarray, float]:
    """With the speckle of that many averaged frames, and its σ, which is that share of the image's range."""
    sigma = share * float(np.ptp(np.percentile(clean, (20, 99.5))))
    speckle = np.log(random.standard_gamma(frames, clean.shape, np.float32) + np.float32(1e-9))
    return clean + (speckle - speckle.mean()) * (sigma / speckle.std()), sigma


def gain(result: np.ndarray, clean: np.ndarray, tissue: np.ndarray, sigma: float) -> float:
    """How far the error in the tissue has fallen, in dB."""
    return 10 * np.log10(ratio(sigma**2 * tissue.sum(), ((result - clean)[tissue] ** 2).sum()))


def cleaned(image: np.ndarray) -> np.ndarray:
    """Without an export's white border, and with what noise is left smoothed away."""
    white, edge = image == image.max(), np.ones(image.shape, bool)
    edge[1:-1, 1:-1] = False
    clean = np.where(binary_propagation(white & edge, mask=white), np.percentile(image, 10), image).astype(np.float32)
    if len(clean) <= _TALLEST:
        return blurred(clean, (0.5, 0.7))
    rows, columns = (side // 2 * 2 for side in clean.shape)
    return np.mean([clean[y:rows:2, x:columns:2] for y, x in product((0, 1), repeat=2)], axis=0)


def _membrane(tissue: np.ndarray) -> np.ndarray:
    """A thin line of height 1, which touches the middle of the retina and rises through the vitreous on each side."""
    depth, width = tissue.shape
    course = gaussian_filter(tissue.argmax(axis=0), 12, output=float) - 2 - 0.2 * abs(np.arange(width) - width / 2)
    return (_line(depth, course, 1.5) * (course > 4) * ~tissue).astype(np.float32)


def _line(depth: int, rows: np.ndarray, thick: float) -> np.ndarray:
    """Of (..., A-scan) rows, as (..., depth, A-scan). NaN draws nothing."""
    return np.nan_to_num(np.exp(-np.square((np.arange(depth)[:, None] - rows[..., None, :]) / thick)))


def _foci(image: np.ndarray, boundaries: np.ndarray, result: np.ndarray) -> float:
    """The contrast that the brightest real spots between IPL/INL and IS/OS keep."""
    before, after = (band(each, (1, 1), (4, 4)) for each in (image, result))
    rows = np.arange(len(image))[:, None]
    peaks = np.flatnonzero((before == maximum_filter(before, 9)) & (boundaries[2] < rows) & (rows < boundaries[5] - 4))
    brightest = peaks[np.argsort(before.take(peaks))[-_FOCI:]]
    return ratio(after.take(brightest).sum(), before.take(brightest).sum())


def _capillaries(scan: np.ndarray, setting: Setting, random: np.random.Generator) -> float:
    """A net of fine lines in the inner nuclear layer, which changes from one slice to the next."""
    plain, width = setting.run(scan), scan.shape[2]
    field = gaussian_filter(random.standard_normal(scan.shape[::2]), 3)
    net = np.exp(-np.square(field / (0.2 * field.std())))  # where the field passes through zero
    added = 0.12 * np.ptp(scan) * net[:, None] * _line(scan.shape[1], plain.boundaries[:, 3, :width] - 4, 2)
    marked = setting.run(scan + added.astype(np.float32))
    return survival(added, plain.enhanced[..., :width], marked.enhanced[..., :width])
