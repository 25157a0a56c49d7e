"""One B-scan in a PNG, BMP or JPEG file."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps

from octstream.files.bscans import Scan, choose, grey
from octstream.model.errors import InputError
from octstream.model.scan import check_frame

FORMATS = ("PNG", "BMP", "JPEG", "TIFF")


def read(path: Path, series: int | None) -> Scan:
    with Image.open(path, formats=FORMATS) as picture:
        if (count := getattr(picture, "n_frames", 1)) > 1 and picture.format != "MPO":
            raise InputError(f"{path} is an animation of {count} pictures. Save it as a TIFF stack")
        rows, columns = picture.height, picture.width
        if picture.format == "JPEG" and picture.getexif().get(ExifTags.Base.Orientation, 1) > 4:
            rows, columns = columns, rows
        if picture.format == "PNG":
            with path.open("rb") as file:
                deep = file.read(25)[24] == 16  # the bit depth, which Pillow hides for colour
        else:
            deep = picture.mode.startswith("I;16")
    scan = Scan(path, (1, rows, columns), np.dtype(np.uint16 if deep else np.uint8), lambda _: _decode(path))
    return choose(path, [scan], series, str)


def _decode(path: Path) -> np.ndarray:
    with Image.open(path, formats=FORMATS) as picture:
        check_frame(picture.size, np.dtype(np.uint8))
        if picture.format == "PNG":  # Pillow would cut 16-bit colour down to 8 bits
            return grey(imagecodecs.png_decode(path.read_bytes()), path)
        ImageOps.exif_transpose(picture, in_place=True)
        plain = picture.mode in ("L", "RGB", "I;16")
        return grey(np.array(picture if plain else picture.convert("RGB")), path)
