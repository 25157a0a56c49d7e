"""Learn the published method's dictionaries from segmented, averaged B-scans (the SSR paper's section III-B)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import minimum_filter
from threadpoolctl import threadpool_limits

from octstream.denoise.settings import Published
from octstream.denoise.ssr.published_coding import sparse_codes
from octstream.model.errors import InputError
from octstream.model.scan import DARK, REGIONS
from octstream.pipeline.profile import region_shapes
from octstream.tasks.train.examples import Example
from octstream.tasks.train.ksvd import ksvd, mapping

PATCHES = 6000  # for each dictionary
PATCHES_PER_ATOM = 20  # fewer make a dictionary of the training images' own noise


Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]  # the items, how many there are, and what each is


def train(
    examples: Sequence[Example],
    settings: Mapping[int, Published],
    seed: int = 0,
    threads: int = 1,
    progress: Progress = lambda items, total, unit: items,
) -> dict[str, np.ndarray]:
    """The arrays that `settings` call for. Raises InputError, before any training, if a region has too few patches.

    Each example is asked for once and only its patches are kept, so `examples` may make them on demand.
    """
    samplers = {
        factor: _Sampler(factor, each, 2 * PATCHES // len(examples) + 1, np.random.default_rng([seed, factor]))
        for factor, each in settings.items()
    }

    with ThreadPoolExecutor(threads) as pool:
        indices = range(len(examples))
        ready = (each for n in indices[::threads] for each in pool.map(examples.__getitem__, indices[n : n + threads]))
        for example in progress(ready, len(examples), "B-scan"):
            for sampler in samplers.values():
                sampler.add(example)
    samples = {factor: sampler.samples() for factor, sampler in samplers.items()}

    def learn(task: tuple[int, int]) -> dict[str, np.ndarray]:
        factor, region = task
        each, random = settings[factor], np.random.default_rng([seed, factor, region])
        arrays = _learn(*samples[factor][region], factor, region, each, random)
        return dict(zip(region_shapes(factor, each, region), arrays, strict=True))

    tasks = [(factor, region) for factor in samples for region in range(len(REGIONS))]
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        learned = progress(pool.map(learn, tasks), len(tasks), "dictionary")
        return {name: array for arrays in learned for name, array in arrays.items()}


def _learn(
    clean: np.ndarray, seen: np.ndarray, factor: int, region: int, settings: Published, random: np.random.Generator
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
    rows = patches.reshape(len(patches), patches.shape[1] * patches.shape[2])
    return rows - rows.mean(axis=1, keepdims=True)


class _Sampler:
    """Gathers up to `quota` patches of each region from each example, for one factor."""

    def __init__(self, factor: int, settings: Published, quota: int, random: np.random.Generator) -> None:
        self._factor, self._coding, self._quota, self._random = factor, settings.coding, quota, random
        self._size = settings.coding.patch[0], settings.coding.patch[1] * factor
        none = np.empty((0, *self._size), np.float32)
        self._found = [[(none, none[..., ::factor])] for _ in REGIONS]
        self._room = np.zeros(len(REGIONS))

    def add(self, example: Example) -> None:
        # The coder sees a frame's non-local average, which has about this much noise.
        clean, seen = example.clean, example.clean + (example.noisy - example.clean) / np.float32(5**0.5)
        rows, columns = self._size
        if len(clean) < rows or clean.shape[1] < columns:
            return
        usable = minimum_filter(example.usable, self._size, mode="constant")
        windows = [sliding_window_view(image, self._size) for image in (clean, seen)]
        for region, found in enumerate(self._found):
            places = np.flatnonzero(usable & (example.labels == region))
            self._room[region] += len(places) / 4  # patches a pixel apart are nearly copies
            some = self._random.choice(len(places), min(len(places), self._quota), replace=False)
            z, x = np.divmod(places[some], clean.shape[1])
            at = z - rows // 2, x - columns // 2
            found.append((windows[0][at], windows[1][..., :: self._factor][at]))

    def samples(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each region: clean patches at the output's width, and the same places as the coder will see them."""
        samples, short = [], []
        for region, pairs in enumerate(self._found):
            clean, seen = (np.concatenate(each) for each in zip(*pairs, strict=True))
            pairs.clear()
            order = self._random.permutation(len(clean))
            if (self._factor, region) != (1, DARK):  # a flat patch cannot be made an atom
                order = order[np.ptp(_flat(clean[order][..., :: self._factor]), axis=1) > 1e-6]
            atoms = self._coding.dark_atoms if region == DARK else self._coding.atoms
            have, needed = int(min(self._room[region], len(order))), min(atoms * PATCHES_PER_ATOM, PATCHES)
            if have < needed:
                short.append(f"{REGIONS[region]} has {have:,} patches and needs {needed:,}")
            samples.append((clean[order[:PATCHES]], seen[order[:PATCHES]]))
        if short:
            raise InputError(
                f"too little data to train for {self._factor}×: {'; '.join(short)}. Add scans that show "
                f"{'these regions' if len(short) > 1 else 'that region'}, or correct the boundaries"
            )
        return samples
