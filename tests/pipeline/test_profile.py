import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import octstream
from octstream.pipeline.profile import Profile, locate
from octstream.pipeline.recipe import Recipe
from octstream.simulate.phantom import Phantom

FRAME = Phantom(1, 96, 64).frame(0)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(locate("default"), tmp_path / "mine")


def edit(folder, pattern, replacement):
    path = folder / "profile.toml"
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1, flags=re.S))


def rewrite(folder, change):
    arrays = dict(np.load(folder / "arrays.npz"))
    np.savez(folder / "arrays.npz", **(arrays | {"denoise.atoms": change(arrays["denoise.atoms"])}))


def flip_a_bit(folder):
    content = bytearray((folder / "arrays.npz").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "arrays.npz").write_bytes(content)


def test_a_profile_survives_saving_a_store_and_notepad(tmp_path):
    default = Profile.load("default")
    default.save(tmp_path / "copy")
    settings = tmp_path / "copy" / "profile.toml"
    settings.write_bytes(settings.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    restored = Recipe.restore(*Recipe.load(settings).record()).profile
    assert restored.digest == default.digest != Profile.load("Paper").digest
    assert_array_equal(octstream.enhance(FRAME, profile=tmp_path / "copy").enhanced, octstream.enhance(FRAME).enhanced)


def test_an_edited_setting_takes_effect(folder):
    before = octstream.enhance(FRAME, profile=folder).enhanced
    edit(folder, "sparsity = 20", "sparsity = 2")
    assert (octstream.enhance(FRAME, profile=folder).enhanced != before).any()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: edit(folder, "format = 2", "format = 3\nnovelty = 1"), "has format 3.*Upgrade"),
        (lambda folder: edit(folder, "format = 2", "format = 0"), "bad settings: format"),
        (lambda folder: edit(folder, "format = 2", "format ="), "damaged.*profile.toml"),
        (lambda folder: edit(folder, "sparsity", "sparcity"), "denoise.*sparcity"),
        (lambda folder: edit(folder, r"patch = \[8,", "patch = [900,"), "denoise.*patch"),
        (lambda folder: edit(folder, r"patch = \[8,", "patch = [7,"), "must be even"),
        (lambda folder: edit(folder, "atoms = 48", "atoms = 32"), "train it again"),
        (lambda folder: edit(folder, r"\[upsample_4\].*", ""), "no dictionaries for upsample 4, only for 1, 2"),
        (lambda folder: (folder / "arrays.npz").unlink(), "damaged.*arrays.npz"),
        (lambda folder: (folder / "arrays.npz").write_bytes(b"PK"), "damaged.*arrays.npz"),
        (flip_a_bit, "damaged.*arrays.npz"),
        (lambda folder: rewrite(folder, lambda atoms: atoms * np.nan), "denoise.atoms"),
        (lambda folder: rewrite(folder, lambda atoms: atoms * 2), "unit length"),
        (lambda folder: rewrite(folder, lambda atoms: atoms.astype(object)), "damaged.*arrays.npz"),  # a pickle
    ],
)
def test_a_profile_that_cannot_be_used_says_why(folder, damage, cause):
    damage(folder)
    with pytest.raises(octstream.InputError, match=cause):
        octstream.enhance(FRAME, profile=folder, upsample=4)


def test_the_paper_profile_has_the_published_parameters():
    for factor, each in Profile.load("paper").settings.factors.items():
        (search,), coding = each.search, each.coding
        assert (search.window, search.keep, search.other_layer) == ((6, 40), 60, 0)
        assert (coding.atoms, coding.sparsity, coding.dark_atoms) == (80, 3, 30 if factor == 1 else 80)
        assert search.patch == coding.patch == ((5, 10) if factor == 1 else (4, 4))
