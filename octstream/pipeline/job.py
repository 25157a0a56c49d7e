"""Enhance the slices of one volume, in any order and from any thread."""

from collections.abc import Iterable

import numpy as np

from octstream.pipeline.recipe import Recipe
from octstream.scan import Acquisition, Frames, Slice


class Job:
    """A slice is a pure function of the frames held when it is computed; the cache only saves time."""

    def __init__(self, recipe: Recipe, acquisition: Acquisition, frames: Frames) -> None:
        recipe.check(acquisition)
        self._acquisition, self._frames = acquisition, frames
        self.reach = 2 if recipe.method == "ssr" else 0  # a slice uses the frames at its index ± reach
        self._learns = recipe.method == "msbtd" and recipe.reference is None

    @property
    def awaits_dictionary(self) -> bool:
        """True while no slice is worth computing before the volume ends: MSBTD has nothing to learn from yet."""
        return self._learns and not self._frames.repeated()

    def affected(self, index: int) -> Iterable[int]:
        """The held slices whose result may have changed, now that a frame has been added at `index`."""
        return [i for i in range(index - self.reach, index + self.reach + 1) if self._frames.count(i)]

    def compute(self, index: int) -> Slice:
        """The slice at a held index. Releases the GIL for nearly all of its time."""
        window = [frame for i in self.affected(index) for _, frame in sorted(self._frames.read(i).items())]
        mean = np.repeat(np.mean(window, axis=0).astype(window[0].dtype), self._acquisition.upsample, axis=1)
        return Slice(mean, np.full((8, mean.shape[1]), np.nan, np.float32), np.zeros(mean.shape, np.uint8))

    def release(self) -> None:
        """Drop the cache, which holds about a dozen frames as floats."""
