"""What a 450×900 frame costs besides its reconstruction: python benchmarks/frame_cost.py [FRAMES]

A real daemon receives, stores, syncs and publishes, but every slice is the same ready-made one. Its CPU time is given
for each thread.
"""

import json
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import zmq

import octstream
from octstream.wire.ports import free_address

DEPTH, WIDTH, SLICES = 450, 900, 100


def serve(names: Path, *options: str) -> None:
    from octstream.cli import main
    from octstream.daemon import service
    from octstream.model.outputs import Slice
    from octstream.pipeline.job import Job

    rows = (150 + 14 * np.arange(8)[:, None] + 20 * np.sin(np.arange(WIDTH) / 90)).astype(np.float32)
    labels = (np.arange(DEPTH)[:, None, None] > rows).sum(axis=1, dtype=np.uint8)
    ready = Slice(enhanced=20 * labels, boundaries=rows, labels=labels, confidence=rows / 300, fluid=0 * labels)

    def compute(job: Job, index: int) -> Slice:
        job._windows.frames.read(index)
        return ready

    def name_threads() -> None:
        while not time.sleep(0.5):
            names.write_text(json.dumps({thread.native_id: thread.name for thread in threading.enumerate()}))

    threading.Thread(target=name_threads, daemon=True).start()
    sys.argv[1:] = ["serve", *options]
    with patch.object(Job, "compute", compute), patch.object(service, "warm_up_apart"):
        main()


def spent(daemon: psutil.Process, names: Path) -> Counter:
    known, seconds = json.loads(names.read_text()), Counter()
    for thread in daemon.threads():
        seconds[known.get(str(thread.id), "ZeroMQ").partition("-")[0]] += thread.user_time + thread.system_time
    seconds["all"] = sum(daemon.cpu_times()[:2])
    return seconds


def measure(count: int, folder: Path) -> None:
    frames = np.random.default_rng(0).integers(0, 256, (SLICES, DEPTH, WIDTH), np.uint8)
    source, publish, names = f"tcp://{free_address()}", f"tcp://{free_address()}", folder / "threads"
    options = ["--store", folder / "scans", "--source", source, "--publish", publish, "--http", free_address()]
    with (folder / "log").open("w") as log:
        daemon = psutil.Popen([sys.executable, __file__, "serve", names, *options], stderr=log)
    try:
        with octstream.Sender(source) as sender, zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
            subscriber.subscribe("slice")
            subscriber.connect(publish)

            def play(volumes: int) -> None:
                for _ in range(volumes):
                    sender.play("eye", frames, count=SLICES, rate=200)
                while list((folder / "scans/.octstream/open").iterdir()):
                    time.sleep(0.05)

            def drain() -> None:
                while not done.is_set():
                    if subscriber.poll(50):
                        subscriber.recv_multipart(copy=False)

            done = threading.Event()
            (listening := threading.Thread(target=drain)).start()
            play(2)
            before = spent(daemon, names)
            play(count // SLICES)
            seconds = spent(daemon, names) - before
            done.set()
            listening.join()
        print("ms of CPU a frame:", {name: round(1000 * each / count, 2) for name, each in seconds.most_common()})
        print("files and folders a slice:", sum(1 for _ in (folder / "scans/eye.ome.zarr").rglob("*")) / SLICES)
    finally:
        daemon.kill()
        daemon.wait()


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(Path(sys.argv[2]), *sys.argv[3:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            measure(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, Path(scratch))
