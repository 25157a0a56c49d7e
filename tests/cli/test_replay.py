import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import octstream
from octstream.files.header import VolumeHeader
from octstream.files.writing import write_volume
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume as write_store
from tests.rig import Daemon, free_address


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), scanner=False) as daemon:
        yield daemon


def folder(eye):
    Path("slices").mkdir()
    for index, frame in enumerate(eye):
        Image.fromarray(frame).save(f"slices/{index + 7}.png")
    return ["slices"]


def dicom_of_repeats(eye):
    deep = eye.astype(np.uint16) * 16
    write_volume(Path("eye.dcm"), deep, VolumeHeader(eye.shape, deep.dtype, (50, 8, 47), {"PatientID": "P7"}))
    return ["eye.dcm", "--repeats", 2, "--upsample", 2, "--scale", "log", "--range", "0,4095"]


def store_with_gaps(eye):
    class Ragged(Stack):
        def held(self):
            return [0, 2]

        def read(self, index):
            return {repeat + 1: frame for repeat, frame in super().read(index).items() if index or repeat}

    write_store("gaps.ome.zarr", "gaps", Ragged(eye, 2), Acquisition(), ({}, {}), [], count=4)
    return ["gaps.ome.zarr"]


@pytest.mark.parametrize("save", [folder, dicom_of_repeats, store_with_gaps])
def test_the_daemon_stores_what_enhance_does_bit_for_bit(run, daemon, eye, save):
    source, *options = save(eye)
    run("replay", source, "--bind", daemon.source, *options)
    run("enhance", source, "offline.ome.zarr", *options)
    offline = octstream.open("offline.ome.zarr")
    live = octstream.open(daemon.store / daemon.until("volume", volume=offline.volume)["path"])

    for name in ("enhanced", "raw", "boundaries", "labels", "state"):
        assert_array_equal(getattr(live, name)[:], getattr(offline, name)[:], strict=True)
    for index in offline.held():
        np.testing.assert_equal(live.read(index), offline.read(index))
        assert live.notes(index) == offline.notes(index)
    own = dict.fromkeys(("created", "uid", "scan_id"))
    assert live.attributes["scan_id"] and live.attributes | own == offline.attributes | own


def test_the_rate_is_not_exceeded(run, daemon, eye):
    np.save("eye.npy", eye)
    start = time.monotonic()
    assert "Sent 6 B-scans as paced" in run(
        "replay", "eye.npy", "--bind", daemon.source, "--rate", 10, "--volume", "paced"
    )
    assert time.monotonic() - start > 0.48


def test_it_gives_up_without_a_daemon(run, eye):
    np.save("eye.npy", eye)
    assert "no daemon connected" in run(
        "replay", "eye.npy", "--bind", f"tcp://{free_address()}", "--timeout", 0.1, code=2
    )
