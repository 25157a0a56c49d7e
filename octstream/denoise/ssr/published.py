"""SSR as published (Fang, Li, Cunefare and Farsiu, IEEE TMI 36(2), 2017), which the `paper` profile runs."""

from typing import Any

import numpy as np

from octstream.denoise.labels import labels_of, way_up
from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Published
from octstream.denoise.ssr.agreement import agreement, align
from octstream.denoise.ssr.published_coding import MEMBERS, Codebook, add_coded
from octstream.kernels.memo import Memo
from octstream.kernels.plane import Scratch, as_plane, blur, plane
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.bscan import BScan
from octstream.prepare.window import Position, Window, Windows
from octstream.segment.anatomy import Anatomy, find_anatomy
from octstream.segment.protocol import Segmenter

_BRIGHTNESS_BLUR = 4.0, 9.0  # over which the brightness is taken that sets the noise's σ

_MEMBERS, _SHARES, _DIFFERENCE, _RESULT = Scratch(), Scratch(), Scratch(), Scratch()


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
        bscan, fusion, way = window.own.bscan, self._settings.fusion, way_up(anatomy)
        positions = reversed({0: window.own, **window.neighbours}.items())
        images = {at: self._averages.get(each.key, lambda each=each: self._averaged(each)) for at, each in positions}  # type: ignore[misc]
        labels, (depth, width) = labels_of(anatomy, bscan), bscan.image.shape
        sigma = _sigma(bscan)
        with stage("fuse"):
            members, shares = (plane((len(images), depth, width), scratch) for scratch in (_MEMBERS, _SHARES))
            members[0], shares[0], difference = images[0], 1, plane((depth, width), _DIFFERENCE)
            variance = sigma * sigma * min(self._strength * window.own.average.strength_factor, 1)  # or lesions mix
            for t, (at, found) in enumerate(window.trusted.items(), 1):
                align(images[at], found, bscan.strip_width, members[t])
                np.subtract(members[t], members[0], out=difference)
                prior = found.weight * fusion.falloff ** abs(at)
                shares[t] = prior * agreement(difference, variance * (1 + found.noise), fusion)
            shares /= shares.sum(axis=0)
        with stage("code"):
            result = plane((depth, width * self._book.upsample), _RESULT)
            result[...] = 0
            add_coded(members[:, ::way], shares[:, ::way], sigma[::way], labels[::way], self._book, result[::way])
        return result, {}

    def release(self) -> None:
        self._averages.clear()

    def _averaged(self, position: Position) -> np.ndarray:
        """The slice, segmented by itself and averaged within each of its layers (equations 8 and 9)."""
        labels = labels_of(find_anatomy(self._segmenter, Window.alone(position)), position.bscan)
        sigma = _sigma(position.bscan)
        with stage("search"):
            image: np.ndarray = as_plane(position.bscan.image)
            variance, layers, needed = map(as_plane, (sigma**2, labels, sigma > 0))
            for each in self._settings.search:
                image = nonlocal_average(image, variance, layers, needed, each, self._strength)
        return image


def _sigma(bscan: BScan) -> np.ndarray:
    """A plane of the noise's σ."""
    with stage("regions"):
        return as_plane(np.interp(blur(bscan.image, *_BRIGHTNESS_BLUR), bscan.noise.levels, bscan.noise.sigmas))
