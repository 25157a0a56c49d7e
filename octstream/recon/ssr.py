"""Segmentation-based sparse reconstruction (Fang, Li, Cunefare and Farsiu, IEEE TMI 36(2), 2017).

`prepare` does a slice's own work, once. `reconstruct` makes one slice from its window. The stages are align, segment,
fuse, search and code, each in a module of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from octstream.recon.align import Match, landmarks, match
from octstream.recon.bscan import BScan
from octstream.recon.coding import Codebook, add_coded
from octstream.recon.fuse import compare, fuse, pick_rows, slack
from octstream.recon.layout import Layout, survey
from octstream.recon.plane import as_plane, plane, take_away
from octstream.recon.resample import widen
from octstream.recon.search import nonlocal_average
from octstream.recon.settings import Search, SsrSettings
from octstream.recon.stages import stage

_NOISY = 0.09  # the window's noise over its contrast, from which the settings' blurs apply in full
REACH = 2  # the window is T = 5 slices


@dataclass(frozen=True)
class Prepared:
    bscan: BScan
    marks: np.ndarray
    image: np.ndarray  # the plane that enters each window


@dataclass(frozen=True)
class Ssr:
    settings: SsrSettings
    book: Codebook
    strength: float = 1.0
    depth_um: float | None = None

    def prepare(self, bscan: BScan) -> Prepared:
        with stage("align"):
            prepared = Prepared(bscan, landmarks(bscan.strips), bscan.image)
        if self.settings.first == "fuse":
            return prepared
        layout = survey(bscan, [], None, self.strength, self.depth_um)
        rows, image = np.arange(len(bscan.image)), as_plane(bscan.image, "own")
        variance, labels, needed = plane((3, *image.shape), "maps")
        layout.expand(layout.regions.variance, rows, variance)
        needed[...] = 1
        average = self._search(image, variance, layout.labels(rows, labels), needed, None, 1.0)
        return replace(prepared, image=as_plane(average))

    def reconstruct(self, own: Prepared, neighbours: Mapping[int, Prepared]) -> tuple[np.ndarray, Layout]:
        """The slice as a plane, and the layout that it was made by. `neighbours` are keyed by signed distance."""
        bscan, upsample = own.bscan, self.book.upsample
        width = bscan.image.shape[1]
        with stage("align"):
            matches = {at: match(other.bscan, other.marks, bscan, own.marks) for at, other in neighbours.items()}
            matches = {at: found for at, found in sorted(matches.items()) if found.trust > 0}
        layout = survey(bscan, list(matches.values()), self.settings.background, self.strength, self.depth_um)

        # From here on the planes hold only the rows that have tissue, with the retina upright.
        rows, regions = layout.tissue_rows(), layout.regions
        maps = plane((4, max(len(rows), 2), width), "maps")
        variances, labels, tissue = maps[:2], maps[2], maps[3]  # the variance once fused, and of one frame
        estimate = tissue
        if len(rows):
            with stage("regions"):
                layout.expand(regions.variance, rows, variances[1])
                layout.expand(regions.tissue, rows, tissue)
                layout.labels(rows, labels)
            with stage("fuse"):
                window, weights = self._window(own, neighbours, matches, layout, rows)
            if self.settings.first == "fuse":
                noises = np.array([1, *(found.noise for found in matches.values())], np.float32)
                estimate = self._fuse_first(window, weights, noises, maps, layout.slopes(rows), layout.noisiness)
            else:
                estimate = self._code_window(window, weights, maps)
        return layout.compose(rows, estimate, upsample), layout

    def _window(
        self,
        own: Prepared,
        neighbours: Mapping[int, Prepared],
        matches: Mapping[int, Match],
        layout: Layout,
        rows: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """This slice, then each aligned neighbour less this slice; and their weights, for each pair of rows."""
        fusion, width = self.settings.fusion, own.image.shape[1]
        window = plane((1 + len(matches), len(rows), width), "window")
        weights = plane((len(window), (len(rows) + 1) // 2, width), "weights")
        pick_rows(own.image, rows, window[0])
        if matches:
            cells = slack(layout.pooled, layout.regions, fusion, min(self.strength, 1.0))  # more would let lesions mix
            layout.expand(cells, rows[::2].copy(), weights[0])
        for t, (at, found) in enumerate(matches.items(), 1):
            prior = found.weight * fusion.falloff ** abs(at)
            compare(neighbours[at].image, found, own.bscan.strip_width, rows, prior, fusion, window, weights, t)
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
                image = nonlocal_average(image, variance, labels, needed, each, self.strength, f"average {n}", slopes)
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
        members = plane((2, *labels.shape), "members")
        with stage("fuse"):
            fuse(window, weights, noises, variances[1], members, variances[0])
        estimate = self._search(members[0], variances[0], labels, tissue, slopes, noisiness)
        with stage("code"):
            estimate = estimate if self.settings.search else as_plane(estimate, "average 0")
            take_away(estimate, members[0])
            members = members[: len(window)]  # a lone image has no part of its own
            if upsample > 1:
                estimate = widen(estimate, labels.shape[1] * upsample, upsample, 0.0, cubic=True, scratch="wide")
            shares = plane((2, 1, labels.shape[1]), "shares")
            shares[...] = np.reshape(coding.shares, (2, 1, 1)) / max(self.strength, 1)
            shares = np.lib.stride_tricks.as_strided(shares, members.shape, (shares.strides[0], 0, 4))
            thresholds = np.multiply(coding.thresholds, self.strength)
            add_coded(members, variances, thresholds, shares, labels, tissue, self.book, estimate)
        return estimate

    def _code_window(self, window: np.ndarray, weights: np.ndarray, maps: np.ndarray) -> np.ndarray:
        """Code the T averaged slices together, and fuse the T estimates of each patch by their similarity."""
        _, variance, labels, tissue = maps
        with stage("code"):
            window[1:] += window[0]
            weights[0] = 1
            shares = as_plane(np.repeat(weights / weights.sum(axis=0), 2, axis=1), "shares")
            estimate = plane((len(labels), labels.shape[1] * self.book.upsample), "wide")
            estimate[...] = 0
            variances = np.lib.stride_tricks.as_strided(variance, window.shape, (0, *variance.strides))
            add_coded(window, variances, np.zeros(len(window)), shares, labels, tissue, self.book, estimate)
        return estimate


@lru_cache(maxsize=256)
def _sharpened(search: Search, share: float) -> Search:
    """In a cleaner image patches are compared with less blur, which would hide its finest layers from the search."""
    return search.model_copy(update={"blur": (search.blur[0] * share, search.blur[1] * share)})
