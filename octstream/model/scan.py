"""What every part agrees on: the limits of a scan, how it was acquired, and what a slice is."""

import math
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np

from octstream.model.choices import DIRECTIONS, EYES, HEADINGS, PATTERNS
from octstream.model.errors import InputError

BOUNDARIES = ("ilm", "nfl_gcl", "ipl_inl", "inl_opl", "opl_onl", "is_os", "os_rpe", "bruch")
LAYERS = ("nfl", "gcl_ipl", "inl", "opl", "onl_is", "os", "rpe")
DARK, BRIGHT = 0, 8  # labels of the regions outside the layers, which are 1 to 7
REGIONS = ("dark", *LAYERS, "bright")
FLUIDS = ("none", "intraretinal", "subretinal", "sub_rpe")

AXES = ("slice", "depth", "ascan")
MIN_SIDE, MAX_SIDE = 16, 16_384
MAX_PIXELS = 16 * 2**20
MAX_SLICES = 100_000
MAX_REPEATS = 1_000


def check_frame(shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuse a B-scan whose size or pixel type is past the limits."""
    if dtype.kind not in "uif" or dtype.itemsize > 8:
        raise InputError(f"pixels must be integers or floats of at most 64 bits, not {dtype}")
    size = "×".join(map(str, shape))
    if len(shape) != 2 or not all(MIN_SIDE <= side <= MAX_SIDE for side in shape):
        raise InputError(f"a B-scan has two sides of {MIN_SIDE} to {MAX_SIDE:,} pixels, not {size}")
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"a B-scan has at most {MAX_PIXELS:,} pixels, and {size} has more")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if isinstance(value, bool | float) or not np.isscalar(value) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {reprlib.repr(value)}")


def axis_names(axes: object) -> tuple[str, ...]:
    """A picture's rows and columns, or a volume's three axes, from text such as "depth,ascan,slice"."""
    names = tuple(name.strip().replace("-", "").removesuffix("s") for name in str(axes).lower().split(","))
    if sorted(names) not in (sorted(AXES), sorted(AXES[1:])):
        raise InputError(
            f"axes must be slice, depth and ascan in any order, or just depth and ascan, not {reprlib.repr(axes)}"
        )
    return names


def _numbers(name: str, values: Any, count: int, *, gaps: bool = False) -> tuple:
    def usable(value: object) -> bool:
        return gaps if value is None else isinstance(value, Real) and math.isfinite(value)

    if not isinstance(values, list | tuple | np.ndarray) or len(values) != count or not all(map(usable, values)):
        raise InputError(f"{name} must be {count} finite numbers, not {reprlib.repr(values)}")
    return tuple(None if value is None else float(value) for value in values)


@dataclass(frozen=True)
class Acquisition:
    """What the scanner says of a volume's images. Checked on creation; None means "not said"."""

    upsample: int = 1
    spacing_um: tuple[float | None, float | None, float | None] | None = None  # slice, depth, A-scan, as acquired
    scale: str | None = None
    range: tuple[float, float] | None = None
    pattern: str = "raster"
    eye: str | None = None
    bidirectional: bool = False  # every second B-scan was swept backward
    directions: str | None = None  # the way that the slices, then the A-scans, run across the fundus picture

    def __post_init__(self) -> None:
        check_choice("upsample", self.upsample, (1, 2, 4))
        object.__setattr__(self, "upsample", int(self.upsample))
        check_choice("pattern", self.pattern, PATTERNS)
        if self.eye is not None:
            check_choice("eye", self.eye, EYES)
        if not isinstance(self.bidirectional, bool | np.bool_):
            raise InputError(f"bidirectional must be true or false, not {reprlib.repr(self.bidirectional)}")
        object.__setattr__(self, "bidirectional", bool(self.bidirectional))
        if self.directions is not None:
            check_choice("directions", self.directions, DIRECTIONS)
        if self.scale is not None:
            check_choice("scale", self.scale, ("log", "linear"))
        if self.spacing_um is not None:
            spacing = _numbers("spacing_um", self.spacing_um, 3, gaps=True)
            spacing = (spacing[0] or None, *spacing[1:])  # a line scan does not move between slices
            if any(step is not None and step <= 0 for step in spacing):
                raise InputError(f"spacing_um must be above zero, not {list(spacing)}")
            object.__setattr__(self, "spacing_um", spacing)
        if self.range is not None:
            low, high = _numbers("range", self.range, 2)
            if low >= high:
                raise InputError(f"range must be [low, high], not {[low, high]}")
            object.__setattr__(self, "range", (low, high))

    @property
    def output_spacing_um(self) -> tuple[float | None, float | None, float | None]:
        between, depth, ascan = self.spacing_um or (None, None, None)
        return between, depth, ascan and ascan / self.upsample

    @property
    def headings(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The unit step (rightward, downward) on the fundus picture to the next slice, and to the next A-scan."""
        slices, ascans = (self.directions or DIRECTIONS[0]).split(",")
        return HEADINGS[slices], HEADINGS[ascans]


class Frames(Protocol):
    """The raw frames of one volume, depth first. They are only ever added, and any thread may ask for them."""

    def held(self) -> Collection[int]:
        """The indices that have a frame."""

    def repeated(self) -> Collection[int]:
        """The indices that have more than one."""

    def count(self, index: int) -> int:
        """How many frames this index has: 0 for one that is missing or outside the volume."""

    def run_length(self, index: int) -> int:
        """How many frames the scanner said that it takes at this index, whether or not they all came."""

    def read(self, index: int) -> Mapping[int, np.ndarray]:
        """The frames at an index, by repeat number (0 for a frame that is no repeat)."""
