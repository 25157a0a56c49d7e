"""Enhance a volume that is already whole."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from octstream.errors import InputError
from octstream.pipeline.cores import cores
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack
from octstream.scan import Acquisition, Slice, check_choice, check_frame


@dataclass(frozen=True)
class Result:
    enhanced: np.ndarray  # (N, H, W·upsample), in the dtype and scale of the input
    boundaries: np.ndarray  # (N, 8, W·upsample) float32: the row at which the layer below begins, or NaN
    labels: np.ndarray  # (N, H, W·upsample) uint8: 1 to 7 the layers, 0 dark and 8 bright regions outside them
    notes: list[dict[str, Any]]  # for each slice: the repeats left out, and where MSBTD's dictionary came from


def slices(job: Job, indices: Iterable[int], threads: int | None = None) -> Iterator[tuple[int, Slice]]:
    """Compute slices on every core and yield them in order, holding only a few at a time."""
    threads = threads or cores()
    pending: deque[Future[tuple[int, Slice]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index in indices:
            pending.append(pool.submit(lambda i: (i, job.compute(i)), index))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def enhance(
    volume: ArrayLike,
    *,
    profile: str | os.PathLike[str] = "default",
    method: str = "ssr",
    upsample: int = 1,
    reference: ArrayLike | None = None,
    strength: float | None = None,
    axes: str = "depth,ascan",
    spacing_um: Any = None,
    scale: str | None = None,
    range: Any = None,
    pattern: str = "raster",
    repeats: int = 1,
    threads: int | None = None,
) -> Result:
    """Segment and denoise a (slice, depth, A-scan) volume, or one (depth, A-scan) image.

    `profile` is a shipped name or a path. `upsample` (2 or 4) restores the A-scans that a scanner skipped.
    `reference` is the averaged B-scan, or the stack of repeats, that MSBTD learns from. `strength` above 1 is
    smoother, and below 1 keeps more detail and more noise. With `repeats`, each run of that many B-scans is
    registered and averaged into one slice. The other keywords are the wire's header fields of the same names.
    The result is always depth first and has a slice axis. It does not depend on `threads`.

    Raises InputError, before any work is done, on a volume or a setting that cannot be used.
    """
    check_choice("axes", axes, ("depth,ascan", "ascan,depth"))
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InputError(f"threads must be a whole number above zero, not {threads!r}")

    def bscans(name: str, images: ArrayLike) -> np.ndarray:
        try:
            stack = np.asarray(images)
        except ValueError as error:
            raise InputError(f"the B-scans of the {name} differ in size") from error
        if stack.ndim not in (2, 3):
            raise InputError(f"the {name} must be (slice, depth, A-scan) or (depth, A-scan), not {stack.shape}")
        stack = stack[None] if stack.ndim == 2 else stack
        try:
            check_frame(stack.shape[1:], stack.dtype)
        except InputError as error:
            raise InputError(f"the {name} cannot be used: {error}") from None
        return stack if axes == "depth,ascan" else stack.swapaxes(1, 2)

    stack = bscans("volume", volume)
    frames = Stack(stack, repeats)
    acquisition = Acquisition(upsample, spacing_um, scale, range, pattern)
    recipe = Recipe.load(profile, method, strength, None if reference is None else bscans("reference", reference))
    job = Job(recipe, acquisition, frames)

    count, depth, width = len(frames.held()), stack.shape[1], stack.shape[2] * acquisition.upsample
    result = Result(
        np.empty((count, depth, width), stack.dtype),
        np.empty((count, 8, width), np.float32),
        np.empty((count, depth, width), np.uint8),
        [],
    )
    for index, done in slices(job, frames.held(), threads):
        result.enhanced[index], result.boundaries[index] = done.enhanced, done.boundaries
        result.labels[index] = done.labels
        result.notes.append(done.notes)
    return result
