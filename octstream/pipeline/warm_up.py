"""Load or compile the kernels by running a tiny scan, so that the first real frame does not wait for them."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from octstream.kernels.jit import can_cache, on_compile
from octstream.kernels.plane import as_plane
from octstream.kernels.resample import widen
from octstream.model.scan import Acquisition
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack
from octstream.prepare.repeats import average
from octstream.segment.builtin import BuiltIn


def sketch() -> np.ndarray:
    """Three noisy frames, with just enough of a retina, and of padding, to reach every kernel."""
    levels = [60, 170, 115, 130, 95, 125, 75, 190, 120, 185, 160, 200, 125, 100, 80]  # from vitreous to sclera
    ascan, x = np.repeat(levels, [28, 4, 8, 7, 7, 5, 17, 3, 2, 3, 1, 4, 12, 12, 15]), np.linspace(-1, 1, 64)
    rows = np.arange(len(ascan))[:, None] + 8 * x * x
    pit = 0.55 * np.exp(-((x / 0.17) ** 2)) * np.clip(60 - rows, 0, 14) * 2.5
    image = np.interp(rows - pit, np.arange(len(ascan)), ascan)
    frames = image - np.random.default_rng(0).gumbel(-7, 12, (3, *image.shape))
    frames[:, :4] = 0
    return frames.clip(0, 255).astype(np.uint8)


def warm_up(recipe: Recipe, compiling: Callable[[], object] = lambda: None) -> None:
    """Load every kernel that this recipe can use. Calls `compiling` once if they must be compiled first."""
    recipe = replace(recipe, segmenter=BuiltIn())  # a user's model is shown only real frames
    with on_compile(compiling):
        average(dict(enumerate(np.exp(sketch() / 30))), Acquisition())  # on a linear scale, which has its own kernel
        widen(as_plane(sketch()[0]), 128, 2, 0.0)  # as a binned frame is
        # With a reference, MSBTD also learns its dictionary here, for all the volumes to come.
        for factor in recipe.profile.settings.factors if recipe.method == "ssr" else (1, 2):
            for frames in (sketch(), np.zeros((1, 16, 16), np.float32)):  # each dtype is encoded in its own way
                Job(recipe, Acquisition(factor), Stack(frames)).compute(len(frames) // 2)


def warm_up_apart(recipe: Recipe, compiling: Callable[[], object]) -> None:
    """As `warm_up`, but any compiling is done by a child process: the compiler never gives its 200 MB back."""

    class NotCompiledError(Exception):
        pass

    def refuse() -> None:
        raise NotCompiledError

    try:
        return warm_up(recipe, refuse)
    except NotCompiledError:
        compiling()
    program = f"from octstream.pipeline.warm_up import _compile; _compile({recipe.method!r})"
    if can_cache():
        quiet = subprocess.DEVNULL
        subprocess.run([sys.executable, "-P", "-c", program], stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
    warm_up(recipe)  # if the child failed, this compiles, or raises with the cause


def _compile(method: str) -> None:
    """In the child, which ends with its parent, however that ends: the pipe between them breaks."""

    def watch() -> None:  # by writing: on Windows, a read that waits on a standard stream keeps DLLs from loading
        with suppress(OSError):
            while os.write(1, b"."):
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    warm_up(Recipe.load(method=method))
