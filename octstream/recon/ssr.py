"""Segmentation-based sparse reconstruction (Fang, Li, Cunefare and Farsiu, IEEE TMI 36(2), 2017).

`prepare` does a slice's own work, once. `reconstruct` makes one slice from its window. The stages are align, segment,
fuse, search and code, each in a module of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from octstream.recon.align import Landmarks, Match, landmarks, match
from octstream.recon.bscan import BScan
from octstream.recon.coding import Codebook, add_coded
from octstream.recon.fuse import agreement, fuse, gather
from octstream.recon.jit import kernel
from octstream.recon.layout import Layout, survey
from octstream.recon.plane import as_plane, plane
from octstream.recon.resample import widen
from octstream.recon.search import nonlocal_average
from octstream.recon.settings import SsrSettings
from octstream.recon.simd import LANES, load, store
from octstream.recon.stages import stage

REACH = 2  # the window is T = 5 slices


@dataclass(frozen=True)
class Prepared:
    bscan: BScan
    marks: Landmarks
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
        return replace(prepared, image=as_plane(self._search(image, variance, layout.labels(rows, labels), needed)))

    def reconstruct(self, own: Prepared, neighbours: Mapping[int, Prepared]) -> tuple[np.ndarray, Layout]:
        """The slice as a plane, and the layout that it was made by. `neighbours` are keyed by signed distance."""
        bscan, upsample = own.bscan, self.book.upsample
        depth, width = bscan.image.shape
        with stage("align"):
            matches = {at: match(other.bscan, other.marks, bscan, own.marks) for at, other in neighbours.items()}
            matches = {at: found for at, found in sorted(matches.items()) if found.trust > 0}
        layout = survey(bscan, list(matches.values()), self.settings.background, self.strength, self.depth_um)

        # From here on the planes hold only the rows that have tissue, with the retina upright.
        rows = layout.tissue_rows()
        with stage("regions"):
            result = plane((depth, width * upsample), "slice")
            layout.expand(layout.regions.background, np.arange(depth), result, upsample)
            if not len(rows):
                return result, layout
            maps = plane((4, len(rows), width), "maps")
            variances, labels, tissue = maps[:2], maps[2], maps[3]  # the variance once fused, and of one frame
            layout.expand(layout.regions.variance, rows, variances[1])
            layout.expand(layout.regions.tissue, rows, tissue)
            layout.labels(rows, labels)
        with stage("fuse"):
            window, weights = self._window(own, neighbours, matches, layout, rows)
        if self.settings.first == "fuse":
            estimate = self._fuse_first(window, weights, variances, labels, tissue)
        else:
            estimate = self._code_window(window, weights, variances[1], labels, tissue)
        with stage("regions"):
            if upsample > 1:
                tissue = layout.expand(layout.regions.tissue, rows, plane(estimate.shape, "wide tissue"), upsample)
            _blend(estimate, tissue, rows, result)
        return result, layout

    def _window(
        self,
        own: Prepared,
        neighbours: Mapping[int, Prepared],
        matches: Mapping[int, Match],
        layout: Layout,
        rows: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The aligned slices, with this one first, and the weight of each at each pixel."""
        fusion, width, regions = self.settings.fusion, own.image.shape[1], layout.regions
        window, weights = (plane((1 + len(matches), len(rows), width), name) for name in ("window", "weights"))
        gather(own.image, rows, np.zeros(width, np.int64), 0.0, window[0])
        slack = plane(regions.variance.shape, "slack cells")
        np.multiply(regions.variance, fusion.outside**2 + (1 - fusion.outside**2) * regions.retina, out=slack)
        slack *= self.strength
        slack = layout.expand(slack, rows, weights[0])
        for t, (at, found) in enumerate(matches.items(), 1):
            shifts = np.rint(layout.across(found.shifts, np.arange(width))).astype(np.int64)
            gather(neighbours[at].image, rows, shifts, found.offset, window[t])
            agreement(window[0], window[t], slack, found.trust * fusion.falloff ** abs(at), fusion, weights[t])
        return window, weights

    def _search(self, image: np.ndarray, variance: np.ndarray, labels: np.ndarray, needed: np.ndarray) -> np.ndarray:
        with stage("search"):
            for n, settings in enumerate(self.settings.search):
                image = nonlocal_average(image, variance, labels, needed, settings, self.strength, f"average {n}")
        return image

    def _fuse_first(
        self, window: np.ndarray, weights: np.ndarray, variances: np.ndarray, labels: np.ndarray, tissue: np.ndarray
    ) -> np.ndarray:
        """Average the fused window non-locally, then code what that lost of the window and of the slice itself."""
        coding, upsample = self.settings.coding, self.book.upsample
        fused = plane(labels.shape, "fused")
        with stage("fuse"):
            fuse(window, weights, variances[1], fused, variances[0])
        estimate = self._search(fused, variances[0], labels, tissue)
        with stage("code"):
            members = plane((min(len(window), 2), *labels.shape), "members")
            np.subtract(fused, estimate, out=members[0])
            if len(members) > 1:
                np.subtract(window[0], fused, out=members[1])
            if upsample > 1:
                estimate = widen(estimate, labels.shape[1] * upsample, upsample, 0.0, cubic=True, scratch="wide")
            shares = plane((2, 1, labels.shape[1]), "shares")
            shares[...] = np.reshape(coding.shares, (2, 1, 1)) / max(self.strength, 1)
            shares = np.lib.stride_tricks.as_strided(shares, members.shape, (shares.strides[0], 0, 4))
            thresholds = np.multiply(coding.thresholds, self.strength)
            add_coded(members, variances, thresholds, shares, labels, tissue, self.book, estimate)
        return estimate

    def _code_window(
        self, window: np.ndarray, weights: np.ndarray, variance: np.ndarray, labels: np.ndarray, tissue: np.ndarray
    ) -> np.ndarray:
        """Code the T averaged slices together, and fuse the T estimates of each patch by their similarity."""
        with stage("code"):
            weights[0] = 1
            weights /= weights.sum(axis=0)
            estimate = plane((len(labels), labels.shape[1] * self.book.upsample), "wide")
            estimate[...] = 0
            variances = np.lib.stride_tricks.as_strided(variance, window.shape, (0, *variance.strides))
            add_coded(window, variances, np.zeros(len(window)), weights, labels, tissue, self.book, estimate)
        return estimate


@kernel
def _blend(estimate: np.ndarray, tissue: np.ndarray, rows: np.ndarray, result: np.ndarray) -> None:
    for z in range(len(rows)):
        for x in range(0, estimate.shape[1], LANES):
            background = load(result, (rows[z], x))
            store(result, (rows[z], x), background + load(tissue, (z, x)) * (load(estimate, (z, x)) - background))
