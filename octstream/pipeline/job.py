"""Enhance the slices of one volume, in any order and from any thread."""

from collections.abc import Iterable

from octstream.kernels.stages import stage
from octstream.measure.figures import slice_figures
from octstream.model.outputs import Slice
from octstream.model.scan import Acquisition, Frames
from octstream.pipeline.recipe import Recipe
from octstream.prepare.bscan import encode
from octstream.prepare.sweeps import forward
from octstream.segment.anatomy import find_anatomy
from octstream.segment.choice import at_position


class Job:
    """A slice is a pure function of the frames held when it is computed; the caches only save time."""

    def __init__(self, recipe: Recipe, acquisition: Acquisition, frames: Frames) -> None:
        self._upsample, self._denoiser = (
            acquisition.upsample,
            recipe.denoiser(forward(frames, acquisition), acquisition),
        )
        self._windows, self._segmenter = self._denoiser.windows, recipe.segmenter
        self.reach = self._windows.reach  # a slice uses the frames at its index ± reach
        self.learns = self._denoiser.learns

    @property
    def awaits_dictionary(self) -> bool:
        """True while no slice is worth computing before the volume ends: the method has nothing to learn from yet."""
        return self._denoiser.waiting

    def affected(self, index: int) -> Iterable[int]:
        """The held slices whose result may have changed, now that a frame has been added at `index`."""
        return self._denoiser.affected(index)

    def compute(self, index: int) -> Slice:
        """The slice at a held index. Releases the GIL for most of its time."""
        window = self._windows.at(index)
        anatomy = find_anatomy(at_position(self._segmenter, window.own), window, self._upsample)
        image, notes = self._denoiser.denoise(window, anatomy)
        notes |= anatomy.notes
        if window.own.average.frames > 1:
            notes["left_out"] = list(window.own.average.left_out)
        with stage("figures"):
            notes |= slice_figures(window, anatomy, segmented="segmenter_failed" not in notes)
        with stage("encode"):
            enhanced = encode(image, window.own.bscan, self._upsample)
        return Slice(
            enhanced=enhanced, boundaries=anatomy.boundaries, confidence=anatomy.confidence, fluid=anatomy.fluid,
            labels=anatomy.labels, notes=notes,
        )  # fmt: skip

    def release(self) -> None:
        """Drop the caches, which hold about a dozen frames as floats, or a few dictionaries."""
        self._windows.release()
        self._denoiser.release()
