"""No file of a store can be damaged or lost, and then be read as data."""

import json
import pickle
import shutil

import dask.array
import numpy as np
import pytest

import octstream
from octstream.store.chunks import DamagedError
from tests.store.test_whole import write


@pytest.fixture
def path(tmp_path):
    write(path := tmp_path / "a.ome.zarr", repeats=2, meta={"patient": "A"})
    octstream.open(path).write_labels("mine", 1, np.ones((16, 20), bool))
    return path


def flip_last(file):
    content = file.read_bytes()
    file.write_bytes(content[:-5] + bytes([content[-5] ^ 1]) + content[-4:])


HARMS = {
    "flipped": flip_last,
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_to_any_chunk_is_noticed_by_every_reader(path, harm):
    chunks = [file for file in path.rglob("c*") if file.is_file()]
    assert len(chunks) > 25
    octstream.open(path).verify()
    for file in chunks:
        good = file.read_bytes()
        HARMS[harm](file)
        with pytest.raises(DamagedError, match="damaged"):
            octstream.open(path).verify()
        with pytest.raises(DamagedError, match="damaged"):
            octstream.open(path).array(file.parent.relative_to(path).as_posix())[...]
        file.write_bytes(good)


@pytest.mark.parametrize("node", ["confidence", "labels/fluid", "repeats", "frame_meta", "state"])
def test_a_lost_node_is_not_taken_for_one_that_the_store_never_had(path, node):
    shutil.rmtree(path / node)
    with pytest.raises(DamagedError):
        octstream.open(path)


def test_the_attributes_are_checked_but_a_patients_details_may_be_taken_out(path):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["octstream"] |= {"volume": "anonymous", "meta": {}}
    (path / "zarr.json").write_text(json.dumps(root))
    shutil.rmtree(path / "frame_meta")
    octstream.open(path).verify()
    root["attributes"]["octstream"]["acquisition"]["spacing_um"] = [1, 2, 3]
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(DamagedError, match="checksum"):
        octstream.open(path)


def test_an_open_volume_does_not_read_the_store_that_took_its_place(path, tmp_path):
    stored = octstream.open(path)
    enhanced = stored.enhanced
    path.rename(tmp_path / "moved")
    write(path)
    for read in (
        lambda: enhanced[0],
        lambda: stored.slice(0),
        lambda: stored.write_labels("late", 0, np.ones((16, 20), int)),
    ):
        with pytest.raises(DamagedError, match="replaced"):
            read()
    assert octstream.open(tmp_path / "moved").uid == stored.uid != octstream.open(path).uid


def test_the_checked_arrays_still_travel_to_dask(path):
    stored = octstream.open(path)
    sent = pickle.loads(pickle.dumps(stored.labels))
    np.testing.assert_array_equal(dask.array.from_zarr(sent)[2].compute(), stored.slice(2).labels)
