"""What store format 2 stored must open, whole, in every release. Never remake format-2.zip.

It holds a daemon's folder of phantom scans, made with the tiny profile of format-1.zip: one finished volume, and one
cut off by a kill before its last frame was synced.
"""

import hashlib
import shutil
from pathlib import Path

import pytest
import zarr

import octstream
from tests.rig import Daemon

DIGESTS = {
    "0": "0512f3c1b5223105",
    "raw/0": "88dfebe2c4e4f7cf",
    "labels/layers/0": "e0f8155c83385b42",
    "labels/fluid/0": "4c7eea521d2218c5",
    "labels/bright/0": "11895d2c619ee10f",
    "boundaries": "a28df2d2dfb5fdc0",
    "confidence": "46a0c3dd7d1cbfc4",
    "repeats/frames": "2e1b827090df4f2a",
}


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    return tmp_path


def test_the_finished_volume_opens_whole(folder):
    stored = octstream.open(folder / "scans/done.ome.zarr")
    stored.verify()
    for array in (stored.array, zarr.open_group(stored.path, mode="r").get):
        assert {node: hashlib.sha256(array(node)[:].tobytes()).hexdigest()[:16] for node in DIGESTS} == DIGESTS
    assert (stored.uid, stored.acquisition.eye, stored.label_names()) == ("b83b8c791909ed35", "OS", ["bright"])
    told = {"scan_id": "first", "state": "incomplete", "missing": 1, "missing_repeats": 1, "verdict": "repeat"}
    assert stored.attributes.items() >= told.items()
    assert stored.state.tolist() == [2, 2, 0, 2] and stored.time_ns[:].tolist() == [1000, 1010, -1, 1030]
    assert (stored.frame_meta(1, 2), stored.run_length(1)) == ({"site": "phantom", "galvo": 1.2}, 3)


def test_the_unfinished_volume_is_finished_with_the_frame_that_no_sync_saw(folder):
    assert octstream.open(folder / "scans/open.ome.zarr").state.tolist() == [2, 2, 0, 0]
    with (
        Daemon(folder, "--idle", 0.1, topics=None) as daemon,
        octstream.Subscriber(daemon.publish, history=True) as all_,
    ):
        done = next(each for each in all_ if isinstance(each, octstream.VolumeMessage) and each.volume == "open")
    stored = octstream.open(folder / "scans" / done.path)
    stored.verify()
    assert (stored.state.tolist(), stored.time_ns[:].tolist()) == ([2, 2, 2, 0], [0, 1, 2, -1])
    assert [stored.frame_meta(index) for index in range(3)] == [{"galvo": index} for index in range(3)]
