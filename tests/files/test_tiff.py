from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from octstream import InputError
from octstream.files import open_scan


def read(path, **options):
    with open_scan(path, **options) as scan:
        return np.asarray(scan)


def by_pillow(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)


def page_by_page(path, frames):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)


WRITERS = {
    "shaped": tifffile.imwrite,
    "plain": lambda path, volume: tifffile.imwrite(path, volume, metadata=None),
    "big-endian": lambda path, volume: tifffile.imwrite(path, volume, byteorder=">"),
    "imagej": lambda path, volume: tifffile.imwrite(path, volume, imagej=True),
    "imagej past 4 GB": lambda path, volume: tifffile.imwrite(path, volume, imagej=True, truncate=True),
    "ome": lambda path, volume: tifffile.imwrite(path, volume, ome=True, compression="zlib"),
    "bigtiff": lambda path, volume: tifffile.imwrite(path, volume, bigtiff=True),
    "lzw": lambda path, volume: tifffile.imwrite(path, volume, compression="lzw", predictor=True),
    "tiled": lambda path, volume: tifffile.imwrite(path, volume, tile=(16, 16), compression="zstd"),
    "rgb": lambda path, volume: tifffile.imwrite(path, np.stack([volume] * 3, -1), photometric="rgb"),
    "white is zero": lambda path, volume: tifffile.imwrite(path, ~volume, photometric="miniswhite"),
    "pillow": by_pillow,
    "pillow packbits": lambda path, volume: by_pillow(path, volume, compression="packbits"),
    "page by page": page_by_page,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_stack_reads_back_from_many_threads(tmp_path, volume, writer):
    WRITERS[writer](tmp_path / "scan.tif", volume)
    with open_scan((tmp_path / "scan.tif").rename(tmp_path / "SCAN.TIFF")) as scan, ThreadPoolExecutor(4) as pool:
        assert (scan.shape, scan.dtype, scan.acquisition.spacing_um) == (volume.shape, volume.dtype, None)
        assert_array_equal(list(pool.map(scan.__getitem__, [*range(12)] * 8)), np.tile(volume, (8, 1, 1)))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_stack_cut_anywhere_is_refused_on_opening(tmp_path, volume, writer, cut):
    for n, share in enumerate((0, 0.001, 0.2, 0.5, 0.9)):
        WRITERS[writer](tmp_path / f"{n}.tif", volume)
        with pytest.raises(InputError, match="cut short"):
            open_scan(cut(tmp_path / f"{n}.tif", share))


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_slices_saved_as_colour_planes_stay_slices(tmp_path, volume, count):
    tifffile.imwrite(tmp_path / "few.tif", volume[:count], photometric="rgb", planarconfig="separate")
    assert_array_equal(read(tmp_path / "few.tif"), volume[:count])


def test_a_grey_palette_is_applied(tmp_path, volume):
    image = volume[0].astype(np.uint8)
    falling = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
    tifffile.imwrite(tmp_path / "palette.tif", 255 - image, photometric="palette", colormap=falling)
    assert_array_equal(read(tmp_path / "palette.tif"), image[None], strict=True)


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"imagej": True, "resolution": (1 / 6, 1 / 4), "metadata": {"unit": "um", "spacing": 50}}, (50, 4, 6)),
        ({"imagej": True, "resolution": (100, 250), "metadata": {"unit": "mm"}}, (None, 4, 10)),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        ({"resolution": (96, 96), "resolutionunit": "inch"}, None),
        (
            {"ome": True, "metadata": {"PhysicalSizeY": 4, "PhysicalSizeX": 2, "PhysicalSizeXUnit": "mm"}},
            (None, 4, 2e3),
        ),
    ],
)
def test_spacing_is_what_the_file_says_and_no_more(tmp_path, volume, options, spacing):
    tifffile.imwrite(tmp_path / "scan.tif", volume, **options)
    with open_scan(tmp_path / "scan.tif") as scan, open_scan(tmp_path / "scan.tif", axes="ascan,depth") as turned:
        assert scan.acquisition.spacing_um == spacing
        assert turned.acquisition.spacing_um == (spacing and (spacing[0], spacing[2], spacing[1]))
        assert_array_equal(turned[3], volume[3].T)


def test_several_volumes_must_be_chosen_among(tmp_path, volume):
    tifffile.imwrite(tmp_path / "hyper.tif", volume.reshape(6, 2, 20, 24), imagej=True, metadata={"axes": "ZCYX"})
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as two:
        two.write(volume[::2])
        two.write(volume[1::2])
    for name in ("hyper.tif", "two.ome.tif"):
        with pytest.raises(InputError, match=r"holds 2 volumes \(1: 6×20×24; 2: 6×20×24\).*--series"):
            open_scan(tmp_path / name)
        with pytest.raises(InputError, match="no volume 3"):
            open_scan(tmp_path / name, series=3)
        assert_array_equal(read(tmp_path / name, series=2), volume[1::2])


@pytest.mark.parametrize("write", [by_pillow, page_by_page])
@pytest.mark.parametrize("odd", [(30, 24), (16, 16), (20, 24)])
def test_a_page_of_another_size_or_depth_is_named(tmp_path, volume, write, odd):
    write(tmp_path / "mixed.tif", [*volume[:3], np.zeros(odd, np.uint8), *volume[3:]])
    with pytest.raises(InputError, match=f"page 4 .* is {odd[0]}×{odd[1]} uint8, and the first slice is 20×24 uint16"):
        open_scan(tmp_path / "mixed.tif")


def test_a_thumbnail_is_no_slice(tmp_path, volume):
    with tifffile.TiffWriter(tmp_path / "scan.tif") as tiff:
        tiff.write(volume, metadata=None)
        tiff.write(volume[0, :7, :7], subfiletype=1, metadata=None)
    assert_array_equal(read(tmp_path / "scan.tif"), volume)


@pytest.mark.parametrize("kind", ["palette", "rgb", "miniswhite"])
@pytest.mark.parametrize("past_4_gb", [False, True])
def test_imagej_stacks_with_a_lut_or_in_colour_keep_their_values(tmp_path, volume, kind, past_4_gb):
    volume = volume.astype(np.uint8)
    fire = {"colormap": np.outer([257, 100, 0], np.arange(256)).astype(np.uint16)} if kind == "palette" else {}
    stack = np.stack([volume] * 3, -1) if kind == "rgb" else volume
    tifffile.imwrite(tmp_path / "scan.tif", stack, imagej=True, truncate=past_4_gb, photometric=kind, **fire)
    assert_array_equal(read(tmp_path / "scan.tif"), volume, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["plain.tif", "lzw.tif", "one.png", "one.jpg"])
def test_a_picture_is_turned_as_pillow_shows_it(tmp_path, volume, orientation, name):
    picture, exif = Image.fromarray(volume[0].astype(np.uint8)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / name, exif=exif, compression="tiff_lzw" if "lzw" in name else None)
    with (tmp_path / name).open("rb") as file:
        assert_array_equal(read(tmp_path / name)[0], ImageOps.exif_transpose(Image.open(file)))


def test_a_quarter_turn_swaps_the_spacing(tmp_path, volume):
    said = {"resolution": (1 / 4, 1 / 6), "metadata": {"unit": "um"}, "extratags": [(274, "H", 1, 6, False)]}
    tifffile.imwrite(tmp_path / "scan.tif", volume, imagej=True, **said)
    with open_scan(tmp_path / "scan.tif") as scan:
        assert_array_equal(scan, np.rot90(volume, -1, (1, 2)))
        assert scan.acquisition.spacing_um == (None, 4, 6)
