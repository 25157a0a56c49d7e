"""A recipe: all that decides the result, besides the frames and what the scanner says of them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from octstream import __version__
from octstream.denoise.msbtd.dictionaries import Reference
from octstream.denoise.msbtd.method import Msbtd
from octstream.denoise.protocol import Denoiser
from octstream.denoise.settings import Published
from octstream.denoise.ssr.coder import Coder
from octstream.denoise.ssr.method import Ssr
from octstream.denoise.ssr.published import PublishedSsr
from octstream.model.errors import InputError
from octstream.model.scan import MAX_REPEATS, Acquisition, Frames, check_choice, check_frame
from octstream.pipeline.profile import Profile
from octstream.segment.builtin import BuiltIn
from octstream.segment.choice import recorded, restored
from octstream.segment.protocol import Segmenter

MIN_STRENGTH, MAX_STRENGTH = 0.1, 10


@dataclass(frozen=True, eq=False)
class Recipe:
    profile: Profile
    method: str
    strength: float
    reference: np.ndarray | None  # (repeat, depth, A-scan)
    segmenter: Segmenter = field(default_factory=BuiltIn)

    @classmethod
    def load(
        cls,
        profile: str | os.PathLike[str] = "default",
        method: str = "ssr",
        strength: float | None = None,
        reference: np.ndarray | None = None,
    ) -> Self:
        """Read and check the profile and the settings. Raises InputError."""
        check_choice("method", method, ("ssr", "msbtd"))
        strength = 1.0 if strength is None else strength
        if not isinstance(strength, Real) or not MIN_STRENGTH <= strength <= MAX_STRENGTH:
            raise InputError(f"strength must be a number from {MIN_STRENGTH} to {MAX_STRENGTH}, not {strength!r}")
        if reference is not None and method != "msbtd":
            raise InputError("only MSBTD learns from a reference. Choose the method msbtd, or leave the reference out")
        if reference is not None:
            _check_reference(reference)
        return cls(Profile.load(profile), method, float(strength), reference)

    def denoiser(self, frames: Frames, acquisition: Acquisition) -> Denoiser:
        """The method, set up for one volume. Raises InputError if it cannot serve such a scan."""
        self.check(acquisition)
        if self.method == "msbtd":
            return Msbtd(self._reference, self.strength, frames, acquisition)
        coder, settings = self.profile.coders[acquisition.upsample], self.profile.settings.factors[acquisition.upsample]
        if isinstance(coder, Coder):
            return Ssr(coder, self.strength, frames, acquisition)
        assert isinstance(settings, Published)
        return PublishedSsr(settings, coder, self.strength, self.segmenter, frames, acquisition)

    @cached_property
    def _reference(self) -> Reference | None:
        return None if self.reference is None else Reference(self.reference)

    def check(self, acquisition: Acquisition) -> None:
        """Raise InputError if this recipe cannot serve such a scan."""
        if self.method == "ssr" and acquisition.upsample not in (factors := self.profile.settings.factors):
            raise InputError(
                f"profile {self.profile.name} has no dictionaries for upsample {acquisition.upsample}, only for "
                f"{', '.join(map(str, factors)) or 'nothing'}. Train it for that factor, or use the default profile"
            )

    def record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON-ready attributes and named arrays, from which `restore` makes the same recipe."""
        attributes = {
            "profile": self.profile.name,
            "profile_sha256": self.profile.digest,
            "profile_settings": self.profile.table,
            "method": self.method,
            "strength": self.strength,
            **recorded(self.segmenter),
            "version": __version__,
        }
        arrays = {"profile": np.frombuffer(self.profile.packed, np.uint8)}
        return attributes, arrays | ({} if self.reference is None else {"reference": self.reference})

    @classmethod
    def restore(
        cls, attributes: Mapping[str, Any], arrays: Mapping[str, np.ndarray], offered: Segmenter | None = None
    ) -> Self:
        """Loads no code. A record that names a user's model gets it only if that is the one `offered`."""
        profile = Profile.parse(attributes["profile"], attributes["profile_settings"], arrays["profile"].tobytes())
        return cls(
            profile,
            attributes["method"],
            attributes["strength"],
            arrays.get("reference"),
            restored(attributes, offered),
        )


def _check_reference(reference: np.ndarray) -> None:
    if reference.ndim != 3 or not 1 <= len(reference) <= MAX_REPEATS:
        raise InputError(
            f"the reference must be one B-scan or up to {MAX_REPEATS:,} repeats of it, not of shape {reference.shape}"
        )
    check_frame(reference.shape[1:], reference.dtype)
    finite = (frame[np.isfinite(frame)] for frame in reference)
    if not any(len(pixels) and pixels.min() < pixels.max() for pixels in finite):
        raise InputError("the reference is blank, so MSBTD can learn nothing from it. Give another, or leave it out")
