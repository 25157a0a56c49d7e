"""Two scans never share a store, and nothing that was lost passes for whole. One daemon serves most of these tests."""

import os
import random
import shutil
from functools import partial

import msgpack
import numpy as np
import pytest

import octstream
from octstream import DeliveryError, Sender, SliceMessage, Subscriber
from octstream.daemon import evidence
from octstream.store.folder import read_journal
from tests import patches
from tests.rig import Daemon, wait_for

BLANK = np.zeros((16, 16), np.uint8)
SECOND = 10**9


def frame(patient, index):
    pixels = BLANK.copy()
    pixels[1, :2] = patient, index
    return pixels


def patients(path):
    """For each slice: the number in its frame, or None."""
    stored = octstream.open(path)
    return [int(pixels[1, 0]) if state else None for state, pixels in zip(stored.state, stored.raw[:], strict=True)]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), patches=[patches.copy_frames]) as daemon:
        yield daemon


def finished(daemon, name, number):
    """The `volume` messages of a name, in the order of their stores' making."""
    return sorted((daemon.until("volume", volume=name) for _ in range(number)), key=lambda done: done["created"])


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("id", {"scan_id": "a"}, {"scan_id": "b"}),
        ("count", {"count": 4}, {"count": 5}),
        ("dicom", {"meta": {"source": {"PatientID": "A"}}}, {"meta": {"source": {"PatientID": "B"}}}),
        ("typed", {"meta": {"Subject": {"no.": 7}, "x": 0.1}}, {"meta": {"Subject": {"no.": 8}, "x": 0.2}}),
        ("eye", {"eye": "OD"}, {"eye": "OS"}),
        ("clock", {"time_ns": 100 * SECOND}, {"time_ns": 200 * SECOND}),
    ],
)
def test_any_evidence_parts_the_halves_of_two_scans(daemon, name, first, second):
    for index in range(4):
        daemon.send(name, index, frame(1 + index // 2, index), **(first if index < 2 else second))
    daemon.end(name, 4, scan_id=second.get("scan_id"))
    one, two = (patients(daemon.store / done["path"]) for done in finished(daemon, name, 2))
    assert one[:2] == [1, 1] and not any(one[2:]) and two == [None, None, 2, 2]


@pytest.mark.parametrize(
    ("name", "fields", "doubted"),
    [
        ("unknown key", lambda index: {"meta": {"who": "AB"[index > 3]}}, True),
        ("pause", lambda index: {"time_ns": 10 * SECOND * (index > 3)}, True),
        ("with an id", lambda index: {"time_ns": 10 * SECOND * (index > 3), "scan_id": "a"}, False),
        ("galvo", lambda index: {"meta": {"eye": [index, 0], "frame_id": index, "at": f"9:00:0{index // 4}"}}, False),
    ],
)
def test_where_doubt_remains_the_store_is_marked(daemon, name, fields, doubted):
    for index in (0, 1, 2, 5, 6):
        daemon.send(name, index, frame(1, index), **{"time_ns": 0} | fields(index))
    daemon.end(name, 7)
    (done,) = finished(daemon, name, 1)
    stored = octstream.open(daemon.store / done["path"])
    assert bool(done["doubts"]) == doubted and stored.attributes["doubts"] == done["doubts"]
    assert [stored.frame_meta(index) for index in (0, 5)] == [fields(index).get("meta", {}) for index in (0, 5)]


def test_a_second_scan_keeps_first_frames_that_equal_the_first_scans(daemon):
    for patient in (1, 2):
        for index in range(4):
            daemon.send("blank", index, BLANK if index < 2 else frame(patient, index), count=4)
    daemon.end("blank", 4)
    both = finished(daemon, "blank", 2)
    assert [patients(daemon.store / done["path"]) for done in both] == [[0, 0, 1, 1], [0, 0, 2, 2]]
    assert [(done["state"], done["doubts"]) for done in both] == [("complete", [])] * 2


def test_frames_that_fell_into_the_gaps_of_the_scan_before_are_in_their_own_too(daemon):
    for patient, index in [(1, 2), (1, 3), (2, 0), (2, 1), (2, 2), (2, 3)]:
        daemon.send("gaps", index, frame(patient, index), count=4)
    daemon.end("gaps", 4)
    first, second = finished(daemon, "gaps", 2)
    assert "slices 0-1" in first["doubts"][0] and patients(daemon.store / second["path"]) == [2] * 4


def test_lost_repeats_make_a_volume_incomplete(daemon):
    before = daemon.metric("repeats_missing_total")
    done = daemon.scan("passes", [frame(1, index) for index in range(5)], repeat=0, repeats=8)
    assert done.items() >= {"state": "incomplete", "missing": 0, "missing_repeats": 35}.items()
    assert done["verdict"] != "good" and "missing" in done["reasons"]
    assert daemon.metric("repeats_missing_total") == before + 35


def test_an_end_without_a_count_of_frames_is_refused_too_if_its_store_has_gone(daemon, tmp_path):
    daemon.send("moved", 0, frame(1, 0))
    daemon.until("slice", volume="moved")
    (daemon.store / "moved.ome.zarr").rename(tmp_path / "away")
    daemon.send("moved", 1, frame(1, 1))
    daemon.end("moved", 2, receipt=7)
    assert daemon.scanner.poll(60_000) and "moved" in msgpack.unpackb(daemon.scanner.recv()[1:])[1]


@pytest.mark.parametrize(
    ("meta", "known"),
    [
        ({"patient_name": "A", "MRN": 5, "study": {"uid": "1.2"}, "Image Laterality": "L"}, 4),
        ({"eye_x": 3, "patient_motion": 2, "frame": {"id": 1}, "name": "3.png", "exam_time": "x", "eye": 0.5}, 0),
    ],
)
def test_which_keys_of_meta_name_a_patient(meta, known):
    assert len(evidence._identity(meta)) == known


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_a_frozen_daemon_does_not_cut_a_scan_whose_frames_were_waiting(tmp_path):
    skew = tmp_path / "skew"
    with Daemon(tmp_path, patches=[patches.copy_frames, partial(patches.clock_jumps, skew)]) as daemon:
        daemon.send("eye", 0, frame(1, 0))
        daemon.until("slice")
        daemon.process.suspend()
        skew.touch()
        daemon.send("eye", 1, frame(1, 1))
        daemon.process.resume()
        assert daemon.scan("eye", [frame(1, index) for index in range(3)], [2])["state"] == "complete"

        daemon.send("restart", 0, frame(1, 0))
        daemon.until("slice", volume="restart")
        daemon.kill()
        daemon.start()
        assert "after a break" in daemon.scan("restart", [frame(2, index) for index in range(6)], [4, 5])["doubts"][0]


@pytest.mark.filterwarnings("ignore:missed slices")
@pytest.mark.parametrize("seed", [0])
def test_patients_of_one_name_through_stalls_restarts_losses_and_moves(tmp_path, seed):
    chance, away, confirmed, heard = random.Random(seed), tmp_path / "away", set(), []
    away.mkdir()
    mishaps = ["stall", "move open", "move finished"] * 6 + ["restart"] * 3
    mishaps += [None] * (24 * 6 - len(mishaps))
    chance.shuffle(mishaps)

    def move(is_open):
        for path in daemon.store.glob("*.zarr"):
            if (octstream.open(path).attributes["state"] == "open") == is_open:
                shutil.move(path, away / path.name)  # a path is never given twice

    with (
        Daemon(tmp_path, "--idle", 600, scanner=False, topics=None, patches=[patches.copy_frames]) as daemon,
        Sender(daemon.source) as sender,
        Subscriber(daemon.publish, store=daemon.store) as subscriber,
    ):
        for patient in range(1, 25):
            sent, is_moved = [], False
            fields = chance.choice([{}, {"scan_id": f"scan {patient}"}]) | {"count": 6, "meta": {"number": patient}}
            for index in range(6):
                mishap = mishaps.pop()
                if mishap == "stall":
                    daemon.process.suspend()
                elif mishap == "restart":
                    daemon.kill()
                    daemon.launch()
                elif mishap:
                    sender.flush()
                    move(mishap == "move open")
                    is_moved |= mishap == "move open" and bool(sent)
                if index == 0 or chance.random() > 0.2:
                    sender.send("OD", index, frame(patient, index), **fields)
                    sent.append(index)
                daemon.process.resume()
            sender.flush()
            confirmed |= {(patient, index) for index in sent}
            if is_moved:
                with pytest.raises(DeliveryError, match="moved"):
                    sender.end("OD")
            elif chance.random() > 0.3:  # or the operator stops the scan and calls the next patient
                sender.end("OD")
            while message := subscriber.receive(0):
                heard.append(message)
        sender.play("last", [frame(99, 0)])
        heard.extend(iter(lambda: each if (each := subscriber.receive(60)).volume != "last" else None, None))
        left = {path.name for path in daemon.store.glob("*.zarr")}  # how many were moved unfinished is chance
        wait_for(lambda: left <= {entry["path"] for entry, _ in read_journal(daemon.store, 0)})
        wait_for(lambda: daemon.get("/healthz")[0] == 200)
        assert daemon.stop() == 0

    stored, owners = set(), {}
    for path in (*daemon.store.glob("OD*"), *away.iterdir()):
        volume = octstream.open(path)
        owners[volume.uid] = owner = volume.meta["number"]
        found = {(int(pixels[1, 0]), int(pixels[1, 1]), at) for at, pixels in enumerate(volume.raw[:]) if pixels.any()}
        assert {(patient, index - at) for patient, index, at in found} == {(owner, 0)}
        stored |= {(patient, index) for patient, index, _ in found}
    assert stored == confirmed
    slices = [message for message in heard if isinstance(message, SliceMessage)]
    assert len(slices) > 50 and all(message.enhanced[1, 0] == owners[message.uid] for message in slices)
    entries = [entry for entry, _ in read_journal(daemon.store, 0)]
    assert len({entry["path"] for entry in entries}) == len({entry["uid"] for entry in entries}) >= len(left) > 1
