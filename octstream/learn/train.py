"""Learn each region's dictionaries from segmented, averaged B-scans (the SSR paper's section III-B)."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter, minimum_filter
from threadpoolctl import threadpool_limits

from octstream.errors import InputError
from octstream.learn.ksvd import ksvd, mapping
from octstream.learn.profile import Settings, array_shapes
from octstream.recon.coding import sparse_codes
from octstream.recon.settings import SsrSettings
from octstream.scan import DARK, REGIONS

PATCHES = 6000  # for each dictionary
PATCHES_PER_ATOM = 20  # fewer make a dictionary of the training images' own noise
_SEARCH_BLUR = 6.0  # columns: about what the non-local average smooths away


@dataclass(frozen=True)
class Example:
    """One B-scan to learn from. The images are float32 on a logarithmic scale, in units of one frame's noise."""

    clean: np.ndarray
    noisy: np.ndarray  # a single frame, registered to `clean`
    labels: np.ndarray
    usable: np.ndarray  # bool: both images show the same tissue here, and its label is known


def train(
    examples: Sequence[Example],
    settings: Settings,
    seed: int = 0,
    threads: int = 1,
    progress: Callable[[Iterable[Any], int], Iterable[Any]] = lambda items, _: items,
) -> dict[str, np.ndarray]:
    """The arrays that `settings` call for. Raises InputError, before any training, if a region has too few patches."""
    samples = {
        factor: _sample(examples, factor, each, np.random.default_rng([seed, factor]))
        for factor, each in settings.factors.items()
    }

    def learn(task: tuple[int, int]) -> dict[str, np.ndarray]:
        factor, region = task
        each, random = settings.factors[factor], np.random.default_rng([seed, factor, region])
        arrays = _learn(*samples[factor][region], factor, region, each, random)
        return dict(zip(array_shapes(factor, each, region), arrays, strict=True))

    tasks = [(factor, region) for factor in samples for region in range(len(REGIONS))]
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        return {
            name: array for arrays in progress(pool.map(learn, tasks), len(tasks)) for name, array in arrays.items()
        }


def _learn(
    clean: np.ndarray, seen: np.ndarray, factor: int, region: int, settings: SsrSettings, random: np.random.Generator
) -> list[np.ndarray]:
    coding = settings.coding
    count, high = coding.dark_atoms if region == DARK else coding.atoms, _flat(clean)
    if (factor, region) == (1, DARK):
        return [high[:count]]
    high_atoms = ksvd(high, count, coding.sparsity, random)
    if factor == 1:
        return [high_atoms]
    low_atoms = ksvd(_flat(clean[..., ::factor]), count, coding.sparsity, random)
    codes = sparse_codes(_flat(seen), low_atoms, coding.sparsity), sparse_codes(high, high_atoms, coding.sparsity)
    return [low_atoms, mapping(*codes), high_atoms]


def _flat(patches: np.ndarray) -> np.ndarray:
    """(patch, pixel), each without its mean."""
    rows = patches.reshape(len(patches), -1)
    return rows - rows.mean(axis=1, keepdims=True)


def _sample(
    examples: Sequence[Example], factor: int, settings: SsrSettings, random: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each region: clean patches at the output's width, and the same places as the coder will see them."""
    coding = settings.coding
    rows, columns = coding.patch[0], coding.patch[1] * factor
    found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in REGIONS]
    room = np.zeros(len(REGIONS))
    for example in examples:
        # The coder sees a window of five frames, or one frame's non-local average: either has about this much noise.
        clean, seen = example.clean, example.clean + (example.noisy - example.clean) / np.float32(5**0.5)
        if settings.first == "fuse":  # it codes what the average lost, so that is what the atoms must draw
            clean, seen = (image - gaussian_filter(image, (0, _SEARCH_BLUR)) for image in (clean, seen))
        clean = gaussian_filter(clean, coding.detail)
        usable = minimum_filter(example.usable, (rows, columns), mode="constant")
        windows = [sliding_window_view(image, (rows, columns)) for image in (clean, seen)]
        for region in range(len(REGIONS)):
            z, x = np.nonzero(usable & (example.labels == region))
            room[region] += len(z) / 4  # patches a pixel apart are nearly copies
            some = random.choice(len(z), min(len(z), 2 * PATCHES // len(examples) + 1), replace=False)
            at = z[some] - rows // 2, x[some] - columns // 2
            found[region].append((windows[0][at], windows[1][at][..., ::factor]))

    samples = []
    for region, pairs in enumerate(found):
        clean, seen = (np.concatenate(each) for each in zip(*pairs, strict=True))
        order = random.permutation(len(clean))
        if (factor, region) != (1, DARK):  # a flat patch cannot be made an atom
            order = order[np.ptp(_flat(clean[order][..., ::factor]), axis=1) > 1e-6] if len(order) else order
        needed = (coding.dark_atoms if region == DARK else coding.atoms) * PATCHES_PER_ATOM
        if (have := int(min(room[region], len(order)))) < min(needed, PATCHES):
            raise InputError(
                f"too little data for the {REGIONS[region]} region: {have:,} patches, and its atoms need "
                f"{min(needed, PATCHES):,}. Add scans that show it, or correct their boundaries"
            )
        samples.append((clean[order[:PATCHES]], seen[order[:PATCHES]]))
    return samples
