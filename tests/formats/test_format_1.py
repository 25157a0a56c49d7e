"""What format 1 stored must open, whole, in every release. Never remake format-1.zip: add a file for each new format.

It holds a tiny profile trained on the phantom, and a daemon's folder: one finished volume, one cut off by a kill.
"""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import octstream
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.store.folder import read_journal
from tests.rig import Daemon

DIGESTS = {
    "0": "8e1b3667c01e9ea1",
    "raw/0": "b79d4a92ca43feda",
    "labels/layers/0": "34ed7cfcb048f15e",
    "boundaries": "7bca195693288ea3",
    "repeats/frames": "655c64f287405147",
}


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_the_finished_volume_opens_whole(folder):
    stored = octstream.open(folder / "scans/done.ome.zarr")
    assert {node: hashlib.sha256(stored.array(node)[:].tobytes()).hexdigest()[:16] for node in DIGESTS} == DIGESTS
    assert (stored.volume, stored.meta, stored.spacing_um) == ("done", {"eye": "left"}, (50, 8, 95))
    assert (stored.attributes["state"], stored.attributes["missing"]) == ("incomplete", 1)
    assert stored.state.tolist() == [2, 2, 0, 2] and stored.time_ns[:].tolist() == [1000, -1, -1, 1003]
    assert sorted(stored.read(1)) == [0, 1] and stored.notes(1) == {"left_out": []}
    assert stored.lacks == ["confidence", "fluid"] and "without confidence and fluid" in repr(stored)
    assert stored.confidence is stored.fluid is stored.slice(1).fluid is stored.attributes["verdict"] is None
    stored.verify()


def test_it_has_an_identity_takes_labels_and_notices_a_lost_chunk(folder):
    stored = octstream.open(folder / "scans/done.ome.zarr")
    assert stored.uid == next(read_journal(folder / "scans", 0))[0]["uid"]
    stored.write_labels("mine", 1, stored.labels[1] > 3)
    assert_array_equal(stored.read_labels("mine", 1), stored.labels[1] > 3)
    with octstream.Subscriber(None, store=folder / "scans") as replay:
        assert [getattr(message, "index", None) for message in replay] == [0, 1, 3, None]
    (stored.path / "0/c.1.0.0").unlink()
    with pytest.raises(octstream.InputError, match="damaged"):
        stored.enhanced[:]


def test_its_slices_can_be_computed_again_from_the_store_alone(folder):
    stored = octstream.open(folder / "scans/done.ome.zarr")
    again = Job(Recipe.restore(*stored.record()), stored.acquisition, stored).compute(1)
    assert abs(again.enhanced - stored.enhanced[1].astype(float)).mean() < 3 * 16  # releases may differ a little


def test_the_profile_opens_and_the_unfinished_volume_is_finished_with_it(folder):
    raw = octstream.open(folder / "scans/open.ome.zarr").raw[:3]
    with Daemon(folder, "--idle", 0.1) as daemon:
        assert daemon.until("volume", volume="open")["missing"] == 1
        assert daemon.scan("DONE", raw)["path"] == "DONE~2.ome.zarr"
    stored, expected = (
        octstream.open(folder / "scans/open.ome.zarr"),
        octstream.enhance(raw, profile=folder / "profile"),
    )
    assert stored.state.tolist() == [2, 2, 2, 0] and stored.lacks and stored.attributes["format"] == 1
    stored.verify()
    assert_array_equal(stored.raw[:3], raw)
    assert_array_equal(stored.enhanced[1:3], expected.enhanced[1:])
    assert np.diff(expected.enhanced.astype(float)).std() < 0.3 * np.diff(raw.astype(float)).std()
