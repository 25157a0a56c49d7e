"""A recipe: all that decides the result, besides the frames and what the scanner says of them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from octstream import __version__
from octstream.errors import InputError
from octstream.learn.profile import Profile, Settings
from octstream.scan import Acquisition, check_choice

MIN_STRENGTH, MAX_STRENGTH = 0.1, 10


@dataclass(frozen=True, eq=False)
class Recipe:
    profile: Profile
    method: str
    strength: float
    reference: np.ndarray | None  # (repeat, depth, A-scan)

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
        return cls(Profile.load(profile), method, float(strength), reference)

    def check(self, acquisition: Acquisition) -> None:
        """Raise InputError if this recipe cannot serve such a scan."""
        if acquisition.upsample not in (factors := self.profile.settings.factors):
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
            "version": __version__,
        }
        arrays = {"profile": np.frombuffer(self.profile.packed, np.uint8)}
        return attributes, arrays | ({} if self.reference is None else {"reference": self.reference})

    @classmethod
    def restore(cls, attributes: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        name = attributes["profile"]
        profile = Profile(name, Settings.parse(name, attributes["profile_settings"]), arrays["profile"].tobytes())
        return cls(profile, attributes["method"], attributes["strength"], arrays.get("reference"))

    def warm_up(self, compiling: Callable[[], object] = lambda: None) -> None:
        """Load every kernel that this recipe can use. Calls `compiling` once if they must be compiled first."""
        from octstream.pipeline.warm_up import warm_up

        warm_up(self, compiling)
