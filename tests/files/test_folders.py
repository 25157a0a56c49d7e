import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from octstream import InputError
from octstream.files import open_scan
from octstream.tasks.archive import find_scans


def save(folder, names, frames):
    for name, frame in zip(names, frames, strict=False):
        Image.fromarray(frame).save(folder / name)


def test_a_folder_sorts_naturally_in_any_case_past_stray_files(tmp_path, volume):
    save(
        tmp_path,
        [f"{('scan', 'Scan', 'SCAN')[n % 3]}_{n + 1}.{('png', 'PNG', 'TIF')[n % 3]}" for n in range(12)],
        volume,
    )
    for stray in ("Thumbs.db", "._scan_1.png", ".DS_Store", "notes.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    (tmp_path / "old.png").mkdir()
    scan = open_scan(tmp_path)
    assert_array_equal(np.asarray(scan), volume, strict=True)
    assert (scan.acquisition.spacing_um, scan.cautions) == (None, [])


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
def test_grey_saved_as_colour_is_grey(tmp_path, volume, mode, suffix):
    image = volume[0].astype(np.uint8)
    picture = Image.fromarray(image).convert(mode)
    if mode == "P":
        picture = Image.fromarray(255 - image)
        picture.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    picture.save(tmp_path / f"one.{suffix}")
    with open_scan(tmp_path / f"one.{suffix}") as scan:
        assert_array_equal(scan[0], image, strict=True)


def test_sixteen_bit_colour_png_keeps_its_bits(tmp_path, volume):
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(np.stack([volume[0]] * 3, -1)))
    assert_array_equal(open_scan(tmp_path / "deep.png")[0], volume[0], strict=True)


def test_a_coloured_icon_is_borne_and_false_colour_is_not(tmp_path):
    image = np.full((64, 96, 3), 120, np.uint8)
    image[:8, :8] = (0, 255, 255)
    Image.fromarray(image).save(tmp_path / "icon.jpg", quality=95)
    assert_array_equal(open_scan(tmp_path / "icon.jpg")[0][32:], np.full((32, 96), 120, np.uint8), strict=True)
    image[20:50] = (250, 40, 0)
    Image.fromarray(image).save(tmp_path / "rainbow.png")
    with pytest.raises(InputError, match=r"rainbow\.png is in colour"):
        open_scan(tmp_path / "rainbow.png")[0]


def test_names_that_give_no_order_are_refused_and_a_pattern_gives_one(tmp_path, volume):
    save(tmp_path, ["1.tif", "2.tif", "test.tif", "3.tif", "10.tif", "average.tif"], volume)
    with pytest.raises(InputError, match=r"no place among them \(average\.tif, test\.tif\).*pattern"):
        open_scan(tmp_path)
    assert_array_equal(open_scan(tmp_path / "{1,2,test,3,10}.tif"), volume[:5])
    assert_array_equal(open_scan(tmp_path / "*[0-9].tif"), volume[[0, 1, 3, 4]])
    with pytest.raises(InputError, match=r"7\.tif does not exist"):
        open_scan(tmp_path / "{1,7}.tif")


def test_a_slice_in_two_formats_is_refused_and_a_gap_is_told(tmp_path, volume):
    save(tmp_path, ["1.png", "2.png", "3.png", "5.png"], volume)
    assert open_scan(tmp_path).cautions == ["the numbers skip from 3.png to 5.png: is a slice lost?"]
    save(tmp_path, ["2.tif"], volume)
    with pytest.raises(InputError, match=r"twice, as 2\.png and 2\.tif"):
        open_scan(tmp_path)


@pytest.mark.parametrize(
    "stems",
    [
        ["y=0.0mm", "y=0.25mm", "y=0.5mm", "y=1.05mm", "y=1.5mm"],
        ["z-20", "z-10", "z0", "z10"],
        ["scan-1", "scan-2", "scan-3"],
        [f"1.{n}" for n in range(1, 13)],
        ["10.11.58", "10.11.59", "10.12.00", "10.12.01"],
    ],
)
def test_numbers_in_names_keep_their_meaning(tmp_path, volume, stems):
    save(tmp_path, [f"{stem}.png" for stem in stems], volume)
    (tmp_path / "Thumbs.db").write_bytes(b"stray")
    (found,), _ = find_scans(tmp_path, tmp_path / "out")
    for source in (tmp_path, tmp_path / "*.png", found.members):
        assert_array_equal(open_scan(source), volume[: len(stems)])
    assert open_scan(tmp_path).cautions == []


@pytest.mark.parametrize(
    ("stems", "cause"),
    [
        (["eye1_1", "eye1_2", "eye1_3", "eye2_1", "eye2_2"], r"2 runs of images.*eye2_1\.png"),
        (["1", "2", "02", "3"], "one slice twice"),
    ],
)
def test_images_of_two_scans_are_not_one_volume(tmp_path, volume, stems, cause):
    save(tmp_path, [f"{stem}.png" for stem in stems], volume)
    with pytest.raises(InputError, match=cause):
        open_scan(tmp_path)


@pytest.mark.parametrize(
    ("stems", "caution"),
    [(["1_of_5", "2_of_5", "3_of_5", "5_of_5"], "skip from 3_of_5"), (["left", "right"], "not numbered")],
)
def test_a_doubtful_order_is_told(tmp_path, volume, stems, caution):
    save(tmp_path, [f"{stem}.png" for stem in stems], volume)
    (told,) = open_scan(tmp_path).cautions
    assert caution in told


@pytest.mark.parametrize("odd", [np.zeros((20, 30), np.uint16), np.zeros((20, 24), np.uint8)])
def test_an_image_of_another_size_or_depth_is_named(tmp_path, volume, odd):
    save(tmp_path, ["1.png", "2.png", "3.png"], [volume[0], odd, volume[1]])
    with pytest.raises(InputError, match=r"2\.png is 20×.*first slice is 20×24 uint16"):
        open_scan(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "bmp", "jpg", "tif"])
def test_an_image_cut_short_is_named(tmp_path, volume, cut, suffix):
    save(tmp_path, [f"{n}.{suffix}" for n in range(3)], volume.astype(np.uint8))
    cut(tmp_path / f"1.{suffix}", 0.8)
    with pytest.raises(InputError, match=rf"1\.{suffix} is .*cut short"):
        np.asarray(open_scan(tmp_path))


def test_folders_that_are_no_scan(tmp_path, volume):
    with pytest.raises(InputError, match="holds no PNG"):
        open_scan(tmp_path)
    tifffile.imwrite(tmp_path / "a.tif", volume)
    with pytest.raises(InputError, match=r"a\.tif is a stack of 12 slices.*batch"):
        open_scan(tmp_path)
