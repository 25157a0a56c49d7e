"""One B-scan in a PNG, BMP or JPEG file."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from octstream.files.axes import arranged
from octstream.files.bscans import Scan, check_volume, choose, grey
from octstream.model.errors import InputError

FORMATS = ("PNG", "BMP", "JPEG", "TIFF")


def read(path: Path, series: int | None) -> Scan:
    with Image.open(path, formats=FORMATS) as picture:
        if (count := getattr(picture, "n_frames", 1)) > 1 and picture.format != "MPO":
            raise InputError(f"{path} is an animation of {count} pictures. Save it as a TIFF stack")
        shape, exif = (1, picture.height, picture.width), Image.Exif()
        exif.load(picture.info.get("exif", b""))
        if picture.format == "PNG":
            with path.open("rb") as file:
                deep = file.read(25)[24] == 16  # the bit depth, which Pillow hides for colour
        else:
            deep = picture.mode.startswith("I;16")
    scan = Scan(path, shape, np.dtype(np.uint16 if deep else np.uint8), lambda _: _decode(path))
    check_volume(path, shape, scan.dtype)
    return choose(path, [upright(scan, exif.get(ExifTags.Base.Orientation))], series, str)


def upright(scan: Scan, orientation: object) -> Scan:
    """As TIFF's and Exif's Orientation say that its pictures are to be shown."""
    if orientation not in range(2, 9):
        return scan
    down, across = -1 if orientation in (3, 4, 6, 7) else 1, -1 if orientation in (2, 3, 7, 8) else 1
    flipped = replace(scan, read=lambda index: scan.read(index)[::down, ::across], usual_axes=None)
    return arranged(flipped, ("ascan", "depth")) if orientation in (5, 6, 7, 8) else flipped


def _decode(path: Path) -> np.ndarray:
    with Image.open(path, formats=FORMATS) as picture:
        if picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
            return grey(imagecodecs.png_decode(path.read_bytes()), path)
        plain = picture.mode in ("L", "RGB", "I;16")
        return grey(np.array(picture if plain else picture.convert("RGB")), path)
