"""Latency, memory and disk while aiming: `python benchmarks/aiming.py --seconds 600`, on an idle machine.

It needs psutil. One line is sent over and over to a real daemon, and timed from `send` to its `slice` message.
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import psutil

from octstream import Sender, Subscriber
from octstream.simulate.phantom import Phantom
from octstream.wire.ports import free_address
from octstream.wire.sender import paced


def aim(sender, frames, count, rate):
    """The milliseconds that each call took."""
    calls = []
    for frame in paced(islice(cycle(frames), count), rate):
        began = time.perf_counter_ns()
        sender.send("aim", 0, frame, record=False, time_ns=began)
        calls.append((time.perf_counter_ns() - began) / 1e6)
    return calls


def spread(values):
    return "median {:.2f}, 99th percentile {:.2f}, worst {:.2f} ms".format(*np.percentile(values, (50, 99, 100)))


@click.command()
@click.option("--seconds", default=20.0)
@click.option("--rate", default=100.0)
@click.option("--shape", default=(450, 900), type=(int, int))
def main(seconds, rate, shape):
    eye = Phantom(1, *shape)
    frames = [eye.frame(0, repeat) for repeat in range(16)]
    source, publish = f"tcp://{free_address()}", f"tcp://{free_address()}"
    with tempfile.TemporaryDirectory() as folder, Sender(source, block=False) as sender:
        print(f"send, daemon down:   {spread(aim(sender, frames, int(rate), rate))}")
        places = ["--store", folder, "--source", source, "--publish", publish, "--http", free_address()]
        daemon = psutil.Popen([sys.executable, "-m", "octstream", "serve", *places], stderr=subprocess.DEVNULL)
        try:
            with Subscriber(publish, topics=["slice", "status"]) as subscriber, ThreadPoolExecutor(1) as pool:
                while not getattr(subscriber.receive(1), "healthy", False):
                    if daemon.poll() is not None:
                        raise click.ClickException("the daemon did not start")
                sender.wait()
                before = {*Path(folder).rglob("*"), Path(folder, ".octstream/probe")}  # which comes and goes
                sending = pool.submit(aim, sender, frames, count := int(seconds * rate), rate)
                latencies, megabytes = [], []
                while not sending.done():
                    if message := subscriber.receive(0.1):
                        if hasattr(message, "healthy"):  # once a second
                            megabytes.append(daemon.memory_info().rss / 1e6)
                        elif message.time_ns:
                            latencies.append((time.perf_counter_ns() - message.time_ns) / 1e6)
            print(f"send, daemon up:     {spread(sending.result())}")
            daemon.suspend()
            print(f"send, daemon frozen: {spread(aim(sender, frames, int(rate), rate))}")
            daemon.resume()
            print(f"send to slice:       {spread(latencies)}; {len(latencies):,} of {count:,} frames served")
            print("memory, MB:         ", *(f"{part.max():.0f}" for part in np.array_split(megabytes, 5) if len(part)))
            print(f"new files:           {[path.name for path in Path(folder).rglob('*') if path not in before]}")
        finally:
            daemon.kill()
            daemon.wait()


if __name__ == "__main__":
    main()
