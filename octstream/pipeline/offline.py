"""Enhance a volume that is already whole."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from octstream.kernels.cores import cores
from octstream.model.errors import InputError
from octstream.model.outputs import OUTPUTS, Outputs, Slice
from octstream.model.scan import AXES, Acquisition, axis_names, check_frame
from octstream.pipeline.cautions import cautions
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.report import Report, report
from octstream.pipeline.stack import Stack
from octstream.segment.choice import chosen
from octstream.segment.custom.segmenter import Named


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Outputs):
    """An enhanced volume. Each of a slice's outputs has a slice axis in front, and is `upsample` times as wide.

    Attributes
    ----------
    enhanced : (N, depth, A-scan) array
        In the dtype and on the scale of the input.
    boundaries : (N, 8, A-scan) float32 array
        The row at which the layer below begins, or NaN.
    labels : (N, depth, A-scan) uint8 array
        1 to 7 are the layers; 0 and 8 are the dark and the bright regions outside them.
    confidence : (N, 8, A-scan) float32 array
        The probability that a boundary lies within 15 µm of where it is drawn, and 0 where it is NaN.
    fluid : (N, depth, A-scan) uint8 array
        0 is none, 1 is in the retina, 2 under the retina, and 3 under the RPE.
    notes : list of dict
        For each slice: `signal_db`, `retina_row`, `flags` and its other figures, the repeats left out, and where
        MSBTD's dictionary came from.
    verdict : {"good", "review", "repeat"}
        Whether a person should look at the scan, or take it again.
    reasons : list of str
        Why, and empty if it is good. `report.flagged` has the slices behind each.
    acquisition : Acquisition
        What was said of the scan.
    report : Report
        What a store of it would say of the whole.
    """

    notes: list[dict[str, Any]]
    acquisition: Acquisition
    report: Report

    @property
    def verdict(self) -> str:
        return self.report.verdict

    @property
    def reasons(self) -> list[str]:
        return self.report.reasons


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
    eye: str | None = None,
    bidirectional: bool = False,
    directions: str | None = None,
    repeats: int = 1,
    segmenter: Named | None = None,
    segmenter_timeout: float | None = None,
    threads: int | None = None,
) -> Result:
    """Segment and denoise a (slice, depth, A-scan) volume, or one (depth, A-scan) image.

    Parameters
    ----------
    volume : array_like
        Integers or floats, on any scale.
    profile : str or path
        A shipped name ("default" or "paper"), or a folder from `octstream train`.
    method : {"ssr", "msbtd"}
        SSR uses the layers and the nearby slices. MSBTD needs neither.
    upsample : {1, 2, 4}
        Restores the A-scans that a scanner skipped.
    reference : array_like, optional
        The averaged B-scan, or the stack of repeats, that MSBTD learns from.
    strength : float, optional
        From 0.1 to 10. Above 1 is smoother, and below 1 keeps more detail and more noise.
    axes : str
        The order of the array's axes, such as "depth,ascan,slice". With two names, the slices come first.
    spacing_um, scale, range, pattern, eye, bidirectional, directions : optional
        The wire's header fields of the same names.
    repeats : int
        Each run of this many B-scans is registered and averaged into one slice.
    segmenter : callable, str or path, optional
        Your own model, in place of the built-in one: a callable, "module:function", "file.py:function" or an ONNX
        file. It gets a (depth, A-scan) float32 image and returns (8, A-scan) rows. See docs/models.md.
    segmenter_timeout : float, optional
        Seconds after which that model is taken to have hung on a slice. By default, 30.
    threads : int, optional
        By default, one for each core. The result does not depend on it.

    Returns
    -------
    Result
        Always depth first, and with a slice axis.

    Raises
    ------
    InputError
        Before any work is done, on a volume or a setting that cannot be used.

    Warns
    -----
    UserWarning
        If the segmenter failed on any slice, or `bidirectional` looks wrong.

    Examples
    --------
    >>> from octstream.simulate.phantom import Phantom
    >>> enhance(Phantom(3, 200, 160).volume(), upsample=2).boundaries.shape
    (3, 8, 320)
    """
    order = axis_names(axes)
    if threads is not None and not (isinstance(threads, int) and threads > 0):
        raise InputError(f"threads must be a whole number above zero, not {threads!r}")

    def bscans(name: str, images: ArrayLike) -> np.ndarray:
        try:
            stack = np.asarray(images)
        except ValueError as error:
            raise InputError(f"the B-scans of the {name} differ in size") from error
        if stack.ndim not in (2, 3):
            raise InputError(f"the {name} must be (slice, depth, A-scan) or (depth, A-scan), not {stack.shape}")
        names = order if stack.ndim == len(order) == 3 else ("slice", *(name for name in order if name != "slice"))
        stack = (stack[None] if stack.ndim == 2 else stack).transpose([names.index(name) for name in AXES])
        try:
            check_frame(stack.shape[1:], stack.dtype)
        except InputError as error:
            raise InputError(f"the {name} cannot be used: {error}") from None
        return stack

    stack = bscans("volume", volume)
    frames = Stack(stack, repeats)
    acquisition = Acquisition(upsample, spacing_um, scale, range, pattern, eye, bidirectional, directions)
    recipe = Recipe.load(profile, method, strength, None if reference is None else bscans("reference", reference))
    job = Job(replace(recipe, segmenter=chosen(segmenter, segmenter_timeout)), acquisition, frames)

    count, depth, width = len(frames.held()), stack.shape[1], stack.shape[2] * acquisition.upsample
    arrays = {
        name: np.empty((count, *output.shape(depth, width)), output.dtype_for(stack.dtype))
        for name, output in OUTPUTS.items()
    }
    notes = {}
    for index, done in slices(job, frames.held(), threads):
        for name, array in done.arrays().items():
            arrays[name][index] = array
        notes[index] = done.notes
    for caution in cautions(frames, acquisition, notes):
        warnings.warn(caution, stacklevel=2)
    whole = report(count, frames.held(), notes, acquisition)
    return Result(**arrays, notes=list(notes.values()), acquisition=acquisition, report=whole)
