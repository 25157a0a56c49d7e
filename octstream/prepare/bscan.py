"""From a frame as any scanner gives it to a B-scan as the methods want it, and back.

The methods want float32 on a logarithmic scale, about one speckle to a pixel, and nothing but tissue and noise.
They measure everything against the noise, so gain and offset need no undoing.
"""

import math
from dataclasses import dataclass

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import as_plane, byte_image
from octstream.kernels.resample import binned, strip_width, strips, widen
from octstream.kernels.simd import LANES, higher, load, lower, nearest, store
from octstream.model.scan import Acquisition
from octstream.prepare import noise as noises
from octstream.prepare.hidden import fill_hidden, hide_markers, hide_outside, hide_padding
from octstream.prepare.noise import Noise
from octstream.prepare.polarity import is_negative, white_of

_FEWEST = 128, 224  # rows and columns that binning leaves: a scanner gives more speckles, so coarser grain is texture
_LINEAR_SPECKLE, _LINEAR_RATIO = 0.3, 30  # σ over the brightness in one frame; peak over background in an average
_COARSE = 2.1  # pixels: finer grain than this is left to the denoisers, since binning costs a little detail
_SANE = 1e15  # squares of anything larger overflow float32


@dataclass(frozen=True)
class Encoding:
    """How a frame differs from a B-scan. Those of one window must share it."""

    linear: bool
    binning: tuple[int, int]  # rows and columns of the frame in a pixel of the B-scan
    negative: bool = False  # black on white


@dataclass(frozen=True)
class BScan:
    image: np.ndarray  # a plane
    strips: np.ndarray  # (strip, depth) plane
    noise: Noise
    encoding: Encoding
    frame: np.ndarray
    hidden: np.ndarray | None  # the frame's padding and dead pixels, for which `image` has stand-ins
    extremes: tuple[float, float]  # of the other pixels, on the scale of `image`

    @property
    def strip_width(self) -> int:
        return strip_width(self.image.shape[1])


def decode(frame: np.ndarray, acquisition: Acquisition, encoding: Encoding | None = None) -> BScan:
    """Prepare a frame. Without an `encoding`, the frame's own is worked out."""
    with np.errstate(over="ignore", invalid="ignore"):
        image: np.ndarray = as_plane(frame)
    if frame.dtype.itemsize > 1:
        hide_markers(image, *hide_outside(image, -1e36, 1e36)[1:])
    hide_padding(image)

    noise = noises.measure(image)
    if negative := encoding.negative if encoding else acquisition.scale != "linear" and is_negative(image, noise):
        np.subtract(white_of(frame.dtype), image, out=image)
        noise = noises.measure(image)
    if encoding is not None:
        linear = encoding.linear
    else:
        linear = acquisition.scale == "linear" if acquisition.scale else _looks_linear(image, noise)
    if linear:
        _take_logarithm(image)
        noise = noises.measure(image)

    reach = 1.5 * (noise.peak - noise.floor) + 8 * max(noise.sigmas.tolist())
    count, low, high = hide_outside(image, max(noise.floor - reach, -_SANE), min(noise.peak + reach, _SANE))
    encoding = encoding or Encoding(linear, _binning(image), negative)
    if encoding.binning != (1, 1):
        noise = noises.measure(binned(image, encoding.binning))
    hidden = fill_hidden(image, min(max(noise.floor, -_SANE), _SANE)) if count else None
    if encoding.binning != (1, 1):
        image = binned(image, encoding.binning)
    return BScan(image, strips(image, strip_width(image.shape[1])), noise, encoding, frame, hidden, (low, high))


def encode(image: np.ndarray, bscan: BScan, upsample: int = 1, dtype: np.dtype | None = None) -> np.ndarray:
    """The plane `image`, made from `bscan`, at the size and scale and in the dtype of its frame. Spoils the plane."""
    dtype = dtype or bscan.frame.dtype
    depth, width = bscan.frame.shape
    rows, columns = bscan.encoding.binning
    if rows > 1:
        image = strips(widen(strips(image, 1), depth, rows, (rows - 1) / 2, cubic=True), 1)
    if columns > 1:
        image = widen(image, width * upsample, columns, upsample * (columns - 1) / 2, cubic=True)
    low, high = bscan.extremes
    if low > high:
        low = high = -np.inf if bscan.encoding.linear else 0.0  # the whole frame is hidden
    if dtype == np.uint8 and not (bscan.encoding.linear or bscan.encoding.negative):  # the usual case, in one pass
        frame = byte_image(*image.shape)
        _limit(image, low, high, True, frame)
    else:
        frame = _converted(image, low, high, bscan, dtype)
    if bscan.hidden is not None:
        kept = bscan.hidden & np.isfinite(bscan.frame) if bscan.frame.dtype.kind == "f" else bscan.hidden
        for phase in range(upsample):
            np.copyto(frame[:, phase::upsample], bscan.frame, where=kept, casting="unsafe")
    return frame


def _converted(image: np.ndarray, low: float, high: float, bscan: BScan, dtype: np.dtype) -> np.ndarray:
    _limit(image, low, high, dtype.kind != "f" and not bscan.encoding.linear, image)
    if bscan.encoding.linear:
        np.exp(image, out=image)
    if bscan.encoding.negative:
        np.subtract(white_of(bscan.frame.dtype), image, out=image)
    if dtype.kind != "f" and (bscan.encoding.linear or dtype.itemsize > 2):
        limits = np.iinfo(dtype)  # float32 rounds the largest of a wide type up, out of that type
        _limit(image, float(limits.min), float(limits.max - (limits.max >> 23)), True, image)
    return image.astype(dtype)


@kernel
def _limit(image: np.ndarray, low: float, high: float, whole: bool, result: np.ndarray) -> None:
    for z in range(len(image)):
        for x in range(0, image.shape[1], LANES):
            value = lower(higher(load(image, (z, x)), low), high)
            store(result, (z, x), nearest(value) if whole else value)


def _looks_linear(image: np.ndarray, noise: Noise) -> bool:
    """Linear intensity is never negative and spans a wide ratio, and its speckle grows in proportion to it."""
    if noise.floor < 0 or noise.peak < 5 * noise.floor:
        return False
    # Over a narrower range, it must have speckle's full strength at every brightness. A root of the intensity, as
    # Spectralis exports show, has noise that grows too, and so does steep tissue whose A-scans are far apart.
    if noise.peak < _LINEAR_RATIO * (noise.floor + noise.sigmas[0]):
        speckled = (noise.sigmas > _LINEAR_SPECKLE * noise.levels)[:-1].all()
        if not speckled or (image[::3, ::3] < 0).mean() > 0.01:
            return False
    # Displays that crush the background make noise grow at first on a logarithmic scale too, so that part is left out.
    bright = max(math.sqrt(noise.floor * noise.peak), 0.03 * noise.peak)
    growth = noises.growth(image, bright, 0.9 * noise.peak)
    skewed = noises.share_below_mean(image, bright) > 0.509
    return growth > (0.4 if skewed else 0.8)


def _take_logarithm(image: np.ndarray) -> None:
    sample = image[::3, ::3]
    positive = sample[sample > 0]
    least = positive.min() if len(positive) else 1
    if (sample <= 0).any() and len(positive):  # what was rounded to nothing is taken as the faintest that was not
        least = np.partition(positive, len(positive) // 200)[len(positive) // 200]
    np.log(np.maximum(image, least, out=image), out=image)


def _binning(image: np.ndarray) -> tuple[int, int]:
    """Where a speckle covers several pixels so does every detail, and binning loses neither."""
    if noises.is_fine(image):
        return 1, 1
    rows, columns = (
        max(min(int(grain), side // fewest), 1) if grain > _COARSE else 1
        for grain, side, fewest in zip(noises.grain(image), image.shape, _FEWEST, strict=True)
    )
    if (rows, columns) != (1, 1):
        noise = noises.measure(binned(image, (rows, columns)))
        if noise.sigmas[0] < (0.045 if noise.typical > 0.13 * noise.span else 0.07) * noise.span:
            return 1, 1  # too clean to tell speckle from texture
    return rows, columns
