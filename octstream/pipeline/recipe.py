"""A recipe: all that decides the result, besides the frames and what the scanner says of them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from octstream import __version__
from octstream.scan import Acquisition, check_choice


@dataclass(frozen=True, eq=False)
class Recipe:
    profile: str
    method: str
    strength: float
    reference: np.ndarray | None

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
        return cls(str(profile), method, 1.0 if strength is None else strength, reference)

    def check(self, acquisition: Acquisition) -> None:
        """Raise InputError if this recipe cannot serve such a scan."""

    def record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON-ready attributes and named arrays, from which `restore` makes the same recipe."""
        arrays = {} if self.reference is None else {"reference": self.reference}
        attributes = {"profile": self.profile, "method": self.method, "strength": self.strength}
        return attributes | {"version": __version__}, arrays

    @classmethod
    def restore(cls, attributes: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(attributes["profile"], attributes["method"], attributes["strength"], arrays.get("reference"))

    def warm_up(self, compiling: Callable[[], object] = lambda: None) -> None:
        """Load every kernel that this recipe can use. Calls `compiling` once if they must be compiled first."""
