"""The main job, and what scanners do to it. One daemon serves these tests, each with names of its own."""

import dataclasses
import io
import json
import random

import msgpack
import numpy as np
import pytest
import zarr
from ome_zarr_models.v05 import Image as OmeImage
from PIL import Image

import octstream
from octstream.pipeline.report import Report
from tests.rig import Daemon, assert_equals_offline, retina, wait_for

NODES = "0", "boundaries", "labels/layers/0", "confidence", "labels/fluid/0"  # in their order on the wire


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), topics=("slice", "volume", "preview")) as daemon:
        yield daemon


@pytest.fixture
def daemon(shared):
    shared.heard.clear()
    return shared


def slices(daemon, volume):
    return [header for header in daemon.heard if header["type"] == "slice" and header["volume"] == volume]


def test_a_live_volume_equals_the_offline_one(daemon):
    fields = {"spacing_um": [50, 8, 90], "meta": {"patient": "Ada Example"}, "count": 12}
    done = daemon.scan("live", retina(), time_ns=7, **fields)
    assert done.items() >= {"v": 1, "path": "live.ome.zarr", "state": "complete", "count": 12, "missing": 0}.items()
    assert_equals_offline(daemon.store / "live.ome.zarr", retina(), spacing_um=[50, 8, 90])

    root = zarr.open_group(daemon.store / "live.ome.zarr", mode="r")
    assert OmeImage.from_zarr(root).labels is not None
    assert (root["state"][:].tolist(), root["time_ns"][:].tolist()) == ([2] * 12, [7] * 12)
    assert root.attrs["octstream"]["meta"] == fields["meta"]
    assert {header["index"] for header in slices(daemon, "live")} == set(range(12))
    for index, header in {header["index"]: header for header in slices(daemon, "live")}.items():
        assert (header["shape"], header["dtype"]) == ([96, 64], "uint8")
        *others, fluid = (root[node][index] for node in NODES)
        assert header["parts"] == [*(each.tobytes() for each in others), fluid.tobytes() if fluid.any() else b""]

    listed = daemon.get("/api/volumes")[1]
    assert json.loads(listed)[0].items() >= {"volume": "live", "state": "complete", "count": 12, "missing": 0}.items()
    assert json.loads(listed)[0].items() <= done.items() and done["verdict"] == root.attrs["octstream"]["verdict"]
    assert {each.name for each in dataclasses.fields(Report)} <= done.keys() and daemon.metric(
        f"volumes_{done['verdict']}_total"
    )
    assert b"Ada" not in listed + daemon.get("/metrics")[1] + daemon.log.read_bytes()
    for stage in ("store_raw", "enhance", "store_slice", "publish", "sync"):
        assert daemon.metric(f'stage_seconds_sum{{stage="{stage}"}}') > 0


def test_other_programs_read_and_watch_a_scan_in_progress(daemon):
    for index in range(6):
        daemon.send("watched", index, retina()[index])
    header = daemon.until("slice", volume="watched", index=1)
    root = zarr.open_group(daemon.store / header["path"], mode="r")
    assert (root["0"][1].tobytes(), root.attrs["octstream"]["state"]) == (header["parts"][0], "open")
    preview = daemon.until("preview", volume="watched", index=5, enhanced=True)
    assert Image.open(io.BytesIO(preview["parts"][0])).size == (64, 96)
    wait_for(lambda: root["state"][:7].tolist() == [2, 2, 2, 2, 2, 2, 0])
    daemon.end("watched", 6)
    assert daemon.until("volume", volume="watched")["state"] == "complete"
    assert_equals_offline(daemon.store / header["path"], retina()[:6])


def test_frames_out_of_order_and_twice(daemon):
    order, before = [*range(12), 3, 3, 11], daemon.metric("frames_repeated_total")
    random.Random(0).shuffle(order)
    assert daemon.scan("shuffled", retina(), order)["state"] == "complete"
    assert_equals_offline(daemon.store / "shuffled.ome.zarr", retina())
    assert daemon.metric("frames_repeated_total") == before + 3


def test_a_late_frame_changes_its_neighbours_again(daemon):
    for index in (0, 1, 2, 4, 5, 6, 7):
        daemon.send("late", index, retina()[index], count=8)
    first = daemon.until("slice", volume="late", index=4)
    wait_for(lambda: octstream.open(daemon.store / "late.ome.zarr").state[4] == 2)
    daemon.scan("late", retina()[:8], [3], count=8)
    assert [header for header in slices(daemon, "late") if header["index"] == 4][-1]["parts"][0] != first["parts"][0]
    assert_equals_offline(daemon.store / "late.ome.zarr", retina()[:8])


def test_a_missing_frame_is_reported_and_not_invented(daemon):
    done = daemon.scan("gappy", retina(), [0, 1, 2, 4, 5, 6, 7, 8, 9])
    assert (done["state"], done["count"], done["missing"]) == ("incomplete", 12, 3)
    stored = octstream.open(daemon.store / done["path"])
    assert stored.state.tolist() == [2, 2, 2, 0, 2, 2, 2, 2, 2, 2, 0, 0]
    assert not stored.enhanced[3].any() and np.isnan(stored.boundaries[3]).all()
    assert 3 not in {header["index"] for header in slices(daemon, "gappy")}


@pytest.mark.parametrize("dtype", ["int8", ">u2", "float32"])
def test_other_pixel_types_and_axes(daemon, dtype):
    volume = (retina(4) // 2).astype(dtype)
    done = daemon.scan(f"as {dtype}", volume.swapaxes(1, 2), axes="ascan,depth", upsample=2)
    assert_equals_offline(daemon.store / done["path"], volume, upsample=2)
    header = slices(daemon, f"as {dtype}")[-1]
    sent = np.frombuffer(header["parts"][0], header["dtype"]).reshape(header["shape"])
    np.testing.assert_array_equal(sent, octstream.open(daemon.store / done["path"]).enhanced[header["index"]])


def test_a_short_or_stray_end_loses_nothing(daemon):
    daemon.end("never seen", 5)
    for index in (0, 1, 300):
        daemon.send("short", index, retina()[index % 7], count=2)
    daemon.end("short", 1)
    daemon.end("short", 1)
    assert daemon.until("volume").items() >= {"volume": "short", "count": 301, "missing": 298}.items()
    np.testing.assert_array_equal(octstream.open(daemon.store / "short.ome.zarr").raw[300], retina()[6])
    assert not list(daemon.store.glob("never*"))


@pytest.mark.parametrize(
    ("name", "frame", "fields"),
    [
        ("pixels", retina(seed=1)[0], {"index": 0}),
        ("shape", retina()[0, :80], {"index": 2}),
        ("dtype", retina()[0].view("int8"), {"index": 2}),
        ("spacing", retina()[2], {"index": 2, "spacing_um": [1, 2, 3]}),
    ],
)
def test_a_conflict_starts_a_new_store(daemon, name, frame, fields):
    for index in range(2):
        daemon.send(name, index, retina()[index])
    daemon.send(name, frame=frame, **fields)
    daemon.end(name, 3)
    daemon.until("volume", volume=name), daemon.until("volume", volume=name)
    assert_equals_offline(daemon.store / f"{name}.ome.zarr", retina()[:2])
    second = octstream.open(daemon.store / f"{name}~2.ome.zarr")
    assert (second.volume, list(second.held())) == (name, [fields["index"]])
    np.testing.assert_array_equal(second.raw[fields["index"]], frame)


def test_each_name_gets_a_store_of_its_own_inside_the_folder(daemon):
    names = ["../../x", "a/b", "a_b", "a\\b", "CON", "œil droit 12:30", "n" * 400, "n" * 401, "", "eye", "EYE", "eye"]
    paths = [daemon.scan(name, retina()[n : n + 1])["path"] for n, name in enumerate(names)]
    assert len({path.lower() for path in paths}) == len(names) and {"a_b.ome.zarr", "eye.ome.zarr"} <= set(paths)
    for n, (name, path) in enumerate(zip(names, paths, strict=True)):
        assert (daemon.store / path).resolve().parent == daemon.store.resolve()
        stored = octstream.open(daemon.store / path)
        assert stored.volume == name
        np.testing.assert_array_equal(stored.raw[0], retina()[n])


def test_the_oldest_of_too_many_open_volumes_is_sealed(daemon):
    for n in range(17):
        daemon.send(f"many{n}", 0, retina()[0])
    assert daemon.until("volume")["volume"] == "many0"
    for n in range(1, 17):
        assert daemon.scan(f"many{n}", retina()[:2], [1])["state"] == "complete"


def test_interleaved_repeats_equal_the_offline_result(daemon):
    frames, before = retina(12).reshape(4, 3, 96, 64), daemon.metric("frames_repeated_total")
    for repeat in (2, 0, 0, 1):
        for index in range(4):
            daemon.send("repeats", index, frames[index, repeat], repeat=repeat, repeats=3, count=4, time_ns=repeat)
    daemon.end("repeats", 4)
    assert daemon.until("volume", volume="repeats")["state"] == "complete"
    assert_equals_offline(daemon.store / "repeats.ome.zarr", retina(12), repeats=3)
    stored = octstream.open(daemon.store / "repeats.ome.zarr")
    np.testing.assert_array_equal(stored.array("repeats/frames"), frames)
    np.testing.assert_array_equal(stored.array("repeats/time_ns"), [[0, 1, 2]] * 4)
    assert [stored.notes(index) for index in range(4)] == octstream.enhance(retina(12), repeats=3).notes
    assert daemon.metric("frames_repeated_total") == before + 4


def test_repeats_that_never_come_or_conflict(daemon):
    daemon.send("few", 0, retina()[0], repeat=1, repeats=4)
    daemon.send("few", 0, retina()[1], repeat=3, repeats=4)
    daemon.send("few", 0, retina()[2], repeat=3, repeats=4)
    daemon.end("few", 1)
    assert [daemon.until("volume", volume="few")["state"] for _ in range(2)] == ["incomplete"] * 2
    assert_equals_offline(daemon.store / "few.ome.zarr", retina()[:2], repeats=2)
    assert octstream.open(daemon.store / "few.ome.zarr").array("repeats/received")[0].tolist() == [0, 1, 0, 1]
    np.testing.assert_array_equal(octstream.open(daemon.store / "few~2.ome.zarr").raw[0], retina()[2])


def test_bad_messages_are_counted_and_the_next_frame_is_served(daemon):
    before = daemon.metric("frames_refused_total")
    daemon.send("bad", -5, retina()[0], meta={"patient": "Ada Example"})
    daemon.scanner.send(b"alone")
    daemon.scanner.send_multipart([b"bscan", msgpack.packb({"meta": {"patient": "Ada Example"}}) + b"extra", b""])
    daemon.send("bad", 0, np.zeros((18_000, 17_000), np.uint8))  # 306 MB
    for _ in range(500):
        daemon.scanner.send_multipart([b"bscan", b"\xc1", b""])
    assert daemon.scan("after bad", retina()[:3])["state"] == "complete"
    assert daemon.metric("frames_refused_total") == before + 504
    causes = [entry["cause"] for entry in daemon.logged("message refused")]
    assert "index must be" in causes[0] and "18000×17000" in causes[3] and len(causes) < 100
    assert "Ada" not in daemon.log.read_text() and not list(daemon.store.glob("bad*"))


def test_the_daemon_reconnects_after_a_message_too_large_to_read(daemon):
    before = daemon.metric("frames_refused_total")
    daemon.scanner.send_multipart([b"bscan", b"", np.zeros(513 * 2**20, np.uint8)], copy=False)
    wait_for(lambda: daemon.scanner.poll(20) and daemon.scanner.recv() == b"\x01")
    assert daemon.scan("after huge", retina()[:3])["state"] == "complete"
    assert daemon.metric("frames_refused_total") == before + 1


def test_http_checks_the_host(daemon):
    assert daemon.get("/api/volumes", Host="rebound.example:8750")[0] == 403
    assert daemon.get("/api/volumes", Host="localhost:8750")[0] == 200
    assert daemon.get("/nowhere")[0] == 404
