"""A profile of format 2 must give its images in every release. Never remake profile-format-2.zip.

It holds a small profile with a coder of each kind, three frames of the phantom, and what it made of the middle one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import octstream


@pytest.mark.parametrize("factor", [1, 2])
def test_it_gives_the_stored_image(tmp_path, factor):
    shutil.unpack_archive(Path(__file__).with_name("profile-format-2.zip"), tmp_path)
    images = np.load(tmp_path / "images.npz")
    ours, default = (
        abs(
            octstream.enhance(images["raw"], profile=each, upsample=factor).enhanced[1]
            - 1.0 * images[f"enhanced_{factor}"]
        )
        for each in (tmp_path / "profile", "default")
    )
    assert ours.mean() < min(1.5, default.mean() / 1.5)  # a twentieth of the noise: the stages before the coder improve
