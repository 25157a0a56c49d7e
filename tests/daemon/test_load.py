"""Overload, long runs, slow subscribers and a failing kernel."""

import sys
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

import octstream
from tests.patches import copy_frames, no_flush
from tests.rig import Daemon, retina, wait_for

TINY = np.zeros((16, 16), np.uint8)


def footprint(daemon):
    daemon.status(backlog=0, open=0)
    handles = daemon.process.num_handles() if sys.platform == "win32" else daemon.process.num_fds()
    return np.array([daemon.process.memory_info().rss / 1e6, daemon.process.num_threads(), handles])


def peak_memory(daemon):
    if sys.platform == "win32":
        return daemon.process.memory_info().peak_wset
    return 1024 * int(Path(f"/proc/{daemon.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def test_frames_faster_than_they_are_enhanced(tmp_path):
    (slow := tmp_path / "slow").touch()
    frames = np.random.default_rng(0).integers(0, 255, (1000, 32, 32), np.uint8)
    with Daemon(tmp_path, "--threads", 2, patches=[partial(copy_frames, slow)], topics=("volume", "preview")) as daemon:
        for index in range(1000):
            daemon.send("rush", index, frames[index], count=1000)
            if index % 250 == 249:  # the picture follows the scanner, though no slice is being finished
                daemon.until("preview", index=index)
        assert daemon.status(received=1000)["backlog"] == daemon.metric("backlog_slices") == 1000
        slow.unlink()
        daemon.end("rush", 1000)
        assert daemon.until("volume")["state"] == "complete"
        assert daemon.status(backlog=0)["received"] == 1000
    stored = octstream.open(daemon.store / "rush.ome.zarr")
    np.testing.assert_array_equal([stored.plane("0", index) for index in range(1000)], frames)


def test_a_long_volume_and_many_volumes_leave_no_trace(tmp_path):
    with Daemon(tmp_path, patches=[copy_frames, no_flush], topics=("volume",)) as daemon:
        daemon.scan("warm", [TINY] * 1000)
        before = footprint(daemon)
        for index in range(5000):
            daemon.send("long", index, TINY, time_ns=index)
        daemon.end("long", 5000)
        assert daemon.until("volume").items() >= {"state": "complete", "count": 5000}.items()
        assert (footprint(daemon) - before < [100, 1, 3]).all()  # the inbox may have filled once
        before = footprint(daemon)
        for _ in range(300):
            done = daemon.scan("again", [TINY])
        assert done["path"] == "again~300.ome.zarr"
        assert (footprint(daemon) - before < [10, 1, 3]).all()


def test_a_burst_from_a_plain_pub_socket_is_not_lost(tmp_path):
    with Daemon(tmp_path, scanner=False, patches=[copy_frames], topics=("volume",)) as daemon:
        daemon.scanner = daemon.context.socket(zmq.PUB)
        daemon.scanner.bind(daemon.source)
        wait_for(lambda: daemon.send("hello", 0, TINY) or daemon.metric("frames_received_total"))
        assert daemon.scan("burst", np.zeros((480, 256, 256), np.uint8))["missing"] == 0


@pytest.mark.skipif(sys.platform == "darwin", reason="it keeps no peak of memory")
def test_large_frames_and_a_stalled_subscriber_keep_memory_flat(tmp_path):
    frame = np.zeros((1024, 2048), np.uint8)
    with Daemon(tmp_path, "--threads", 2, patches=[copy_frames], topics=("volume",)) as daemon:
        stalled = daemon.context.socket(zmq.SUB)
        stalled.rcvhwm, stalled.rcvtimeo = 1, 60_000
        stalled.subscribe("")
        stalled.connect(daemon.publish)
        assert stalled.poll(60_000)
        before = peak_memory(daemon)
        for index in range(150):  # 315 MB of frames, and twice that of slices
            daemon.send("large", index, frame, count=150)
        daemon.end("large", 150)
        assert daemon.until("volume")["state"] == "complete"
        assert peak_memory(daemon) - before < 300e6
        while msgpack.unpackb(stalled.recv_multipart()[1]).get("complete") != 1:  # it is served again once it reads
            pass


def test_a_kernel_that_raises_leaves_one_slice_raw(tmp_path):
    frames = np.minimum(retina(), 254)
    frames[4, 0, 0] = 255
    with Daemon(tmp_path, patches=[copy_frames]) as daemon:
        done = daemon.scan("eye", frames)
        assert done.items() >= {"state": "incomplete", "missing": 0, "failed": 1}.items()
        stored = octstream.open(daemon.store / done["path"])
        assert stored.state.tolist() == [2] * 4 + [1] + [2] * 7
        np.testing.assert_array_equal(stored.raw[4], frames[4])
        assert daemon.logged("stays raw")[0].items() >= {"index": 4, "cause": "the kernel failed"}.items()
        assert daemon.metric("slices_failed_total") == 1 and daemon.get("/healthz")[0] == 200
