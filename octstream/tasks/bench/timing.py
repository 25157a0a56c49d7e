"""The time of each stage on one core, and of other denoisers on the same frame."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from statistics import median

import numpy as np

from octstream.kernels import stages
from octstream.model.scan import Acquisition
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack


def stage_seconds(
    recipe: Recipe, acquisition: Acquisition, scan: Sequence[np.ndarray], budget_s: float
) -> dict[str, float]:
    """For a slice, on this thread, with "first slice" apart: that one also learns MSBTD's dictionary."""
    spent: dict[str, float] = defaultdict(float)

    @contextmanager
    def watch(name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        spent[name] += time.perf_counter() - began

    job = Job(recipe, acquisition, Stack(scan))
    first, count = _seconds(lambda: job.compute(0)), 0
    began, stages.watcher = time.perf_counter(), watch
    try:
        while count < len(scan) - 1 and (count < 2 or time.perf_counter() - began < budget_s):
            count += 1
            job.compute(count)
    finally:
        stages.watcher = None
    spent["other"] = time.perf_counter() - began - sum(spent.values())
    return {name: seconds / count for name, seconds in spent.items()} | {"first slice": first}


def peer_seconds(frame: np.ndarray) -> dict[str, float | None]:
    """For one frame in 8 bits, with each library's own threads. None for a library that is not installed."""
    grey = np.interp(frame, (frame.min(), frame.max()), (0, 255)).astype(np.uint8)

    def opencv() -> Callable[[], object]:
        import cv2

        return lambda: cv2.fastNlMeansDenoising(grey, None, 35, 7, 21)

    def scikit_image() -> Callable[[], object]:
        from skimage.restoration import denoise_nl_means

        return lambda: denoise_nl_means(grey / 255, patch_size=7, patch_distance=10, h=0.1, sigma=0.13)

    def bm3d() -> Callable[[], object]:
        from bm3d import bm3d

        return lambda: bm3d(grey / 255, 0.13)

    peers = [
        ("OpenCV non-local means", "cv2", opencv, 9),
        ("scikit-image non-local means", "skimage", scikit_image, 3),
        ("BM3D", "bm3d", bm3d, 1),
    ]
    return {
        name: median(map(_seconds, [load()] * runs)) if find_spec(module) else None
        for name, module, load, runs in peers
    }


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
