"""What every reader gives: B-scans that are read when asked for, and what the file says of them."""

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Self

import numpy as np

from octstream.model.errors import InputError
from octstream.model.scan import MAX_SLICES, Acquisition, Frames, check_frame

Read = Callable[[int], np.ndarray]

BLOCK_BYTES = 128 * 2**20  # the most that is read ahead at once, where slices cannot be read one by one
MAX_UNPACKED_BYTES = 32 * 2**30  # of a volume that goes through a temporary file
SUFFIX = re.compile(r"(\.nii\.gz|(\.ome)?\.[a-z]\w*)$", re.IGNORECASE)
EYES = {"R": "OD", "L": "OS"}  # by DICOM's letter for each


class SeveralVolumes(InputError):
    """A file holds `count` volumes, and none was chosen."""

    count: int


@dataclass(eq=False)
class Scan(Sequence[np.ndarray]):
    """The (depth, A-scan) B-scans of one volume. Any thread may index it, and each is read when asked for."""

    path: Path
    shape: tuple[int, int, int]  # slice, depth, A-scan
    dtype: np.dtype
    read: Read
    acquisition: Acquisition = field(default_factory=Acquisition)
    identity: dict[str, str] = field(default_factory=dict)  # of the patient, study and source, by DICOM keyword
    members: Sequence[Path] = ()  # the files of a scan that is kept as one image a slice
    stored: Frames | None = None  # of an octstream store, which alone can hold repeats and gaps
    meta: dict[str, Any] = field(default_factory=dict)  # what a scanner sent with that store's frames
    cautions: list[str] = field(default_factory=list)  # oddities that the user should hear of
    close: Callable[[], object] = lambda: None
    parts: Sequence[Path] = ()  # any other files that it is read from
    locations: dict[str, list] = field(default_factory=dict)  # where DICOM puts each frame, by keyword
    usual_axes: tuple[str, ...] | None = None  # of a bare array that is still as stored: what they mostly are
    listed_backward: bool = False  # whether its format lists the fastest of them first

    @property
    def name(self) -> str:
        return bare_name(self.path) or "scan"

    @property
    def store_meta(self) -> dict[str, Any]:
        """What a store that is made from this scan keeps of it."""
        own = {"source": self.identity, "locations": self.locations}
        return self.meta | {key: value for key, value in own.items() if value}

    def check_grouping(self, repeats: int) -> None:
        if repeats > 1 and self.stored is not None and (self.stored.repeated() or len(self.stored.held()) < len(self)):
            raise InputError(f"{self.path} has gaps or repeats of its own, so --repeats cannot group its slices")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[n] for n in range(len(self))[index]]
        index = range(len(self))[operator.index(index)]
        name = self.members[index] if self.members else f"slice {index} of {self.path}"
        with decoding(name):
            bscan = self.read(index)
        if (bscan.shape, bscan.dtype) != (self.shape[1:], self.dtype):
            raise mixed(name, described(bscan.shape, bscan.dtype), described(self.shape[1:], self.dtype))
        return np.ascontiguousarray(bscan)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        volume = np.empty(self.shape, dtype or self.dtype)
        for index, bscan in enumerate(self):
            volume[index] = bscan
        return volume

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Turn whatever a decoder raises on a damaged file, which no library lists in full, into one clear error."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except MemoryError as error:
        raise InputError(f"{name} asks for more memory than this machine has left") from error
    except Exception as error:
        raise InputError(
            f"{name} is damaged, cut short or of another format than its name says "
            f"({' '.join(str(error).split()) or type(error).__name__}). Copy or export it again"
        ) from error


def cut_short(path: Path, evidence: str) -> InputError:
    return InputError(f"{path} is cut short: {evidence}. Copy or export it again")


def check_length(path: Path, needed: int) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy it together with the file that names it")
    if (size := path.stat().st_size) < needed:
        raise cut_short(path, f"it has {size:,} bytes and its contents need {needed:,}")


def check_volume(path: Path, shape: Sequence[int], dtype: np.dtype) -> None:
    """Refuse (slice, depth, A-scan) sizes past the limits. A reader does so before it loops over them or decodes."""
    try:
        if not 1 <= shape[0] <= MAX_SLICES:
            raise InputError(f"a volume has 1 to {MAX_SLICES:,} slices, not {shape[0]:,}")
        check_frame(shape[1:], dtype)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def check_unpacked(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes of pixels, and at most {MAX_UNPACKED_BYTES >> 30} GiB can be unpacked or "
            "turned. Save it uncompressed, a slice after a slice"
        )


def beside(header: Path, name: str) -> Path:
    """The file that a header names. It is looked for only in the header's own folder and below, whatever it says."""
    named = PureWindowsPath(name)  # which takes both kinds of slash
    path = header.parent.joinpath(*([named.name] if named.anchor or ".." in named.parts else named.parts))
    if not path.exists():  # it was written where letter case does not count
        path = next((each for each in header.parent.iterdir() if each.name.casefold() == path.name.casefold()), path)
    return path


def is_store(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def bare_name(path: Path) -> str:
    """`eye` for `eye.ome.tif`. A suffix has a letter, so a DICOM file that is named by its UID keeps every part."""
    if path.is_dir() and not is_store(path):
        return path.resolve().name
    return SUFFIX.sub("", path.name) or path.name


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:10])) + (f" and {len(items) - 10:,} more" if len(items) > 10 else "")


def overlaid(acquisition: Acquisition, **declared: Any) -> Acquisition:
    """What a file says, with all that the user said laid over it, down to single steps of the spacing."""
    if steps := declared.get("spacing_um"):
        known = acquisition.spacing_um or (None, None, None)
        declared["spacing_um"] = tuple(old if new is None else new for new, old in zip(steps, known, strict=True))
    return replace(acquisition, **{name: value for name, value in declared.items() if value is not None})


def as_declared(scan: Scan, acquisition: Acquisition) -> Scan:
    """The scan as the user says it is. If that moves its slices, the file's own word on their places is dropped."""
    if any(getattr(acquisition, name) != getattr(scan.acquisition, name) for name in ("directions", "bidirectional")):
        scan.locations, scan.meta = {}, {key: value for key, value in scan.meta.items() if key != "locations"}
    scan.acquisition = acquisition
    return scan


def described(shape: Sequence[int], dtype: object = "") -> str:
    return f"{'×'.join(map(str, shape))} {dtype}".strip()


def mixed(name: object, found: str, first: str) -> InputError:
    return InputError(
        f"{name} is {found}, and the first slice is {first}: the slices of a volume have one size and pixel type. "
        "Take the odd ones out, or enhance them on their own"
    )


def choose[Volume](path: Path, volumes: Sequence[Volume], series: int | None, label: Callable[[Volume], str]) -> Volume:
    """The volume numbered `series` from 1, which may be left out when there is only one."""
    if not volumes:
        raise InputError(f"{path} holds no B-scans")
    if series is None and len(volumes) > 1:
        listing = "; ".join(f"{n}: {label(volume)}" for n, volume in enumerate(volumes[:8], 1))
        error = SeveralVolumes(
            f"{path} holds {len(volumes)} volumes ({listing}{'; …' * (len(volumes) > 8)}). "
            "Choose one with --series N, or run `octstream batch`, which takes them all"
        )
        error.count = len(volumes)
        raise error
    if series is not None and not 1 <= series <= len(volumes):
        raise InputError(f"{path} has no volume {series}: --series goes from 1 to {len(volumes)}")
    return volumes[(series or 1) - 1]


def spaced(*steps_um: Any, **declared: Any) -> Acquisition:
    """From a file's (slice, depth, A-scan) spacing. Files write zero, or nothing, for a step that is not known."""
    steps: Any = tuple(float(step) if step and math.isfinite(step) and step > 0 else None for step in steps_um)
    return Acquisition(spacing_um=steps if any(steps) else None, **declared)


def voxel_steps(steps: Sequence[float], unit_um: float | None) -> tuple[list[float], list[str]]:
    """In µm, and any caution, from a format that writes 1 for an unknown step and means mm if it names no unit."""
    known = [0 if step == 1 or not math.isfinite(step) else float(f"{abs(step):.7g}") for step in steps]
    if unit_um is None and min(filter(None, known), default=0) > 0.1:
        return [0] * len(known), ["its spacing has no unit and is too wide for mm, so it is unknown. Give --spacing"]
    return [round(step * (unit_um or 1000), 9) for step in known], []


def identified(patient: str = "", surname: str = "", name: str = "", eye: str = "", time: str = "") -> dict[str, str]:
    """A vendor's fields by their DICOM keywords. `eye` is R, L, OD or OS, and `time` is as DICOM writes it."""
    side = eye if eye in EYES else {own: letter for letter, own in EYES.items()}.get(eye)
    person = f"{surname}^{name}" if surname or name else ""
    values = {"PatientID": patient, "PatientName": person, "ImageLaterality": side, "AcquisitionDateTime": time}
    return {keyword: value for keyword, value in values.items() if value}


def text(field: bytes) -> str:
    """A vendor's text, which ends at its first zero. Their programs run on Western Windows."""
    return field.partition(b"\0")[0].decode("cp1252", "replace").strip()


def grey(image: np.ndarray, name: object) -> np.ndarray:
    """Grey that was saved as colour, exactly; luma under a coloured icon. False colour is refused."""
    if image.ndim == 2:
        return image
    if image.shape[2] < 3:
        return image[..., 0]
    red, green, blue = (np.ascontiguousarray(image[..., n]) for n in range(3))
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return red
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    if np.mean(high - low > high.max() / 8) > 0.1:
        raise InputError(f"{name} is in colour, from which intensities cannot be had back. Export it in grey")
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return (luma if image.dtype.kind == "f" else np.rint(luma)).astype(image.dtype)
