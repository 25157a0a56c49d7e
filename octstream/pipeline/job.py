"""Enhance the slices of one volume, in any order and from any thread."""

from collections.abc import Iterable

import numpy as np

from octstream.pipeline.cores import cores
from octstream.pipeline.memo import Memo
from octstream.pipeline.recipe import Recipe
from octstream.recon.bscan import Encoding, decode, encode
from octstream.recon.ssr import REACH, Prepared, Ssr
from octstream.recon.stages import stage
from octstream.scan import Acquisition, Frames, Slice

_NEARBY_UM = 110  # slices further apart than this do not show the same tissue


class Job:
    """A slice is a pure function of the frames held when it is computed; the cache only saves time."""

    def __init__(self, recipe: Recipe, acquisition: Acquisition, frames: Frames) -> None:
        recipe.check(acquisition)
        self._acquisition, self._frames = acquisition, frames
        between, depth_um, _ = acquisition.output_spacing_um
        nearby = recipe.method == "ssr" and acquisition.pattern == "raster" and (between or 0) <= _NEARBY_UM
        self.reach = REACH if nearby else 0  # a slice uses the frames at its index ± reach
        self._learns = recipe.method == "msbtd" and recipe.reference is None
        factor, profile = acquisition.upsample, recipe.profile
        self._ssr = Ssr(profile.settings.factors[factor], profile.codebooks[factor], recipe.strength, depth_um)
        # Room for two places in the volume at once: the newest frames, and the backlog.
        self._prepared: Memo[Prepared] = Memo(2 * (2 * self.reach + cores()))

    @property
    def awaits_dictionary(self) -> bool:
        """True while no slice is worth computing before the volume ends: MSBTD has nothing to learn from yet."""
        return self._learns and not self._frames.repeated()

    def affected(self, index: int) -> Iterable[int]:
        """The held slices whose result may have changed, now that a frame has been added at `index`."""
        return self._window(index)

    def compute(self, index: int) -> Slice:
        """The slice at a held index. Releases the GIL for most of its time."""
        # The furthest first: the thread on the slice before this one is preparing the others.
        window = {i - index: self._prepare(i) for i in reversed(self._window(index))}
        own = window.pop(0)
        for at, other in window.items():
            if other.bscan.encoding != own.bscan.encoding:
                window[at] = self._prepare(index + at, own.bscan.encoding)
        image, layout = self._ssr.reconstruct(own, window)
        boundaries, labels = layout.finish(image, self._acquisition.upsample)
        with stage("encode"):
            return Slice(encode(image, own.bscan, self._acquisition.upsample), boundaries, labels)

    def release(self) -> None:
        """Drop the cache, which holds about a dozen frames as floats."""
        self._prepared.clear()

    def _window(self, index: int) -> list[int]:
        return [i for i in range(index - self.reach, index + self.reach + 1) if self._frames.count(i)]

    def _prepare(self, index: int, encoding: Encoding | None = None) -> Prepared:
        def prepare() -> Prepared:
            frames = [frame for _, frame in sorted(self._frames.read(index).items())]
            frame = frames[0] if len(frames) == 1 else np.mean(frames, axis=0).astype(frames[0].dtype)
            with stage("decode"):
                bscan = decode(frame, self._acquisition, encoding)
            return self._ssr.prepare(bscan)

        return self._prepared.get((index, self._frames.count(index), encoding), prepare)
