"""SSR as published (Fang, Li, Cunefare and Farsiu, IEEE TMI 36(2), 2017), which the `paper` profile runs."""

from typing import Any

import numpy as np

from octstream.denoise.labels import labels_of
from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Published
from octstream.denoise.ssr.agreement import align, fuse, weigh
from octstream.denoise.ssr.published_coding import MEMBERS, Codebook, add_coded
from octstream.denoise.survey import sigma_at
from octstream.kernels.jit import kernel
from octstream.kernels.memo import Memo
from octstream.kernels.plane import Scratch, as_plane, blur, plane
from octstream.kernels.simd import LANES, load, store
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.bscan import BScan
from octstream.prepare.window import Position, Window, Windows
from octstream.segment.anatomy import Anatomy, find_anatomy
from octstream.segment.choice import at_position
from octstream.segment.protocol import Segmenter

_BRIGHTNESS_BLUR = 4.0, 9.0  # over which the brightness is taken that sets the noise's σ

_MEMBERS, _SHARES, _FUSED, _VARIANCE, _LABELS, _RESULT = (Scratch() for _ in range(6))


class PublishedSsr:
    """The `Denoiser` of one volume."""

    learns = waiting = False

    def __init__(
        self,
        settings: Published,
        book: Codebook,
        strength: float,
        segmenter: Segmenter,
        frames: Frames,
        acquisition: Acquisition,
    ) -> None:
        self.windows = Windows(frames, acquisition, MEMBERS // 2)
        self._settings, self._book, self._strength, self._segmenter = settings, book, strength, segmenter
        self._averages: Memo[np.ndarray] = Memo(self.windows.room)

    def affected(self, index: int) -> list[int]:
        return self.windows.around(index)

    def denoise(self, window: Window, anatomy: Anatomy) -> tuple[np.ndarray, dict[str, Any]]:
        """Code the window's averaged slices together, and fuse the estimates of each patch by their similarity."""
        bscan, fusion, way = window.own.bscan, self._settings.fusion, anatomy.way
        positions = reversed({0: window.own, **window.neighbours}.items())
        images = {at: self._averages.get(each.key, lambda each=each: self._averaged(each)) for at, each in positions}  # type: ignore[misc]
        labels, (depth, width) = labels_of(anatomy, bscan), bscan.image.shape
        variance = _variance(bscan)
        with stage("fuse"):
            members, shares = (plane((len(images), depth, width), scratch) for scratch in (_MEMBERS, _SHARES))
            members[0], shares[0], fused = images[0], 1, plane((depth, width), _FUSED)
            factor = min(self._strength * window.own.average.strength_factor, 1)  # or lesions mix
            for t, (at, found) in enumerate(window.trusted.items(), 1):
                difference = align(images[at], found, bscan.strip_width, members[0], members[t])
                prior = found.weight * fusion.falloff ** abs(at)
                weigh(difference, variance, factor * (1 + found.noise), prior, fusion, shares[t])
            fuse(members, shares, fused)
        with stage("code"):
            result = plane((depth, width * self._book.upsample), _RESULT)
            result[...] = 0
            upright = (each[..., ::way, :] for each in (members, shares, fused, variance, labels, result))
            add_coded(self._book, *upright)
        return result, {}

    def release(self) -> None:
        self._averages.clear()

    def _averaged(self, position: Position) -> np.ndarray:
        """The slice, segmented by itself and averaged within each of its layers (equations 8 and 9)."""
        anatomy = find_anatomy(at_position(self._segmenter, position), Window.alone(position))
        image, variance = position.bscan.image, _variance(position.bscan)
        with stage("search"):
            layers = as_plane(labels_of(anatomy, position.bscan), _LABELS)
            for each in self._settings.search:
                image = nonlocal_average(image, variance, layers, variance, each, self._strength)
        return image


def _variance(bscan: BScan) -> np.ndarray:
    """A plane of the noise's."""
    with stage("regions"):
        result = blur(bscan.image, *_BRIGHTNESS_BLUR, _VARIANCE)
        _to_variance(result, bscan.noise.levels, bscan.noise.sigmas)
        return result


@kernel
def _to_variance(brightness: np.ndarray, levels: np.ndarray, sigmas: np.ndarray) -> None:
    for z in range(len(brightness)):
        for x in range(0, brightness.shape[1], LANES):
            sigma = sigma_at(load(brightness, (z, x)), levels, sigmas)
            store(brightness, (z, x), sigma * sigma)
