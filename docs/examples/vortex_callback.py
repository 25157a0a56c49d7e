"""Stream a vortex engine's volumes to octstream. Run the engine inside `with streaming(endpoint):`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import octstream


@contextmanager
def streaming(endpoint, url="tcp://127.0.0.1:5555", **fields):
    """`endpoint` is a stack endpoint in host memory. `fields` are header fields, such as `spacing_um`."""
    run, number, count, jobs = time.strftime("vortex-%Y%m%d-%H%M%S"), 1, None, []
    fields |= {"axes": "ascan,depth", "scale": "log"}  # vortex gives int8 decibels

    # The engine must never wait for the daemon, so its callbacks only copy, and another thread sends.
    def on_bscans(indices):
        nonlocal count
        with endpoint.tensor as volume:  # (B-scan, A-scan, depth), which the next sweep overwrites
            if hasattr(endpoint, "stream"):  # behind a GPU, the callback comes when the copy is only queued
                endpoint.stream.synchronize()
            count = len(volume)
            for index in indices:
                bscan = volume[index].copy()
                jobs.append(queue.submit(sender.send, f"{run}-{number}", index, bscan, count=count, **fields))
        while jobs and jobs[0].done():
            jobs.pop(0).result()  # raises if a frame could not be delivered

    def on_volume(*_):
        nonlocal number
        jobs.append(queue.submit(sender.end, f"{run}-{number}", count))
        number += 1

    with octstream.Sender(url) as sender:
        sender.wait()
        endpoint.aggregate_segment_callback, endpoint.volume_callback = on_bscans, on_volume
        with ThreadPoolExecutor(1) as queue:
            yield
            on_volume()  # seals a sweep that was stopped part way
        for job in jobs:
            job.result()
