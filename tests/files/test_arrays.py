import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from octstream import InputError
from octstream.files import SUFFIXES, axes, open_scan


@settings(max_examples=40)
@given(
    leading=st.lists(st.integers(1, 3), max_size=3),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from(["u1", "i1", ">u2", "<f4"]),
    kind=st.sampled_from(["npy", "zarr"]),
)
def test_the_last_volume_of_any_array_reads_back(tmp_path_factory, leading, order, dtype, kind):
    array = np.random.default_rng(1).integers(0, 100, (*leading, 16, 17)).astype(dtype, order=order)
    path = tmp_path_factory.mktemp("array") / f"scan.{kind}"
    if kind == "npy":
        np.save(path, array)
    else:
        zarr.create_array(path, data=array, chunks=(*[2] * len(leading), 16, 9))
    volumes = array.reshape(-1, *([size for size in leading if size > 1][-1:] or [1]), 16, 17)
    with open_scan(path, series=len(volumes)) as scan:
        assert_array_equal(scan, volumes[-1])


def test_fortran_order_reads_in_blocks(tmp_path, volume, monkeypatch):
    monkeypatch.setattr(axes, "BLOCK_BYTES", 5 * volume[0].nbytes)
    np.save(tmp_path / "scan.npy", np.asfortranarray(volume))
    with open_scan(tmp_path / "scan.npy") as scan:
        assert_array_equal(scan[::-1], volume[::-1])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(40), r"shape \(40,\)"),
        (np.zeros((0, 20, 20)), "1 to 100,000 slices, not 0"),
        (np.zeros((2, 8, 20)), "two sides of 16"),
        (np.zeros((20, 20), complex), "not complex128"),
        (np.full((20, 20), None), "not object"),
        (np.zeros((2, 5, 20, 20)), "holds 2 volumes"),
    ],
)
def test_arrays_that_are_no_scan(tmp_path, array, cause):
    np.save(tmp_path / "scan.npy", array)
    with pytest.raises(InputError, match=cause):
        open_scan(tmp_path / "scan.npy")


def test_npy_cut_short(tmp_path, volume, cut):
    np.save(tmp_path / "scan.npy", volume)
    with pytest.raises(InputError, match="cut short: it has 11,531 bytes and its contents need 11,648"):
        open_scan(cut(tmp_path / "scan.npy", 0.99))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("content", [b"", b"not a scan" * 300, bytes(3000), b"\xff" * 3000], ids=range(4))
def test_rubbish_under_any_name_gets_a_message(tmp_path, suffix, content):
    (tmp_path / f"scan{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=r"scan\.|need an extra"):
        open_scan(tmp_path / f"scan{suffix}")


def test_raw_takes_its_layout_from_the_user_and_its_count_from_its_size(tmp_path, volume):
    path = tmp_path / "scan.raw"
    path.write_bytes(b"head" + volume.swapaxes(1, 2).astype(">u2").tobytes())
    assert_array_equal(open_scan(path, shape=(24, 20), dtype=">u2", offset=4, axes="ascan,depth"), volume)
    for options, cause in [
        ({}, "--shape"),
        ({"shape": (24, 20)}, "--dtype"),
        ({"shape": (24, 20), "dtype": "word"}, "NumPy type"),
        ({"shape": (24, 20), "dtype": "u2"}, "cut short, or --shape"),
        ({"shape": (11, 24, 20), "dtype": "u2", "offset": 4}, "cut short, or --shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_scan(path, **options)


def test_a_cirrus_cube_is_sized_by_its_name_and_turned_upright(tmp_path):
    cube = np.random.default_rng(2).integers(0, 256, (3, 1024, 32), np.uint8)
    path = tmp_path / "P1_Macular Cube 32x3_1-2-2020_9-5-1_OS_sn7_cube_z.img"
    cube[:, ::-1, ::-1].tofile(path)
    scan = open_scan(path)
    assert_array_equal(scan, cube)
    assert (scan.identity, scan.acquisition.spacing_um) == ({"ImageLaterality": "L"}, None)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_gives_its_spacing_where_it_has_a_unit(tmp_path, volume, version):
    axes = [{"name": "c"}, {"name": "z"}, {"name": "y", "unit": "micrometer"}, {"name": "x", "unit": "millimeter"}]
    dataset = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 4, 0.01]}]}
    image = {"multiscales": [{"axes": axes, "datasets": [dataset]}]}
    group = zarr.create_group(
        tmp_path / "eye", zarr_format=version, attributes={"ome": image} if version == 3 else image
    )
    group.create_array("s0", data=volume[None], chunks=(1, 5, 20, 24))
    scan = open_scan(tmp_path / "eye")
    assert_array_equal(scan, volume)
    assert scan.acquisition.spacing_um == (None, 4, 10)
