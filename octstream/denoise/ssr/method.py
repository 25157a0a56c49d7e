"""Segmentation-based sparse reconstruction (Fang, Li, Cunefare and Farsiu, IEEE TMI 36(2), 2017).

The stages are align, segment,
fuse, search and code, each in a module of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from octstream.denoise.fuse import compare, fuse, pick_rows, slack
from octstream.denoise.search import nonlocal_average
from octstream.denoise.settings import Search, SsrSettings
from octstream.denoise.ssr.coding import Codebook, add_coded
from octstream.denoise.survey import Survey, survey
from octstream.kernels.memo import Memo
from octstream.kernels.plane import Scratch, as_plane, plane, take_away
from octstream.kernels.resample import widen
from octstream.kernels.stages import stage
from octstream.model.scan import Acquisition, Frames
from octstream.prepare.align import Match
from octstream.prepare.window import Position, Window, Windows
from octstream.segment.anatomy import Anatomy, find_anatomy
from octstream.segment.protocol import Segmenter

_NOISY = 0.09  # the window's noise over its contrast, from which the settings' blurs apply in full
_AVERAGES = [Scratch() for _ in range(4)]  # one for each pass of the search
REACH = 2  # the window is T = 5 slices

_OWN = Scratch()
_MAPS = Scratch()
_WINDOW_SCRATCH = Scratch()
_WEIGHTS_SCRATCH = Scratch()
_MEMBERS = Scratch()
_WIDE = Scratch()
_SHARES_SCRATCH = Scratch()


class Ssr:
    """The `Denoiser` of one volume."""

    learns = waiting = False

    def __init__(
        self,
        settings: SsrSettings,
        book: Codebook,
        strength: float,
        segmenter: Segmenter,
        frames: Frames,
        acquisition: Acquisition,
    ) -> None:
        self.windows = Windows(frames, acquisition, REACH)
        self._steps = _Steps(settings, book, strength, segmenter)
        self._members: Memo[np.ndarray] = Memo(self.windows.room)

    def affected(self, index: int) -> list[int]:
        return self.windows.around(index)

    def denoise(self, window: Window, anatomy: Anatomy) -> tuple[np.ndarray, dict[str, Any]]:
        images = {at: self._member(each) for at, each in reversed({0: window.own, **window.neighbours}.items())}
        steps = replace(self._steps, strength=self._steps.strength * window.own.average.strength_factor)
        return steps.reconstruct(window, anatomy, images)[0], {}

    def release(self) -> None:
        self._members.clear()

    def _member(self, position: Position) -> np.ndarray:
        """The plane by which a slice enters each window."""
        if self._steps.settings.first == "fuse":
            return position.bscan.image
        return self._members.get(position.key, lambda: self._steps.averaged(position))


@dataclass(frozen=True)
class _Steps:
    settings: SsrSettings
    book: Codebook
    strength: float
    segmenter: Segmenter

    def averaged(self, position: Position) -> np.ndarray:
        bscan, alone = position.bscan, Window.alone(position)
        layout = survey(alone, find_anatomy(self.segmenter, alone), None, self.strength)
        rows, image = np.arange(len(bscan.image)), as_plane(bscan.image, _OWN)
        variance, labels, needed = plane((3, *image.shape), _MAPS)
        layout.expand(layout.regions.variance, rows, variance)
        needed[...] = 1
        return as_plane(self._search(image, variance, layout.labels(rows, labels), needed, None, 1.0))

    def reconstruct(
        self, slices: Window, anatomy: Anatomy, images: Mapping[int, np.ndarray]
    ) -> tuple[np.ndarray, Survey]:
        """The slice as a plane, and the survey that it was made by. `images` are keyed by signed distance."""
        upsample, width, matches = self.book.upsample, images[0].shape[1], slices.trusted
        layout = survey(slices, anatomy, self.settings.background, self.strength)

        # From here on the planes hold only the rows that have tissue, with the retina upright.
        rows, regions = layout.tissue_rows(), layout.regions
        maps = plane((4, max(len(rows), 2), width), _MAPS)
        variances, labels, tissue = maps[:2], maps[2], maps[3]  # the variance once fused, and of one frame
        estimate = tissue
        if len(rows):
            with stage("regions"):
                layout.expand(regions.variance, rows, variances[1])
                layout.expand(regions.tissue, rows, tissue)
                layout.labels(rows, labels)
            with stage("fuse"):
                window, weights = self._window(images, matches, layout, rows)
            if self.settings.first == "fuse":
                noises = np.array([1, *(found.noise for found in matches.values())], np.float32)
                estimate = self._fuse_first(window, weights, noises, maps, layout.slopes(rows), layout.noisiness)
            else:
                estimate = self._code_window(window, weights, maps)
        return layout.compose(rows, estimate, upsample), layout

    def _window(
        self,
        images: Mapping[int, np.ndarray],
        matches: Mapping[int, Match],
        layout: Survey,
        rows: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """This slice, then each aligned neighbour less this slice; and their weights, for each pair of rows."""
        fusion, width = self.settings.fusion, images[0].shape[1]
        window = plane((1 + len(matches), len(rows), width), _WINDOW_SCRATCH)
        weights = plane((len(window), (len(rows) + 1) // 2, width), _WEIGHTS_SCRATCH)
        pick_rows(images[0], rows, window[0])
        if matches:
            cells = slack(layout.pooled, layout.regions, fusion, min(self.strength, 1.0))  # more would let lesions mix
            layout.expand(cells, rows[::2].copy(), weights[0])
        for t, (at, found) in enumerate(matches.items(), 1):
            prior = found.weight * fusion.falloff ** abs(at)
            compare(images[at], found, layout.bscan.strip_width, rows, prior, fusion, window, weights, t)
        return window, weights

    def _search(
        self,
        image: np.ndarray,
        variance: np.ndarray,
        labels: np.ndarray,
        needed: np.ndarray,
        slopes: np.ndarray | None,
        noisiness: float,
    ) -> np.ndarray:
        with stage("search"):
            for n, each in enumerate(self.settings.search):
                each = _sharpened(each, round(min(noisiness / _NOISY, 1), 1))
                image = nonlocal_average(image, variance, labels, needed, each, self.strength, _AVERAGES[n], slopes)
        return image

    def _fuse_first(
        self,
        window: np.ndarray,
        weights: np.ndarray,
        noises: np.ndarray,
        maps: np.ndarray,
        slopes: np.ndarray | None,
        noisiness: float,
    ) -> np.ndarray:
        """Average the fused window non-locally, then code what that lost of the window and of the slice itself."""
        coding, upsample = self.settings.coding, self.book.upsample
        variances, labels, tissue = maps[:2], maps[2], maps[3]
        members: np.ndarray = plane((2, *labels.shape), _MEMBERS)
        with stage("fuse"):
            fuse(window, weights, noises, variances[1], members, variances[0])
        estimate = self._search(members[0], variances[0], labels, tissue, slopes, noisiness)
        with stage("code"):
            estimate = estimate if self.settings.search else as_plane(estimate, _AVERAGES[0])
            take_away(estimate, members[0])
            members = members[: len(window)]  # a lone image has no part of its own
            if upsample > 1:
                estimate = widen(estimate, labels.shape[1] * upsample, upsample, 0.0, cubic=True, scratch=_WIDE)
            shares: np.ndarray = plane((2, 1, labels.shape[1]), _SHARES_SCRATCH)
            shares[...] = np.reshape(coding.shares, (2, 1, 1)) / max(self.strength, 1)
            shares = np.lib.stride_tricks.as_strided(shares, members.shape, (shares.strides[0], 0, shares.itemsize))
            thresholds = np.multiply(coding.thresholds, self.strength)
            add_coded(members, variances, thresholds, shares, labels, tissue, self.book, estimate)
        return estimate

    def _code_window(self, window: np.ndarray, weights: np.ndarray, maps: np.ndarray) -> np.ndarray:
        """Code the T averaged slices together, and fuse the T estimates of each patch by their similarity."""
        _, variance, labels, tissue = maps
        with stage("code"):
            window[1:] += window[0]
            weights[0] = 1
            shares = as_plane(np.repeat(weights / weights.sum(axis=0), 2, axis=1), _SHARES_SCRATCH)
            estimate = plane((len(labels), labels.shape[1] * self.book.upsample), _WIDE)
            estimate[...] = 0
            variances = np.lib.stride_tricks.as_strided(variance, window.shape, (0, *variance.strides))
            add_coded(window, variances, np.zeros(len(window)), shares, labels, tissue, self.book, estimate)
        return estimate


@lru_cache(maxsize=256)
def _sharpened(search: Search, share: float) -> Search:
    """In a cleaner image patches are compared with less blur, which would hide its finest layers from the search."""
    return search.model_copy(update={"blur": (search.blur[0] * share, search.blur[1] * share)})
