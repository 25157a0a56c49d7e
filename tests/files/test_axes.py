from itertools import permutations

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from numpy.testing import assert_array_equal

import octstream
from octstream.files import open_scan
from octstream.model.scan import AXES
from octstream.simulate.phantom import Phantom

# How an array is saved, and the order in which that format usually lists its axes.
SAVERS = {
    "c.npy": (lambda path, array: np.save(path, np.ascontiguousarray(array)), (0, 1, 2)),
    "f.npy": (lambda path, array: np.save(path, np.asfortranarray(array)), (0, 1, 2)),
    "a.tif": (tifffile.imwrite, (0, 1, 2)),
    "a.mat": (lambda path, array: scipy.io.savemat(path, {"images": array}), (1, 2, 0)),
    "a.nii.gz": (lambda path, array: nibabel.Nifti1Image(array, np.eye(4)).to_filename(path), (2, 1, 0)),
}


@pytest.fixture(scope="module")
def eye():
    return Phantom(slices=20, depth=160, width=96).volume()


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_any_order_is_read_as_named_and_none_is_guessed_wrongly_in_silence(tmp_path, eye, name, order):
    save, usual = SAVERS[name]
    save(tmp_path / name, eye.transpose(order))
    names = ",".join(AXES[axis] for axis in order)
    with open_scan(tmp_path / name, axes=names) as named, open_scan(tmp_path / name) as guessed:
        assert_array_equal(named, eye)
        assert (named.cautions, bool(guessed.cautions)) == ([], order != usual)
        if order.index(1) != usual.index(1) or order == usual:  # else only the counts speak against the usual order
            assert_array_equal(guessed, eye)
            assert all(names in caution for caution in guessed.cautions)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_an_axis_too_short_for_a_picture_holds_the_slices(tmp_path, eye, count):
    np.save(tmp_path / "eye.npy", eye[:count].transpose(1, 2, 0))
    with open_scan(tmp_path / "eye.npy") as scan:
        assert_array_equal(scan, eye[:count])
        assert "depth,ascan,slice" in scan.cautions[0]


def test_a_picture_in_an_array_is_one_slice(tmp_path, eye):
    for array in (eye[0], eye[0][..., None], np.stack([eye[0]] * 3, -1), np.asfortranarray(eye[0])):
        np.save(tmp_path / "eye.npy", array)
        with (
            open_scan(tmp_path / "eye.npy") as scan,
            open_scan(tmp_path / "eye.npy", axes="Depth, A-scan, slices") as named,
        ):
            assert_array_equal([scan, named], [eye[:1]] * 2)
            assert scan.cautions == []


def test_two_names_are_obeyed_and_doubted_aloud(tmp_path, eye):
    np.save(tmp_path / "eye.npy", eye.transpose(1, 2, 0))
    with open_scan(tmp_path / "eye.npy", axes="depth,ascan") as scan:
        assert scan.shape == (160, 96, 20) and "give --axes depth,ascan,slice" in scan.cautions[0]


def test_python_takes_three_names_too(eye):
    turned = octstream.enhance(eye[:2].transpose(1, 2, 0), axes="depth,ascan,slice")
    assert_array_equal(turned.enhanced, octstream.enhance(eye[:2]).enhanced)
    with pytest.raises(octstream.InputError, match="slice, depth and ascan in any order"):
        octstream.enhance(eye, axes="depth,depth,slice")
