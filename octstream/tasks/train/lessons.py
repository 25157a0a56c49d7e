"""What the learned coder is trained on: windows as it will meet them, each with the image that it should draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from octstream.denoise.cells import drawn
from octstream.denoise.settings import Learned
from octstream.denoise.ssr.members import members
from octstream.denoise.ssr.patches import FACTS, MEAN, OWN, SIGMA, SKIPPED, Planes
from octstream.kernels.plane import as_plane, plane
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.prepare.bscan import Encoding
from octstream.prepare.speckle import unskewed
from octstream.prepare.window import Window, Windows
from octstream.segment.labels import labelled
from octstream.simulate.practice import Speckle, scene

CROP = 16, 12  # cells
_STEP = 1 / 256


@dataclass(frozen=True)
class Lesson:
    """In units of the noise. The two members are int16, in steps of `_STEP`."""

    own: np.ndarray
    window: np.ndarray
    wanted: np.ndarray  # what the codes should add to the levels, at the output's width; NaN where that is not known
    weights: np.ndarray  # of its pixels' errors
    regions: np.ndarray
    facts: np.ndarray
    centres: np.ndarray  # the patches that a crop may be taken around


def window_of(frames: np.ndarray, own: int, factor: int) -> Window | None:
    """Of the frames with A-scans skipped. None if they would be binned, as few but oversampled scans are."""
    windows = Windows(Stack(frames[..., ::factor]), Acquisition(factor, scale="log"), 2)
    return windows.at(own) if windows.position(own).bscan.encoding == Encoding(False, (1, 1)) else None


def lesson(
    window: Window,
    clean: np.ndarray,
    labels: np.ndarray,
    settings: Learned,
    factor: int,
    weights: np.ndarray | None = None,
) -> Lesson | None:
    """`clean` and `labels` have the output's width. None if there is too little to crop."""
    slices = {at: unskewed(each.bscan) for at, each in {0: window.own, **window.neighbours}.items()}
    found, (rows, columns) = members(window, slices, labels[:, ::factor], 1, settings, 1.0), settings.cell
    own = slices[0]
    depth, width = own.image.shape[0], own.image.shape[1] * factor
    clean = np.pad(clean, ((0, 0), (0, width - clean.shape[1])), constant_values=np.nan)
    known = np.isfinite(clean[::rows, :: columns * factor])
    centres = np.argwhere(known & (found.regions[: len(known), : known.shape[1]] != SKIPPED)).astype(np.int16)
    if not len(centres) or depth < CROP[0] * rows or own.image.shape[1] < CROP[1] * columns:
        return None
    weights = np.broadcast_to(np.uint8(1), clean.shape) if weights is None else weights
    noise, facts = own.noise, found.facts
    wanted = clean - drawn(found.levels, (rows, columns * factor), plane((depth, width)))
    facts[found.regions == SKIPPED] = 0
    facts[..., [SIGMA, MEAN, OWN]] /= noise.typical
    gain = np.float32(own.step / noise.typical / _STEP)
    alone, mean = (np.rint(image * gain).clip(-32_767, 32_767).astype(np.int16) for image in found.planes[:2])
    wanted = (wanted / np.float32(noise.typical)).astype(np.float16)
    return Lesson(alone, mean if window.neighbours else alone, wanted, weights, found.regions, facts, centres)


def simulated(seed: int, settings: Mapping[int, Learned]) -> dict[int, Lesson | None]:
    """One lesson from the phantom for each factor. Its labels may be wrong or absent, as a segmenter's may."""
    random, drawn_scene = np.random.default_rng([seed, 32]), scene(seed)
    speckle = Speckle.random(random)
    noisy, clean = speckle.added(drawn_scene.slices, random)
    if len(noisy) > 1:
        noisy += speckle.frozen(clean, random)
    boundaries, chance = drawn_scene.boundaries, random.random()
    boundaries = np.sort(boundaries + random.normal(0, 8 if chance < 0.15 else 0.8, (len(boundaries), 1)), axis=0)
    weights = drawn_scene.weights
    if chance > 0.85:
        boundaries[...] = np.nan
        noisy, clean, weights = (each[..., :: -1 if chance > 0.95 else 1, :] for each in (noisy, clean, weights))
    lessons: dict[int, Lesson | None] = {}
    for factor, each in settings.items():
        window = window_of(noisy, drawn_scene.own, factor)
        lessons[factor] = None
        if window:
            labels = labelled(window, boundaries.astype(np.float32), factor)
            lessons[factor] = lesson(window, clean[drawn_scene.own], labels, each, factor, weights)
    return lessons


@dataclass(frozen=True)
class Batch:
    """Crops of some lessons, one below another as planes. No patch straddles two."""

    planes: Planes
    wanted: np.ndarray  # (crop, row, column), NaN also at each crop's edge, which lacks some of its patches
    weights: np.ndarray
    regions: np.ndarray
    facts: np.ndarray

    @classmethod
    def of(cls, lessons: Sequence[Lesson], settings: Learned, random: np.random.Generator) -> "Batch":
        (rows, columns), (down, across), count = settings.cell, CROP, len(lessons)
        factor = lessons[0].wanted.shape[1] // lessons[0].own.shape[1]
        images = np.empty((2, count, down * rows, across * columns), np.int16)
        wanted = np.full((count, down * rows, across * columns * factor), np.nan, np.float32)
        weights = np.zeros_like(wanted)
        regions = np.full((count * down + 1, across + 1), SKIPPED, np.uint8)
        facts = np.zeros((*regions.shape, FACTS), np.float32)
        for n, each in enumerate(lessons):
            z, x = each.centres[random.integers(len(each.centres))].tolist()
            i = min(max(z - down // 2, 0), each.own.shape[0] // rows - down)
            j = min(max(x - across // 2, 0), each.own.shape[1] // columns - across)
            crop = np.s_[i * rows : (i + down) * rows, j * columns : (j + across) * columns]
            images[0, n], images[1, n] = each.own[crop], each.window[crop]
            wide = columns * factor
            inner = np.s_[(i + 1) * rows : (i + down - 1) * rows, (j + 1) * wide : (j + across - 1) * wide]
            wanted[n, rows:-rows, wide:-wide] = each.wanted[inner]
            weights[n, rows:-rows, wide:-wide] = each.weights[inner]
            here, there = np.s_[n * down + 1 : (n + 1) * down, 1:across], np.s_[i + 1 : i + down, j + 1 : j + across]
            regions[here], facts[here] = each.regions[there], each.facts[there]
        own, window = as_plane(images.reshape(2, -1, across * columns), dtype=np.int16)
        return cls(Planes(own, window, _STEP), wanted, weights, regions, facts)
