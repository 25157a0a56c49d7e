"""What a frame costs a real daemon besides its reconstruction: `python benchmarks/frame_cost.py`, on an idle machine.

A volume of the phantom is sent flat out, twice. The first run gives each thread's CPU time, and the verdict's share and
delay. In the second, py-spy samples who holds the GIL; there is one worker then, so that the sampler has a core.
It needs psutil and py-spy, and leave to read another process's memory.
"""

import json
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import psutil

from octstream import Sender, SliceMessage, Subscriber, VolumeMessage
from octstream.tasks.bench.scan import Sweep
from octstream.wire.ports import free_address

SAMPLES_A_SECOND = 1000
ONE_THREAD = "receiver", "recorder", "keeper", "ZeroMQ"


def serve(*options):
    """The daemon, with a clock round some of its functions. Each line of input asks for their times and its threads."""
    from octstream.cli import main
    from octstream.pipeline import job
    from octstream.store import shards, writer

    seconds = Counter()

    def clock(owner, name):
        function = getattr(owner, name)

        def clocked(*given, **named):
            began, result = time.thread_time(), function(*given, **named)
            spent = time.thread_time() - began
            seconds[name] += spent
            return result

        setattr(owner, name, clocked)

    def tell():
        for _ in sys.stdin:
            print(json.dumps([seconds, {each.native_id: each.name for each in threading.enumerate()}]), flush=True)

    for place in ((job.Job, "compute"), (job, "slice_figures"), (writer, "report"), (shards.Shards, "append")):
        clock(*place)
    threading.Thread(target=tell, daemon=True).start()
    main(["serve", *options])


@contextmanager
def running(folder, *options):
    """A daemon, and a function that plays it a scan and returns the seconds from the last slice to the verdict."""
    source, publish = f"tcp://{free_address()}", f"tcp://{free_address()}"
    options = "--store", folder, "--source", source, "--publish", publish, "--http", free_address(), *options
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    daemon = psutil.Popen([sys.executable, __file__, "serve", *options], **pipes, text=True, bufsize=1)

    def heard():
        while daemon.poll() is None:
            yield subscriber.receive(1)
        raise click.ClickException("the daemon has stopped")

    def play(scan):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(sender.play, "eye", scan, count=len(scan))
            for message in heard():
                if isinstance(message, SliceMessage):
                    last = time.perf_counter()
                elif isinstance(message, VolumeMessage):
                    return time.perf_counter() - last

    try:
        with Sender(source) as sender, Subscriber(publish, topics=("slice", "volume", "status")) as subscriber:
            next(message for message in heard() if getattr(message, "healthy", False))
            yield daemon, play
    finally:
        daemon.kill()
        daemon.wait()


def spent(daemon):
    """CPU seconds, by thread and by function."""
    print(file=daemon.stdin)
    functions, names = json.loads(daemon.stdout.readline())
    seconds = Counter(functions | {"all": sum(daemon.cpu_times()[:2])})
    for thread in daemon.threads():
        seconds[names.get(str(thread.id), "ZeroMQ").partition("-")[0]] += thread.user_time + thread.system_time
    return seconds


def holding_the_gil(daemon, work, record):
    """Seconds, by whether they were in `Job.compute`, and by the innermost function of ours."""
    spy = ["py-spy", "record", "--pid", str(daemon.pid), "--output", record]
    spy += ["--gil", "--nonblocking", "--full-filenames", "--format", "raw", "--rate", str(SAMPLES_A_SECOND)]
    with subprocess.Popen(spy, stdout=subprocess.PIPE, text=True) as sampler:
        sampler.stdout.readline()
        work()
        sampler.send_signal(signal.SIGINT)
        kept, torn = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", sampler.stdout.read()).groups())
    seconds = {True: Counter(), False: Counter()}
    for stack, _, samples in (line.rpartition(" ") for line in record.read_text().splitlines()):
        ours = re.findall(r"([^; ]+) \([^;]*octstream.([^;]+):\d+\)", stack) or [("other", "")]
        is_compute = any(name.endswith("compute") and file.endswith("job.py") for name, file in ours)
        seconds[is_compute][" ".join(ours[-1])] += int(samples) * (1 + torn / kept) / SAMPLES_A_SECOND
    return seconds[True], seconds[False]


@click.command()
@click.option("--shape", default=(450, 900), type=(int, int))
@click.option("--slices", default=400)
@click.option("--functions", default=8, help="How many to list of those that hold the GIL.")
def main(shape, slices, functions):
    def listed(pairs):
        return ", ".join(f"{name} {1000 * seconds / slices:.2f}" for name, seconds in pairs)

    scan = Sweep(slices, shape, np.dtype(np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        with running(folder) as (daemon, play):
            play(scan.of_length(20))
            before = spent(daemon)
            delay = play(scan)
            cpu = spent(daemon)
            cpu.subtract(before)
        with running(folder, "--threads", "1") as (daemon, play):
            play(scan.of_length(20))
            inside, outside = holding_the_gil(daemon, lambda: play(scan), Path(folder, "samples"))
        files = sum(1 for _ in Path(folder, "eye~2.ome.zarr").rglob("*"))

    own = {"workers": cpu["worker"] - cpu["compute"], **{name: cpu[name] for name in ONE_THREAD}}
    own["syncs and the rest"] = cpu["all"] - cpu["compute"] - sum(own.values())
    print("In ms a frame.\nCPU:", listed([("Job.compute", cpu["compute"]), ("the daemon's own", sum(own.values()))]))
    print("    ", listed(own.items()))
    for name, held in (("Job.compute", inside), ("the daemon's own", outside)):
        print(f"GIL: {listed([(name, held.total())])}\n    ", listed(held.most_common(functions)))
    serial = {"GIL": inside.total() + outside.total(), "shards' lock": cpu["append"]}
    serial |= {name: cpu[name] for name in ONE_THREAD}
    print("Serial:", listed(serial.items()))
    rates = (f"{slices / max(cpu['all'] / cores, *serial.values()):.0f} on {cores}" for cores in (4, 8, 16))
    print("Frames a second, at most, by the number of such cores:", ", ".join(rates))
    print(f"Verdict: {delay:.3f} s after the last slice; {cpu['report'] / cpu['all']:.2%} of the CPU time,", end=" ")
    print(f"and {cpu['slice_figures'] / cpu['all']:.2%} for the slices' figures")
    print(f"Files and folders a slice: {files / slices:.2f}")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
