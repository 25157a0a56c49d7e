"""Profiles of format 1, as the release wrote them."""

import io
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from numpy.testing import assert_array_equal

import octstream
from octstream.pipeline.profile import Profile, Settings
from octstream.simulate.phantom import Phantom

STORED = zipfile.Path(Path(__file__).parents[1] / "formats/format-1.zip") / "profile"
FRAMES = Phantom(3, 160, 96).volume()


def saved(folder, change=lambda table: None):
    change(table := tomllib.loads((STORED / "profile.toml").read_text()))
    (folder / "profile.toml").write_text(tomli_w.dumps(table))
    (folder / "arrays.npz").write_bytes((STORED / "arrays.npz").read_bytes())
    return folder


def test_a_section_that_fused_first_runs_as_the_default_does_and_says_so(tmp_path):
    folder = saved(tmp_path)
    before, profile = {path: path.read_bytes() for path in folder.iterdir()}, Profile.load(folder)
    assert list(profile.settings.factors) == [1, 2] and Settings.read(folder) == profile.settings
    assert profile.settings.description.startswith("Four atoms") and "default" in profile.caution
    for factor in (1, 2):
        ours, default = (octstream.enhance(FRAMES, profile=each, upsample=factor) for each in (folder, "default"))
        assert_array_equal(ours.enhanced, default.enhanced)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_section_that_searched_first_keeps_its_settings_and_dictionaries(tmp_path):
    profile = Profile.load(saved(tmp_path, lambda table: table["denoise"].update(first="search")))
    settings, stored = profile.settings.denoise, np.load(io.BytesIO((STORED / "arrays.npz").read_bytes()))
    assert (settings.coder, settings.coding.patch, settings.search[0].window) == ("published", (8, 4), (1, 79))
    assert profile.settings.upsample_2.coder == "learned"
    for name in [name for name in stored if name.startswith("denoise.")]:
        assert_array_equal(profile.arrays[name], stored[name])
    result = octstream.enhance(FRAMES, profile=tmp_path).enhanced[1]
    assert (result - Phantom(3, 160, 96).clean(1)).std() < 15

    profile.save(tmp_path / "again")
    assert Profile.load(tmp_path / "again").digest == profile.digest and not Profile.load(tmp_path / "again").caution


def test_a_damaged_one_is_still_refused(tmp_path):
    with pytest.raises(octstream.InputError, match="bad settings: denoise"):
        Profile.load(saved(tmp_path, lambda table: table["denoise"].update(first="last")))
    (saved(tmp_path) / "arrays.npz").write_bytes(b"PK")
    with pytest.raises(octstream.InputError, match="damaged"):
        Profile.load(tmp_path)
