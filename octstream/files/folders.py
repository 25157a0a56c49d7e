"""A volume kept as one image for each slice."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from octstream.files.bscans import Scan, decoding, described, listed, mixed
from octstream.model.errors import InputError
from octstream.model.scan import MAX_SLICES

TIFFS = (".tif", ".tiff")
IMAGES = (*TIFFS, ".png", ".bmp", ".jpg", ".jpeg")
NUMBER, HEXADECIMAL = re.compile(r"(-?\d+(?:\.\d+)?)"), re.compile("[0-9a-f]{8}")


def in_order(paths: Iterable[Path]) -> list[Path]:
    """2 before 10, in any letter case. Names that differ in one number alone go by its value: -2, 0.25, 0.5."""
    ordered = natsorted(sorted(paths), alg=ns.PATH | ns.IGNORECASE)
    places = _places(ordered)
    return [path for _, path in sorted(zip(places, ordered, strict=True))] if places else ordered


def _places(paths: Sequence[Path]) -> list[float]:
    """The one number that tells these names apart, or nothing if there is none."""
    return _decimal_places(paths) or _hexadecimal_places(paths)


def _hexadecimal_places(paths: Sequence[Path]) -> list[float]:
    """Heidelberg names each picture by a clock, in eight hexadecimal digits."""
    stems = {path.stem.casefold() for path in paths}
    if len(stems) < len(paths) or len({path.parent for path in paths}) > 1 or all(map(str.isdigit, stems)):
        return []
    return [int(path.stem, 16) for path in paths] if all(map(HEXADECIMAL.fullmatch, stems)) else []


def _decimal_places(paths: Sequence[Path]) -> list[float]:
    parts = [NUMBER.split(str(path.parent / path.stem).casefold()) for path in paths]
    if len({tuple(each[::2]) for each in parts}) != 1:
        return []
    varying = varying_numbers(each[1::2] for each in parts)
    if len(varying) != 1:
        return []
    hyphen = all(number.startswith("-") for number in varying[0])  # as in scan-1, scan-2
    places = [float(number[hyphen:]) for number in varying[0]]
    return places if len(set(places)) == len(places) else []  # 1.1 beside 1.10 is a count, and no decimal


def varying_numbers(numbers: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    return [column for column in zip(*numbers, strict=True) if len(set(column)) > 1]


def runs(paths: Sequence[Path]) -> list[list[Path]]:
    """The runs of images whose names count: OD_1.png apart from OS_1.png, and scan1_1.png from scan2_1.png."""
    if _is_clock(paths):
        return []  # only their XML file says which belong together
    found: list[list[Path]] = []
    for alike in _parted(paths, [NUMBER.sub("#", path.stem.casefold()) for path in paths]):
        is_twice = len({path.stem.casefold() for path in alike}) < len(alike)
        for run in _parted(alike, [is_twice and path.suffix.lower() for path in alike]):
            forms = _parted(run, [re.sub(r"\d+", "#", path.stem.casefold()) for path in run])
            found += [run] if _places(run) else [each for form in forms for each in _until_restart(form)]
    return [in_order(run) for run in found if len(run) > 1]


def _is_clock(paths: Sequence[Path]) -> bool:
    """Whether these are Heidelberg's names, with letters among the digits that count."""
    forms = {re.sub(r"\d", "#", path.stem.casefold()) for path in paths}
    return len(forms) > 2 and bool(_hexadecimal_places(paths))


def _parted(paths: Sequence[Path], keys: Iterable[Hashable]) -> list[list[Path]]:
    parts = defaultdict(list)
    for path, key in zip(paths, keys, strict=True):
        parts[key].append(path)
    return list(parts.values())


def _until_restart(paths: list[Path]) -> list[list[Path]]:
    varying = varying_numbers(re.findall(r"\d+", path.stem) for path in paths)
    starts_over = len(varying) > 1 and len(set(varying[-1])) < len(paths)
    return _parted(paths, zip(*varying[:-1], strict=True)) if starts_over else [paths]


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, without hidden files such as the `._1.png` that macOS leaves."""
    return in_order(path for path in folder.iterdir() if not path.name.startswith("."))


def images(folder: Path) -> list[Path]:
    return in_order(path for path in visible(folder) if path.suffix.lower() in IMAGES and not path.is_dir())


def matching(pattern: Path) -> list[Path]:
    """The paths that match `*`, `?` and `[…]`, in natural order; `{a,b}` takes its choices in the order written."""
    if braces := re.fullmatch(r"(.*?)\{([^{}]*,[^{}]*)\}(.*)", str(pattern)):
        before, choices, after = braces.groups()
        return [path for choice in choices.split(",") for path in matching(Path(before + choice.strip() + after))]
    if not (found := in_order(map(Path, glob.glob(str(pattern))))):  # noqa: PTH207  # the pattern may be absolute
        raise InputError(f"{pattern} does not exist")
    return found


def open_image(path: Path) -> Scan:
    from octstream.files import pictures, tiff

    if path.suffix.lower() not in IMAGES or not path.is_file():
        raise InputError(f"{path} is not a PNG, BMP, JPEG or TIFF image, so it cannot be one slice among others")
    with decoding(path):
        return (tiff if path.suffix.lower() in TIFFS else pictures).read(path, None)


def read(members: Sequence[Path]) -> Scan:
    """These images, in this order. Every header is checked now, so that no work is spent on a volume that fails."""
    if len(members) > MAX_SLICES:
        raise InputError(f"a volume has at most {MAX_SLICES:,} slices, and {members[0].parent} has {len(members):,}")
    first = None
    for path in members:
        with open_image(path) as image:
            first = first or image
        if len(image) > 1:
            raise InputError(f"{path} is a stack of {len(image)} slices. Give it alone, or run `octstream batch`")
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise mixed(path, described(image.shape[1:], image.dtype), described(first.shape[1:], first.dtype))
    assert first is not None

    def read_member(index: int) -> np.ndarray:
        with open_image(members[index]) as image:
            return image.read(0)

    shape = (len(members), *first.shape[1:])
    return Scan(members[0].parent, shape, first.dtype, read_member, first.acquisition, members=members)


def read_folder(folder: Path) -> Scan:
    if not (members := images(folder)):
        raise InputError(
            f"{folder} holds no PNG, BMP, JPEG, TIFF or DICOM slices. Name one scan in it, or run `octstream batch`"
        )
    scan = read(members)
    scan.cautions += check_names(members) + check_clock(members)
    return scan


def check_names(members: Sequence[Path]) -> list[str]:
    """Refuse images whose names do not give one order, and return cautions where a slice may be lost or misplaced."""
    if len(members) < 2 or members[0].suffix.lower() not in IMAGES:  # the names of DICOM files say nothing
        return []
    if places := _decimal_places(members):
        return _gaps(members, places)
    if _is_clock(members):
        return []
    folder, stems = members[0].parent, [re.sub(r"(?<!\d)0+(?=\d)", "", path.stem.casefold()) for path in members]
    way_out = (
        f'Name the slices with a pattern, such as "{folder / "*[0-9]"}{members[0].suffix}", '
        f'or in their order, such as "{folder / "{a,b,c}"}{members[0].suffix}"'
    )
    for (one, stem), (other, next_stem) in pairwise(zip(members, stems, strict=True)):
        if stem == next_stem:
            raise InputError(f"{folder} holds one slice twice, as {one.name} and {other.name}. {way_out}")
    forms = [re.sub(r"\d+", "#", stem) for stem in stems]
    usual, count = Counter(forms).most_common(1)[0]
    if 1 < count < len(members):
        odd = [path.name for path, form in zip(members, forms, strict=True) if form != usual]
        raise InputError(
            f"{folder} holds numbered slices such as {members[forms.index(usual)].name}, and images that have no "
            f"place among them ({listed(odd)}). {way_out}"
        )
    if count == 1:
        return ["the images are not numbered, so they are taken in the order of their names"]
    *outer, inner = varying_numbers(re.findall(r"\d+", stem) for stem in stems)
    runs = [list(run) for _, run in groupby(range(len(members)), lambda n: [column[n] for column in outer])]
    if 1 < len(runs) < len(members) and len({inner[run[0]] for run in runs}) == 1:
        raise InputError(
            f"{folder} holds {len(runs)} runs of images: the numbers start again at {members[runs[1][0]].name}. "
            f'Name one volume with a pattern. If each run is the repeats of a slice, give "{folder / "*"}'
            f'{members[0].suffix}" and --repeats'
        )
    return _gaps(members, [float(number) for number in inner])


def check_clock(members: Sequence[Path]) -> list[str]:
    told = "only the names of the images give their order. Give Heidelberg's XML file, which also has the spacing"
    return [told] * _is_clock(members)


def _gaps(members: Sequence[Path], places: Sequence[float]) -> list[str]:
    steps = np.diff(places)
    gaps = np.flatnonzero((steps > 1) & (np.median(steps) == 1))
    return [f"the numbers skip from {members[n].name} to {members[n + 1].name}: is a slice lost?" for n in gaps[:3]]
