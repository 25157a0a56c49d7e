"""Enhance the slices of one volume, in any order and from any thread."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from octstream.pipeline.cores import cores
from octstream.pipeline.dictionaries import Dictionaries
from octstream.pipeline.memo import Memo
from octstream.pipeline.recipe import Recipe
from octstream.recon import msbtd
from octstream.recon.bscan import Encoding, encode
from octstream.recon.layout import Layout
from octstream.recon.repeats import Average, average
from octstream.recon.ssr import REACH, Prepared, Ssr
from octstream.recon.stages import stage
from octstream.scan import Acquisition, Frames, Slice

_NEARBY_UM = 110  # slices further apart than this do not show the same tissue


class Job:
    """A slice is a pure function of the frames held when it is computed; the cache only saves time."""

    def __init__(self, recipe: Recipe, acquisition: Acquisition, frames: Frames) -> None:
        recipe.check(acquisition)
        self._recipe, self._acquisition, self._frames = recipe, acquisition, frames
        between, self._depth_um, _ = acquisition.output_spacing_um
        nearby = acquisition.pattern == "raster" and (between or 0) <= _NEARBY_UM
        self.reach = REACH if nearby and recipe.method == "ssr" else 0  # a slice uses the frames at its index ± reach
        self.learns = recipe.method == "msbtd" and recipe.reference is None  # its dictionary, from these frames
        # Room for two places in the volume at once: the newest frames, and the backlog.
        room = 2 * (2 * self.reach + cores())
        self._positions: Memo[Average] = Memo(room)
        self._prepared: Memo[tuple[Average, Prepared]] = Memo(room)
        self._dictionaries = Dictionaries(recipe, acquisition, frames, nearby)

    @property
    def awaits_dictionary(self) -> bool:
        """True while no slice is worth computing before the volume ends: MSBTD has nothing to learn from yet."""
        return self._recipe.method == "msbtd" and self._dictionaries.awaited

    def affected(self, index: int) -> Iterable[int]:
        """The held slices whose result may have changed, now that a frame has been added at `index`."""
        return self._window(index) if self._recipe.method == "ssr" else self._dictionaries.affected(index)

    def compute(self, index: int) -> Slice:
        """The slice at a held index. Releases the GIL for most of its time."""
        notes: dict[str, Any] = {}
        if self._recipe.method == "ssr":
            own, image, layout = self._by_ssr(index)
        else:
            own = self._position(index)
            dictionary, notes["dictionary"] = self._dictionaries.get(index, self._position)
            image, layout = msbtd.denoise(
                own.bscan, dictionary, self._recipe.strength * own.restraint, self._depth_um, self._acquisition.upsample
            )
        if own.frames > 1:
            notes["left_out"] = list(own.left_out)
        boundaries, labels = layout.finish(image, self._acquisition.upsample)
        with stage("encode"):
            return Slice(encode(image, own.bscan, self._acquisition.upsample), boundaries, labels, notes)

    def release(self) -> None:
        """Drop the cache, which holds about a dozen frames as floats, or a few dictionaries."""
        self._positions.clear()
        self._prepared.clear()
        self._dictionaries.release()

    @cached_property
    def _ssr(self) -> Ssr:
        factor, profile = self._acquisition.upsample, self._recipe.profile
        return Ssr(profile.settings.factors[factor], profile.codebooks[factor], self._recipe.strength, self._depth_um)

    def _by_ssr(self, index: int) -> tuple[Average, np.ndarray, Layout]:
        # The furthest first: the thread on the slice before this one is preparing the others.
        window = {i - index: self._prepare(i) for i in reversed(self._window(index))}
        position, own = window.pop(0)
        encoding = own.bscan.encoding
        neighbours = {
            at: other if other.bscan.encoding == encoding else self._prepare(index + at, encoding)[1]
            for at, (_, other) in window.items()
        }
        ssr = replace(self._ssr, strength=self._recipe.strength * position.restraint)
        return position, *ssr.reconstruct(own, neighbours)

    def _window(self, index: int) -> list[int]:
        return [i for i in range(index - self.reach, index + self.reach + 1) if self._frames.count(i)]

    def _position(self, index: int) -> Average:
        key = index, self._frames.count(index)
        return self._positions.get(key, lambda: average(self._frames.read(index), self._acquisition))

    def _prepare(self, index: int, encoding: Encoding | None = None) -> tuple[Average, Prepared]:
        def prepare() -> tuple[Average, Prepared]:
            position = average(self._frames.read(index), self._acquisition, encoding)
            return position, self._ssr.prepare(position.bscan)

        return self._prepared.get((index, self._frames.count(index), encoding), prepare)
