"""From an averaged B-scan as any scanner gives it, and perhaps a noisy one of the same place, to an `Example`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from octstream.kernels.plane import as_plane, blur
from octstream.kernels.resample import binned, strip_width, strips
from octstream.model.layers import upside_down
from octstream.model.scan import BRIGHT, DARK, Acquisition
from octstream.prepare import likeness
from octstream.prepare.bscan import BScan, Encoding, decode
from octstream.prepare.noise import Noise, measure
from octstream.prepare.register import Target
from octstream.prepare.repeats import Average
from octstream.prepare.warp import warp
from octstream.prepare.window import Position, Window
from octstream.segment.anatomy import find_anatomy
from octstream.segment.builtin import BuiltIn

# The retina's peak over the background, in units of the noise's σ. Single SD-OCT frames have 3 to 5, and averages of
# forty have over 15.
FRAME_CONTRAST, LEAST_CONTRAST = 4.0, 5.5
MOST_NOISE = 0.8  # of an average, relative to its noisy frame
MOST_MISMATCH = 0.2  # of a pair's fine layering: see `likeness.mismatch`
_RETINA_UNITS = 65  # a usual retina is this many times 4.5 µm thick
_FEWEST_COLUMNS = 400  # that the binning of a lone average leaves
_NEAR_PADDING = 13, 25  # the box around a pixel that the training's filters draw on


@dataclass(frozen=True)
class Example:
    """One B-scan to learn from. The images are float32 on a logarithmic scale, in units of one frame's noise."""

    clean: np.ndarray
    noisy: np.ndarray  # a single frame, registered to `clean`
    labels: np.ndarray
    usable: np.ndarray  # bool: both images show the same tissue here, and its label is known
    window: np.ndarray | None = None  # that frame among its neighbours, if they are real and at full width
    own: int = 0  # its place there


class Unfit(Exception):
    """Why nothing can be learned from a B-scan."""


@dataclass(frozen=True)
class Segmented:
    """A B-scan on a logarithmic scale. All of it is at its file's size and the way up that its file is."""

    bscan: BScan
    boundaries: np.ndarray  # (8, A-scan), NaN where not known
    bright: np.ndarray  # bool: which region a pixel is in, if it is in no layer
    unit: float  # rows in about 4.5 µm
    binning: tuple[int, int]  # what its own grain calls for

    @classmethod
    def of(cls, frame: np.ndarray, acquisition: Acquisition) -> Self:
        bscan = decode(frame, acquisition)
        if (own := bscan.encoding).binning != (1, 1):
            bscan = decode(frame, acquisition, Encoding(own.linear, (1, 1), own.negative))
        anatomy = find_anatomy(BuiltIn(), Window.alone(Position(None, Average(bscan, 1, []), bscan.strips)))
        boundaries, bright = anatomy.boundaries, anatomy.labels != DARK
        thickness = abs(boundaries[-1] - boundaries[0])
        unit = float(np.nanmedian(thickness)) / _RETINA_UNITS if np.isfinite(thickness).any() else 1.0
        if _on_its_side(bscan.image):  # stretches of it would pass for a retina
            boundaries[...] = np.nan
        return cls(bscan, boundaries, bright, unit, own.binning)


def contrast(noise: Noise) -> float:
    return (noise.peak - noise.floor) / noise.typical


def _on_its_side(image: np.ndarray) -> bool:
    coarse = blur(image, 2.5, 2.5)[::3, ::3].astype(float)
    down, across = (np.square(np.diff(coarse, axis=axis)).mean() for axis in (0, 1))
    return bool(across > 3 * down)


def speckled(average: Segmented, random: np.random.Generator) -> Example:
    """Make up the noisy frame: fully developed speckle, as strong against the retina as in a typical single frame."""
    # In a very clean image the tissue's texture passes for coarse speckle, so binning stops at an ordinary sampling.
    most = max(round(average.unit), 1), max(average.bscan.image.shape[1] // _FEWEST_COLUMNS, 1)
    clean, labels, usable = _upright(average, (min(average.binning[0], most[0]), min(average.binning[1], most[1])))
    noise = average.bscan.noise
    clean = (clean - np.float32(noise.floor)) * np.float32(FRAME_CONTRAST / (noise.peak - noise.floor))
    speckle = np.log(random.standard_exponential(clean.shape, np.float32) + np.float32(1e-9))
    return Example(clean, clean + (speckle - speckle.mean()) / speckle.std(), labels, usable)


def paired(
    average: Segmented, frames: Sequence[np.ndarray], at: int, acquisition: Acquisition, *, registered: bool
) -> Example:
    """`frames` are consecutive noisy slices, of which the average shows the one `at`.

    They may have skipped A-scans, lie the other way up, and be on another scale. Raises Unfit.

    It is the frames that are moved, so the average is not resampled and its boundaries hold as they were drawn.
    """
    own, width = decode(frames[at], acquisition), average.bscan.image.shape[1]
    binning = own.encoding.binning
    clean, labels, usable = _upright(average, binning)
    if contrast(own.noise) > MOST_NOISE * contrast(measure(as_plane(clean))):
        raise Unfit("the average is about as noisy as the noisy slice, or more. Check --noisy and --average")
    skipped = round(width / frames[at].shape[1])
    noisy = np.repeat(own.image, skipped, axis=1)[:, : clean.shape[1]]
    shown = np.repeat(_shown(own, binning), skipped, axis=1)[:, : clean.shape[1]]

    ways = [-1, 1] if upside_down(average.boundaries) else [1, -1]
    for way in ways[: 1 if registered else 2]:
        moved: np.ndarray = as_plane(noisy[::way])
        valid = shown[::way]
        if not registered:
            motion = Target(as_plane(clean)).locate(moved)
            moved, valid = warp(moved, motion), motion.covered(len(clean)) & (warp(as_plane(valid), motion) > 0.9)
        if _mismatch(clean, moved, usable & valid, skipped) <= MOST_MISMATCH:
            break
    else:
        advice = "Check their names and --slice" + ", or leave out --registered" * registered
        raise Unfit(f"the noisy slice and the average do not show the same tissue. {advice}")

    usable &= valid
    ours, theirs = (blur(as_plane(image), 3.0, 6.0)[usable].astype(float) for image in (clean, moved))
    gain, sigma = theirs.std() / ours.std(), own.noise.typical
    clean = (clean - np.float32(ours.mean())) * np.float32(gain / sigma)

    def placed(frame: np.ndarray) -> np.ndarray:
        image = as_plane(decode(frame, acquisition, own.encoding).image[::way])
        return image if registered else warp(image, motion)

    images = [moved if n == at else placed(frame) for n, frame in enumerate(frames)] if skipped == 1 else [moved]
    window = (np.stack(images) - np.float32(theirs.mean())) / np.float32(sigma)
    return (
        Example(clean, window[at], labels, usable, window, at)
        if skipped == 1
        else Example(clean, window[0], labels, usable)
    )


def _upright(average: Segmented, binning: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The binned image with the vitreous on top, its labels, and where it is both shown and labelled."""
    boundaries, image = average.boundaries, average.bscan.image
    if np.isnan(boundaries).all():
        raise Unfit("no retina is found in it. If each of its rows is an A-scan, give --axes ascan,depth")
    rows = np.arange(len(image), dtype=np.float32)[:, None] + 0.5
    way = -1 if upside_down(boundaries) else 1
    # A pixel's label is known where the boundaries on both sides of it are.
    passed, ahead = np.zeros(image.shape, np.uint8), np.full(image.shape, len(boundaries), np.uint8)
    for k, boundary in enumerate(boundaries):
        passed[way * rows >= way * boundary] = k + 1
    for k, boundary in reversed(list(enumerate(boundaries))):
        ahead[way * rows < way * boundary] = k
    labels = np.where(passed % BRIGHT == 0, average.bright * np.uint8(BRIGHT), passed)
    usable = (_binned(passed == ahead, binning) > 0.99) & _shown(average.bscan, binning)
    centres = (
        np.minimum(np.arange(0, side, step) + step // 2, side - 1)
        for side, step in zip(image.shape, binning, strict=True)
    )
    return _binned(image, binning)[::way], labels[np.ix_(*centres)][::way], usable[::way]


def _shown(bscan: BScan, binning: tuple[int, int]) -> np.ndarray:
    """Where the binned B-scan has no dead pixel, and no padding nearby."""
    hidden = _binned(np.zeros(bscan.frame.shape, bool) if bscan.hidden is None else bscan.hidden, binning) > 0
    return ~(hidden | maximum_filter(minimum_filter(hidden, 3), _NEAR_PADDING) if hidden.any() else hidden)


def _binned(image: np.ndarray, binning: tuple[int, int]) -> np.ndarray:
    return image if binning == (1, 1) else binned(as_plane(image), binning)


def _mismatch(clean: np.ndarray, noisy: np.ndarray, where: np.ndarray, skipped: int) -> float:
    width = skipped * max(-(-strip_width(clean.shape[1]) // skipped), 2)  # no A-scan's speckle may lie in two strips
    visible = strips(as_plane(where), width) > 0.999
    return likeness.mismatch(*(likeness.layering(strips(as_plane(image), width), visible) for image in (clean, noisy)))
