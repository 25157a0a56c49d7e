"""Average the frames that were taken at one position, leaving out those that show a blink or somewhere else."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from octstream.kernels.plane import Scratch, as_plane
from octstream.kernels.resample import strip_width, strips
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition
from octstream.prepare import likeness
from octstream.prepare.bscan import BScan, Encoding, decode
from octstream.prepare.noise import Noise
from octstream.prepare.register import Target
from octstream.prepare.warp import Motion, warp

_KEPT_PIXELS = 8 * 2**20  # of decoded frames; the rest are decoded again each time
_PANEL = 16  # frames that set the limits for all, so that each of the others is decoded once

_VISIBLE = Scratch()
_MOVED_REPEAT = Scratch()


@dataclass(frozen=True)
class Average:
    bscan: BScan  # lies as the first good frame does, and has its dtype, scale and padding
    frames: int  # how many there were
    left_out: list[int]
    worth: float = 1.0  # in independent frames: near 1 if they all had the same speckle

    @property
    def strength_factor(self) -> float:
        """The factor on `strength`. Repeats are taken for fine detail, so it is kept at the cost of a little noise."""
        return max(5 / (4 + self.worth), 0.3)


def average(frames: Mapping[int, np.ndarray], acquisition: Acquisition, encoding: Encoding | None = None) -> Average:
    """Register numbered frames to the first good one, and take their mean on the logarithmic scale.

    A pixel is the mean of the frames that cover it. The time is proportional to the number of frames.
    """
    if len(frames) == 1:
        with stage("decode"):
            return Average(decode(frames[min(frames)], acquisition, encoding), 1, [])
    with stage("repeats"):
        repeats = _Repeats(frames, acquisition, encoding)
        return repeats.mean(repeats.good())


class _Repeats:
    def __init__(self, frames: Mapping[int, np.ndarray], acquisition: Acquisition, encoding: Encoding | None) -> None:
        self._frames, self._acquisition = frames, acquisition
        self._decoded: dict[tuple[int, Encoding | None], BScan] = {}
        self._registered: dict[tuple[int, int], tuple[Motion, float]] = {}
        self._target: tuple[int, Target, np.ndarray] | None = None
        if encoding is None:  # a blink says nothing of the scale, or of the speckle's size
            some = (self._decode(number, None) for number in likeness.judges(sorted(frames)))
            encoding = max(some, key=contrast).encoding
        self._encoding = encoding

    def bscan(self, number: int) -> BScan:
        return self._decode(number, self._encoding)

    def good(self) -> Iterator[tuple[int, Motion]]:
        """In order, the frames that show the same place, and where each lies in the most typical one."""
        numbers = sorted(self._frames)
        panel = {n: self._energy(n) for n in likeness.judges(numbers, _PANEL)}
        least = likeness.least_energy([energy for energy, _ in panel.values()])
        lit = {n: energy for n, (energy, doubt) in panel.items() if energy + doubt >= least}
        typical = likeness.most_typical(lit, lambda a, b: self._register(b, a)[1])
        most = likeness.most_mismatch([self._register(n, typical)[1] for n in lit if n != typical])
        for number in numbers:
            if number == typical:
                yield number, Motion(0.0, np.zeros(self._frames[number].shape[1]))
            elif sum(panel.get(number) or self._energy(number)) >= least:
                motion, mismatch = self._register(number, typical)
                if mismatch <= most:
                    yield number, motion

    def _energy(self, number: int) -> tuple[float, float]:
        return likeness.energy(likeness.layering(self.bscan(number).strips))

    def _register(self, moving: int, fixed: int) -> tuple[Motion, float]:
        """Where one frame lies in another, and their mismatch."""
        if (moving, fixed) not in self._registered:
            width = self._frames[fixed].shape[1]
            if self._target is None or self._target[0] != fixed:
                still = self._layering(fixed, Motion(0.0, np.zeros(width)))
                self._target = fixed, Target(self.bscan(fixed).image), still
            _, target, still = self._target
            motion = target.locate(self.bscan(moving).image).unbinned(self._encoding.binning, width)
            self._registered[moving, fixed] = motion, likeness.mismatch(self._layering(moving, motion), still)
        return self._registered[moving, fixed]

    def mean(self, motions: Iterable[tuple[int, Motion]]) -> Average:
        extremes: dict[int, tuple[float, float]] = {}
        for number, motion in motions:
            if not extremes:
                first, origin = self.bscan(number), motion
                sums, counts = np.zeros((2, *first.frame.shape), np.float32)
            extremes[number] = self._whole(number).extremes
            image, visible = self._moved(number, motion.since(origin))
            np.add(sums, image, out=sums, where=visible)
            counts += visible
        left_out = sorted(self._frames.keys() - extremes.keys())
        if len(extremes) == 1:
            return Average(first, len(self._frames), left_out)
        if first.hidden is not None:
            counts[first.hidden & np.isfinite(first.frame)] = 0  # padding stays padding
        with np.errstate(divide="ignore", invalid="ignore"):
            sums /= counts
        low, high = np.array(list(extremes.values())).T
        np.clip(sums, low.min(), high.max(), out=sums, where=np.isfinite(sums))  # the sinc rings past the dtype's ends
        mean = decode(sums, Acquisition(), Encoding(False, self._encoding.binning))
        noise = _noise_left(mean.noise, first.noise, len(extremes))
        worth = min(max(first.noise.typical / noise.typical, 1) ** 2, len(extremes))
        mean = replace(mean, noise=noise, encoding=self._encoding, frame=first.frame)
        return Average(mean, len(self._frames), left_out, worth)

    def _layering(self, number: int, motion: Motion) -> np.ndarray:
        image, visible = self._moved(number, motion)
        width = strip_width(image.shape[1] // self._encoding.binning[1]) * self._encoding.binning[1]
        return likeness.layering(strips(image, width), strips(as_plane(visible, _VISIBLE), width) > 0.999)

    def _moved(self, number: int, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        """The frame at its full size, as a scratch plane, and where it shows anything."""
        bscan = self._whole(number)
        visible = motion.covered(len(bscan.image))
        if bscan.hidden is not None:
            visible &= warp(as_plane(bscan.hidden, _VISIBLE), motion, _MOVED_REPEAT) < 0.25
        return warp(bscan.image, motion, _MOVED_REPEAT), visible

    def _whole(self, number: int) -> BScan:
        return self._decode(number, replace(self._encoding, binning=(1, 1)))

    def _decode(self, number: int, encoding: Encoding | None) -> BScan:
        if (number, encoding) in self._decoded:
            return self._decoded[number, encoding]
        bscan = decode(self._frames[number], self._acquisition, encoding)
        if len(self._decoded) > 2 and len(self._decoded) * bscan.frame.size >= _KEPT_PIXELS:
            self._decoded.popitem()  # the frames are gone through in order, so the first few and the latest stay
        self._decoded[number, bscan.encoding] = bscan
        return bscan


def _noise_left(measured: Noise, single: Noise, count: int) -> Noise:
    """The noise of an average, without the fine texture that `measured` takes for noise once there is so little.

    What averaging did not reduce is texture if it is faint beside one frame's noise. If it is about as strong, it is
    speckle that the frames share, as those of a still sample do.
    """
    mean = measured.sigmas**2
    one = np.maximum(np.interp(measured.levels, single.levels, single.sigmas) ** 2, mean)
    shared = np.maximum(mean - (one - mean) / (count - 1), 0)
    return Noise(measured.levels, np.sqrt(mean - shared * (1 - shared / one)))


def contrast(bscan: BScan) -> float:
    """How surely a B-scan shows layers, whatever its scale: near zero for a blink."""
    layers = likeness.layering(bscan.strips)
    return likeness.energy(layers)[0] / max(float(np.square(layers).sum(dtype=float)), 1e-30)
