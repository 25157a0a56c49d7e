"""Register two pictures of the same place: a shift across, and a shift in depth for each column, to a part of a pixel.

A curved retina that moves across looks much like one that moves in depth. So the shift across is read only from what
no shift in depth can explain: vessel shadows, texture and changes of thickness.
"""

from dataclasses import dataclass, replace

import numpy as np

from octstream.kernels.jit import kernel
from octstream.kernels.plane import Scratch, as_plane, blur, mirror, plane
from octstream.kernels.resample import strip_width, strips
from octstream.kernels.simd import LANES, if_less, load, store
from octstream.kernels.taps import gaussian, mixed
from octstream.model.errors import InputError
from octstream.model.scan import Acquisition
from octstream.prepare.align import depth_shifts, landmarks
from octstream.prepare.bscan import decode
from octstream.prepare.warp import Motion, warp

_DETAIL = mixed((1, gaussian(1.2)), (-1, gaussian(5.0))), gaussian(1.5)
_CANDIDATES = 4  # shifts across that are tried in full when none is clearly the best
_ROUNDS, _SETTLED = 6, 0.05  # of refinement; the step, in pixels, after which no more is needed

_MOVED_DETAIL = Scratch()
_MOVING_DETAIL = Scratch()
_MOVING_STRIPS = Scratch()
_LEVEL_ROWS = Scratch()
_LEVEL_LAYERS = Scratch()
_PRODUCTS = Scratch()
_STRIP_PRODUCTS = Scratch()
_POOLED_PRODUCTS = Scratch()


@dataclass(frozen=True)
class Registered:
    image: np.ndarray  # float32, on the scale of the moving image
    valid: np.ndarray  # where the moving image had a finite pixel to give
    score: float  # normalised cross-correlation there, once speckle is smoothed: near 1 for the same tissue


def register(moving: np.ndarray, fixed: np.ndarray) -> Registered:
    """Move one B-scan onto another of the same size. They may differ in noise, dtype and scale.

    The shift may be a quarter of the width and half of the depth. A small rotation is taken up by the shifts in depth.
    """
    if moving.shape != fixed.shape:
        raise InputError(f"only B-scans of one size can be registered, not {moving.shape} and {fixed.shape}")
    goal, own = decode(fixed, Acquisition()), decode(moving, Acquisition())
    binning = goal.encoding.binning
    if own.encoding.binning != binning:
        own = decode(moving, Acquisition(), replace(own.encoding, binning=binning))
    motion = Target(goal.image).locate(own.image)
    score = correlation(warp(own.image, motion), goal.image, motion.covered(len(goal.image)))
    motion = motion.unbinned(binning, fixed.shape[1])
    with np.errstate(over="ignore"):
        image = as_plane(moving)
    valid, broken = motion.covered(len(image)), ~np.isfinite(image)
    if broken.any():
        image[broken] = 0 if broken.all() else np.median(image[~broken])
        valid &= warp(as_plane(broken), motion) < 0.25
    return Registered(warp(image, motion).copy(), valid, score)


def correlation(a: np.ndarray, b: np.ndarray, where: np.ndarray) -> float:
    """The normalised cross-correlation of two smoothed planes, or 0 if either is blank."""
    if not where.any():
        return 0.0
    a, b = (blur(each, 1.5, 1.5)[where].astype(np.float64) for each in (a, b))
    a, b = a - a.mean(), b - b.mean()
    return float((a * b).sum() / max(np.sqrt((a * a).sum() * (b * b).sum()), 1e-300))


class Target:
    """A plane that others are registered to."""

    def __init__(self, image: np.ndarray) -> None:
        self._depth, self._width = image.shape
        self._strip = strip_width(self._width)
        self._marks = landmarks(strips(image, self._strip))
        self._detail = _detail(image)
        # The course of the layers, from their slope in each strip.
        sums = self._products(self._detail, Motion(0.0, np.zeros(self._width)))
        self._course = np.cumsum(self._to_columns(-sums[4] / _damped(sums[2])).clip(-2, 2))
        self._course -= self._course.mean()
        self._features = self._spectrum(self._detail, np.zeros(self._width)).conj()

    def locate(self, image: np.ndarray) -> Motion:
        """Where a plane of the same size lies."""
        detail = _detail(image, _MOVING_DETAIL)
        motion = self._depths(image, 0)
        shifts = self._likely(detail, motion)
        motions = [self._depths(image, across) if across else motion for across in shifts]
        motion = max(motions, key=lambda each: self._fit(detail, each)) if len(motions) > 1 else motions[0]
        for _ in range(_ROUNDS):
            step = self._step(warp(detail, motion, _MOVED_DETAIL), motion)
            motion = Motion(motion.across + step.across, motion.down + step.down)
            if max(abs(step.across), float(abs(step.down).mean()) / 2) < _SETTLED:
                break
        return motion

    def _likely(self, detail: np.ndarray, motion: Motion) -> list[int]:
        """Whole shifts across that fit well. With the layers of both laid level, all that varies is a landmark."""
        fit = np.fft.irfft((self._spectrum(detail, motion.down) * self._features).sum(axis=0))
        shifts = np.arange(-(self._width // 4), self._width // 4 + 1)
        fit = fit[shifts]
        spread = 1.5 * float(np.median(abs(fit))) + 1e-30
        fit = fit / spread - 4 * np.sqrt(abs(shifts) / shifts.max())  # a long way needs a clear peak
        around = np.pad(fit, 1, constant_values=-np.inf)
        (peaks,) = np.nonzero((fit >= around[:-2]) & (fit >= around[2:]) & (fit >= fit.max() - 5))
        return shifts[peaks[np.argsort(-fit[peaks])[:_CANDIDATES]]].tolist()

    def _fit(self, detail: np.ndarray, motion: Motion) -> float:
        """The normalised correlation of the two once moved."""
        where = motion.covered(self._depth)[::2, ::2]
        a, b = warp(detail, motion, _MOVED_DETAIL)[::2, ::2] * where, self._detail[::2, ::2] * where
        return float((a * b).sum()) / (float((a * a).sum()) * float((b * b).sum()) + 1e-30) ** 0.5

    def _depths(self, image: np.ndarray, across: int) -> Motion:
        motion = Motion(float(across), np.zeros(self._width))
        for attempt in range(4):  # one attempt bends the image only so far
            moved = warp(image, motion, _MOVED_DETAIL) if across or attempt else image
            shifts = depth_shifts(landmarks(strips(moved, self._strip, _MOVING_STRIPS)), self._marks)
            motion = Motion(motion.across, motion.down + self._to_columns(shifts))
            if np.ptp(shifts) < LANES // 2:
                break
        return motion

    def _spectrum(self, detail: np.ndarray, down: np.ndarray) -> np.ndarray:
        level = as_plane(warp(detail, Motion(0.0, down + self._course), _MOVED_DETAIL)[1::3], _LEVEL_ROWS)
        level -= blur(level, 0.0, 2.0 * self._strip, _LEVEL_LAYERS)
        return np.fft.rfft(level, (5 * self._width // 512 + 1) * 128)  # room for a quarter of the width either way

    def _step(self, moved: np.ndarray, motion: Motion) -> Motion:
        """One Gauss-Newton step for every shift at once, with those in depth eliminated first."""
        along_z, along_x, zz, xx, zx = self._products(moved, motion)
        zz = _damped(zz)
        # Where nothing but a shift in depth can be seen, the second term keeps noise from moving the image across.
        stiffness = max(float((xx - zx * zx / zz).sum()), 0.0) + 1e-3 * float(zz.sum())
        across = min(max(float((along_x - zx * along_z / zz).sum()) / stiffness, -1.5), 1.5)
        return Motion(across, self._to_columns(((along_z - zx * across) / zz).clip(-1.5, 1.5)))

    def _products(self, moved: np.ndarray, motion: Motion) -> np.ndarray:
        """`_multiply`'s sums, pooled over a few strips."""
        sums = plane((5, self._width), _PRODUCTS)
        mirror(moved, 0, 1)
        _multiply(moved, self._detail, motion.spans(self._depth), sums)
        return blur(strips(sums, self._strip, _STRIP_PRODUCTS), 1.5, 0.0, _POOLED_PRODUCTS).T.astype(np.float64)

    def _to_columns(self, values: np.ndarray) -> np.ndarray:
        centres = np.arange(len(values)) * self._strip + (self._strip - 1) / 2
        return np.interp(np.arange(self._width), centres, values)


def _detail(image: np.ndarray, scratch: Scratch | None = None) -> np.ndarray:
    """The band in which layers stand out most from speckle, scaled so that its products fit in float32."""
    detail = blur(image, *_DETAIL, scratch)
    detail *= np.float32(1 / max(float(abs(detail[::4, ::4]).max()), 1e-20))
    mirror(detail, 0, 1)
    return detail


def _damped(curvature: np.ndarray) -> np.ndarray:
    """So that a strip with nothing in it stays where it is."""
    return np.maximum(curvature, 0) + 0.05 * abs(curvature).mean() + 1e-20


@kernel
def _multiply(moved: np.ndarray, fixed: np.ndarray, spans: np.ndarray, sums: np.ndarray) -> None:
    """For each column: the slope of the two planes' correlation in z and x, and its curvature in zz, xx and zx.

    Each term has one factor from each plane, so their noise, being independent, adds nothing to it on average.
    """
    depth, width = fixed.shape
    for x in range(0, width, LANES):
        for k in range(5):
            store(sums, (k, x), 0)
    for z in range(1, depth - 1):
        for x in range(0, width, LANES):
            inside = if_less(load(spans, (0, x)), z, if_less(z + 1, load(spans, (1, x)), 0.5, 0), 0)
            m, f = load(moved, (z, x)), load(fixed, (z, x))
            mz = (load(moved, (z + 1, x)) - load(moved, (z - 1, x))) * inside
            mx = (load(moved, (z, x + 1)) - load(moved, (z, x - 1))) * inside
            fz = (load(fixed, (z + 1, x)) - load(fixed, (z - 1, x))) * inside
            fx = (load(fixed, (z, x + 1)) - load(fixed, (z, x - 1))) * inside
            store(sums, (0, x), load(sums, (0, x)) + (mz * f - fz * m) * 0.5)
            store(sums, (1, x), load(sums, (1, x)) + (mx * f - fx * m) * 0.5)
            store(sums, (2, x), load(sums, (2, x)) + mz * fz)
            store(sums, (3, x), load(sums, (3, x)) + mx * fx)
            store(sums, (4, x), load(sums, (4, x)) + (mz * fx + mx * fz) * 0.5)
