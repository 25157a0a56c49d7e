"""What measuring needs of a volume, whether it lies in a store or in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from octstream.measure.slabs import SPANS, Slab, thicknesses, whole_depth
from octstream.measure.spacing import Spacing, believable, retina_rows
from octstream.model.scan import BOUNDARIES, Acquisition
from octstream.model.verdicts import CONFIDENT

_SAMPLED = 32  # slices that tell how thick the retina is


@dataclass(frozen=True)
class Volume:
    acquisition: Acquisition
    shape: tuple[int, int, int]  # of the enhanced volume
    done: Sequence[int]  # the slices that have been enhanced
    outputs: Sequence[str]  # the names of those that it has
    plane: Callable[[str, int], np.ndarray]  # one slice of an output
    notes: Callable[[int], Mapping[str, Any]]
    about: Mapping[str, Any]  # a store's attributes, or as many of them as a result has

    def curves(self, name: str) -> np.ndarray:
        """All of `boundaries` or `confidence` as (8, slice, A-scan), with NaN for what the volume lacks."""
        whole = np.full((len(BOUNDARIES), self.shape[0], self.shape[2]), np.nan, np.float32)
        for index in self.done if name in self.outputs else ():
            whole[:, index] = self.plane(name, index)
        return whole

    @cached_property
    def boundaries(self) -> np.ndarray:
        return self.curves("boundaries")

    @cached_property
    def believed(self) -> tuple[Spacing, str | None]:
        """The spacing, and the cause if what was declared cannot be true."""
        some = [self.plane("boundaries", index) for index in self.done[:: len(self.done) // _SAMPLED + 1]]
        rows = retina_rows(np.stack(some)) if some else None
        return believable(self.acquisition.output_spacing_um, rows, self.shape[0], self.shape[2])

    @property
    def spacing_um(self) -> Spacing:
        return self.believed[0]

    @cached_property
    def thickness(self) -> dict[str, np.ndarray]:
        """A (slice, A-scan) map of each layer, in µm or else in pixels."""
        return thicknesses(self.boundaries, self.spacing_um[1])

    @cached_property
    def confident_thickness(self) -> dict[str, np.ndarray]:
        """The same, with NaN where either of the layer's boundaries is doubtful."""
        sure = self.curves("confidence") >= CONFIDENT
        return {
            name: np.where(sure[top] & sure[bottom], self.thickness[name], np.float32("nan"))
            for name, (top, bottom) in SPANS.items()
        }

    def en_face(
        self, slab: Slab | None, projection: str = "mean", watch: Callable[[Sequence[int]], Any] = iter
    ) -> np.ndarray:
        """The (slice, A-scan) picture of a slab, or of the whole depth. `watch` wraps the loop over the slices."""
        picture = np.full(self.shape[::2], np.nan, np.float32)
        for index in watch(self.done):
            image = self.plane("enhanced", index)
            picture[index] = (
                slab.project(image, self.plane("boundaries", index), self.spacing_um[1], projection)
                if slab
                else whole_depth(image, projection)
            )
        return picture
