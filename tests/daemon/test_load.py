"""Overload, long runs, slow subscribers and a failing kernel."""

import sys
import time

import msgpack
import numpy as np
import zmq

import octstream
from octstream.wire.sender import paced
from tests.rig import Daemon, retina, wait_for

# Where only the daemon's own part matters, a slice is a copy of its frame.
COPY = """
import os, time
import numpy as np
from octstream.pipeline.job import Job
from octstream.pipeline import warm_up
from octstream.model.outputs import Slice
start = Job.__init__
def remember(self, recipe, acquisition, frames):
    start(self, recipe, acquisition, frames)
    self.source = frames
def compute(self, index):
    if os.path.exists(os.environ.get("SLOW", "")):
        time.sleep(0.05)
    frame = self.source.read(index)[0]
    if frame[0, 0] == 255:
        raise FloatingPointError("the kernel failed")
    rows = np.zeros((8, frame.shape[1]), np.float32)
    return Slice(enhanced=frame, boundaries=rows, labels=np.zeros(frame.shape, np.uint8))
Job.__init__, Job.compute, warm_up.warm_up = remember, compute, lambda *_: None
"""
TINY = np.zeros((16, 16), np.uint8)


def footprint(daemon):
    daemon.status(backlog=0, open=0)
    handles = daemon.process.num_handles() if sys.platform == "win32" else daemon.process.num_fds()
    return np.array([daemon.process.memory_info().rss / 1e6, daemon.process.num_threads(), handles])


def test_frames_faster_than_they_are_enhanced(tmp_path):
    (slow := tmp_path / "slow").touch()
    frames = np.random.default_rng(0).integers(0, 255, (1000, 32, 32), np.uint8)
    with Daemon(
        tmp_path, "--threads", 2, prelude=COPY, env={"SLOW": str(slow)}, topics=("volume", "preview")
    ) as daemon:
        for index in paced(range(1000), 300):
            daemon.send("rush", index, frames[index], count=1000)
        daemon.until("preview", index=999)
        assert daemon.status()["backlog"] > 0 and daemon.metric("backlog_slices") > 0
        shown = [header["index"] for header in daemon.heard if header["type"] == "preview"]
        assert len({index // 250 for index in shown}) == 4
        slow.unlink()
        daemon.end("rush", 1000)
        assert daemon.until("volume")["state"] == "complete"
        assert daemon.status(backlog=0)["received"] == 1000
    stored = octstream.open(daemon.store / "rush.ome.zarr")
    np.testing.assert_array_equal([stored.plane("0", index) for index in range(1000)], frames)


def test_a_long_volume_and_many_volumes_leave_no_trace(tmp_path):
    no_flush = "os.fsync = lambda _: None"  # 50,000 of them would take minutes on a slow disk
    with Daemon(tmp_path, prelude=COPY + no_flush, topics=("volume",)) as daemon:
        daemon.scan("warm", [TINY] * 1000)
        before = footprint(daemon)
        for index in range(10_000):
            daemon.send("long", index, TINY, time_ns=index)
        daemon.end("long", 10_000)
        assert daemon.until("volume").items() >= {"state": "complete", "count": 10_000}.items()
        assert (footprint(daemon) - before < [100, 1, 3]).all()  # the inbox may have filled once
        before = footprint(daemon)
        for _ in range(1000):
            done = daemon.scan("again", [TINY])
        assert done["path"] == "again~1000.ome.zarr"
        assert (footprint(daemon) - before < [10, 1, 3]).all()


def test_a_burst_from_a_plain_pub_socket_is_not_lost(tmp_path):
    with Daemon(tmp_path, scanner=False, prelude=COPY, topics=("volume",)) as daemon:
        daemon.scanner = daemon.context.socket(zmq.PUB)
        daemon.scanner.bind(daemon.source)
        wait_for(lambda: daemon.send("hello", 0, TINY) or daemon.metric("frames_received_total"))
        assert daemon.scan("burst", np.zeros((480, 256, 256), np.uint8))["missing"] == 0


def test_large_frames_and_a_stalled_subscriber_keep_memory_flat(tmp_path):
    frame = np.zeros((1024, 2048), np.uint8)
    with Daemon(tmp_path, "--threads", 2, prelude=COPY, topics=("volume",)) as daemon:
        stalled = daemon.context.socket(zmq.SUB)
        stalled.rcvhwm, stalled.rcvtimeo = 1, 60_000
        stalled.subscribe("")
        stalled.connect(daemon.publish)
        assert stalled.poll(60_000)
        before, peak = daemon.process.memory_info().rss, 0
        for index in range(150):  # 315 MB of frames, and twice that of slices
            daemon.send("large", index, frame, count=150)
        daemon.end("large", 150)
        while not daemon.metric("volumes_complete_total"):
            peak = max(peak, daemon.process.memory_info().rss)
            time.sleep(0.01)
        assert peak - before < 300e6
        assert daemon.until("volume")["state"] == "complete"
        while msgpack.unpackb(stalled.recv_multipart()[1]).get("complete") != 1:  # it is served again once it reads
            pass


def test_a_kernel_that_raises_leaves_one_slice_raw(tmp_path):
    frames = np.minimum(retina(), 254)
    frames[4, 0, 0] = 255
    with Daemon(tmp_path, prelude=COPY) as daemon:
        done = daemon.scan("eye", frames)
        assert done.items() >= {"state": "incomplete", "missing": 0, "failed": 1}.items()
        stored = octstream.open(daemon.store / done["path"])
        assert stored.state.tolist() == [2] * 4 + [1] + [2] * 7
        np.testing.assert_array_equal(stored.raw[4], frames[4])
        assert daemon.logged("stays raw")[0].items() >= {"index": 4, "cause": "the kernel failed"}.items()
        assert daemon.metric("slices_failed_total") == 1 and daemon.get("/healthz")[0] == 200
