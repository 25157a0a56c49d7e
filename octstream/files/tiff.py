"""TIFF stacks: plain, ImageJ, OME and BigTIFF, compressed or not."""

import logging
import math
import struct
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile

from octstream.files.arrays import MAX_CHUNK_BYTES, in_blocks
from octstream.files.bscans import (
    Read,
    Scan,
    check_length,
    check_volume,
    choose,
    cut_short,
    described,
    grey,
    mixed,
    spaced,
)
from octstream.files.packing import back_to_back, packed
from octstream.files.pictures import upright
from octstream.files.units import MICRONS
from octstream.model.errors import InputError
from octstream.model.scan import AXES, MAX_SIDE, MAX_SLICES, MIN_SIDE, Acquisition

MAX_PAGES = 10 * MAX_SLICES  # of all the volumes in a file

# tifffile logs a damaged file and reads on. The checks here raise instead.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read(path: Path, series: int | None) -> Scan:
    with ExitStack() as stack:
        tiff = stack.enter_context(TiffFile(path, is_uniform=False))  # or it judges every page by a sample of three
        _check_whole(path, tiff)
        _check_claims(path, tiff)
        scan = _scan(path, tiff, series)
        scan.close = stack.pop_all().close
    return scan


def _check_whole(path: Path, tiff: Any) -> None:
    """Each page points to the next, and the last to 0. A reader that stops at a bad pointer loses slices unseen."""
    count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
    if not count or len(pointer) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, pointer)[0]:
        raise cut_short(path, f"its list of pages breaks off after page {count}")
    if count == 1 and tiff.is_imagej:  # past 4 GB, ImageJ writes one page and the pixels of all
        page = tiff.pages.first
        check_length(path, page.dataoffsets[0] + page.is_final * tiff.imagej_metadata.get("images", 1) * page.nbytes)


def _check_claims(path: Path, tiff: Any) -> None:
    """tifffile makes a list as long as OME's description says, whatever the file holds."""
    claimed = 0
    for pixels in ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels") if tiff.is_ome else ():
        claimed += abs(math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT"))
        claimed += sum(
            abs(int(run.get("PlaneCount", run.get("NumPlanes", 0)))) for run in pixels.iterfind("{*}TiffData")
        )
    _check_pages(path, claimed // 2)


def _check_pages(path: Path, count: int) -> None:
    if count > MAX_PAGES:
        raise InputError(f"{path} claims more than the {MAX_PAGES:,} pages that a file may have")


def _check_page(path: Path, key: Any) -> None:
    """Before it is decoded. The rows of a volume that was saved in MATLAB's order are narrow pages."""
    check_volume(path, (1, key.imagelength, max(key.imagewidth, MIN_SIDE)), key.dtype)
    if key.nbytes > MAX_CHUNK_BYTES or max(key.chunks) > MAX_SIDE or math.prod(key.chunks) > max(4 * key.size, 2**24):
        raise InputError(f"{path} has pages of {described(key.shape)} in pieces of {described(key.chunks)}: too large")


def _scan(path: Path, tiff: Any, series: int | None) -> Scan:
    images = [image for image in tiff.series if not image.keyframe.is_reduced]
    if not tiff.is_ome:
        images += [level for image in images for level in image.levels[1:] if not level.keyframe.is_reduced]
    _check_pages(path, sum(image.size // image.keyframe.size for image in images))
    if len(images) > 1 and not tiff.is_ome and (tiff.series[0].kind == "generic" or _lone_pages(images)):
        pages = sorted((page for image in images for page in image), key=lambda page: page.index)
        odd = [page for page in pages if (page.shape, page.dtype) != (pages[0].shape, pages[0].dtype)]
        if not odd:  # a stack that was saved page by page
            _check_page(path, key := pages[0].keyframe)
            scan = _shown(path, key, len(pages), _paged(path, pages), tiff.is_imagej)
            return choose(path, [upright(scan, key.tags.valueof("Orientation"))], series, str)
        if series is None and any(len(image) == 1 for image in images):
            found, first = (described(page.shape, page.dtype) for page in (odd[0], pages[0]))
            raise InputError(f"{mixed(f'page {odd[0].index + 1} of {path}', found, first)} with --series N")

    volumes = [(image, places) for image in images for places in _stacks(image)]
    image, places = choose(path, volumes, series, lambda v: described((len(v[1]), *v[0].keyframe.shape)))
    _check_page(path, key := image.keyframe)
    if _slices_as_samples(image):
        planes = np.moveaxis(image.asarray(squeeze=True), key.axes.index("S"), 0)
        scan = Scan(path, planes.shape, key.dtype, lambda n: planes[n].copy())
    elif key.imagedepth > 1:
        block = in_blocks(lambda part: key.asarray()[part], key.imagedepth, key.nbytes // key.imagedepth)
        scan = Scan(path, key.shape[:3], key.dtype, block)
    elif image.dataoffset is not None:
        offsets = back_to_back(image.dataoffset, image.size // key.size, key.shape, key.dtype)
        stored = packed(path, [offsets[n] for n in places], key.shape, key.dtype.newbyteorder(tiff.byteorder))
        scan = _shown(path, key, len(places), lambda n: stored(n).astype(key.dtype, copy=False), tiff.is_imagej)
    else:
        scan = _shown(path, key, len(places), _paged(path, [image[n] for n in places]), tiff.is_imagej)
    scan.acquisition = _ome_spacing(tiff, image) if tiff.is_ome else _imagej_spacing(tiff)
    scan.usual_axes = AXES if image.kind == "shaped" else None  # a NumPy array, saved as it was
    return upright(scan, key.tags.valueof("Orientation"))


def _lone_pages(images: list[Any]) -> bool:
    return all(image.size == image.keyframe.size for image in images)


def _stacks(image: Any) -> list[list[int]]:
    """The page numbers of each volume of a hyperstack, whose slices run along Z, or else along its last axis."""
    sizes = [(axis, size) for axis, size in zip(image.axes, image.shape, strict=True) if size > 1]
    while sizes and math.prod(size for _, size in sizes) > image.size // image.keyframe.size:
        sizes.pop()
    if not sizes:
        return [[0]]
    axes, shape = zip(*sizes, strict=True)
    along = axes.index("Z") if "Z" in axes else -1
    return np.moveaxis(np.arange(math.prod(shape)).reshape(shape), along, -1).reshape(-1, shape[along]).tolist()


def _slices_as_samples(image: Any) -> bool:
    """Left to itself, tifffile saves a volume of 3 or 4 slices as one picture with a colour plane for each."""
    key = image.keyframe
    if not (image.kind == "shaped" and key.axes == "SYX" and image.size == key.size):
        return False
    planes = key.asarray()
    return key.photometric != PHOTOMETRIC.RGB or not (planes[:3] == planes[0]).all()


def _paged(path: Path, pages: list[Any]) -> Read:
    if None in pages:
        raise cut_short(path, f"slice {pages.index(None)} is in neither it nor a file beside it")
    own = [page for page in pages if page.parent is pages[0].parent]
    end = max(start + size for page in own for start, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    check_length(Path(pages[0].parent.filehandle.path), end)
    lock = threading.RLock()
    return lambda index: pages[index].asarray(lock=lock, maxworkers=1)


def _shown(path: Path, key: Any, count: int, stored: Read, imagej: bool) -> Scan:
    """The grey of each page. ImageJ's palettes, the inverted one too, only tint values that are already right."""
    palette = key.colormap.T if key.photometric == PHOTOMETRIC.PALETTE and not imagej else None
    if palette is not None and key.dtype.itemsize == 1:
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)

    def read_page(index: int) -> np.ndarray:
        image = stored(index)
        if palette is not None:
            image = palette[image]
        elif key.photometric == PHOTOMETRIC.MINISWHITE and image.dtype.kind == "u" and not imagej:
            image = 2**key.bitspersample - 1 - image
        return grey(np.moveaxis(image, 0, -1) if key.axes[0] == "S" else image, path)

    return Scan(path, (count, key.imagelength, key.imagewidth), key.dtype, read_page)


def _ome_spacing(tiff: Any, image: Any) -> Acquisition:
    described_images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
    if len(described_images) != len(tiff.series):
        return Acquisition()
    pixels = described_images[tiff.series.index(image)]
    sizes = ((pixels.get(f"PhysicalSize{axis}", 0), pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX")
    return spaced(*(float(size) * MICRONS.get(unit, 0) for size, unit in sizes))


def _imagej_spacing(tiff: Any) -> Acquisition:
    """Without ImageJ's unit, a TIFF's resolution is that of a screen or a printer, and says nothing of the eye."""
    declared = tiff.imagej_metadata or {}
    z, y, x = (MICRONS.get(str(declared.get(f"{axis}unit", declared.get("unit"))), 0) for axis in "zyx")
    tags = tiff.pages.first.tags
    (rows, height), (columns, width) = (tags.valueof(name, (0, 0)) for name in ("YResolution", "XResolution"))
    return spaced(z * declared.get("spacing", 0), rows and y * height / rows, columns and x * width / columns)
