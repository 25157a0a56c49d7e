"""What an open viewer costs the daemon, and how fast a folder is listed: `python -m benchmarks.viewer`.

Phantom volumes are sent at a steady rate, in turns with and without a client that makes the page's requests at the
page's pace. A browser would take the cores for its own drawing.
"""

import http.client
import json
import shutil
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from octstream.simulate.phantom import Phantom
from octstream.store.catalogue import Catalogue
from tests.rig import Daemon

LIVE_S, ROWS_S, SHELF_S, FIT_S = 0.066, 0.2, 0.7, 1.0  # as in viewer.js and greys.js
MAPS = "map=enface&slab=is_os:bruch", "map=thickness&layer=retina"
RATE, SLICES, ROUNDS, STORES = 50, 100, 4, 2000


@contextmanager
def watching(address):
    stop = threading.Event()

    def watch():
        connection = http.client.HTTPConnection(address)

        def get(url):
            connection.request("GET", url)
            answer = connection.getresponse()
            assert answer.status == 200, url
            return answer.read()

        def is_due(task, seconds):
            if began < due.get(task, 0):
                return False
            due[task] = began + seconds
            return True

        shown, fetched, due = None, set(), {}
        while not stop.is_set():
            began, view = time.monotonic(), json.loads(get("/api/view"))
            volume, latest = view["volume"], view["latest"]
            url = f"/api/volumes/{volume['path']}"
            if latest["index"] is not None and shown != (shown := latest["stamp"]):
                get(f"{url}/slices/{latest['index']}{'?fit=1' * is_due('fit', FIT_S)}")
            done = [n for n, state in enumerate(volume["states"]) if state == "2" and (url, n) not in fetched]
            if volume["state"] == "open" and done and is_due("rows", ROWS_S):
                for picture in MAPS:
                    get(f"{url}/rows?{picture}&slices={','.join(map(str, done[:16]))}")
                fetched |= {(url, n) for n in done[:16]}
            if is_due("shelf", SHELF_S):
                get("/api/volumes")
            stop.wait(began + LIVE_S - time.monotonic())

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            stop.set()
        watcher.result()


def cost(daemon, frames):
    cores = {False: [], True: []}
    for turn in range(2 * ROUNDS):
        is_watched = turn % 4 in (1, 2)  # so that a drift of the machine's speed favours neither
        with watching(daemon.http) if is_watched else nullcontext():
            began, spent = time.perf_counter(), sum(daemon.process.cpu_times()[:2])
            for index, frame in enumerate(frames):
                time.sleep(max(began + index / RATE - time.perf_counter(), 0))
                daemon.send(str(turn), index, frame, count=len(frames))
            daemon.end(str(turn), len(frames))
            daemon.until("volume")
            cores[is_watched].append((sum(daemon.process.cpu_times()[:2]) - spent) * RATE / len(frames))
    alone, watched = map(statistics.median, cores.values())
    print(f"At {RATE} frames a second the daemon takes {alone:.2f} of a core alone, and {watched:.2f} with a viewer")


def listing(store, folder):
    for number in range(STORES):  # a listing reads no more of a store than this
        (copy := folder / f"subject-{number // 2}/eye-{number % 2}.ome.zarr").mkdir(parents=True)
        shutil.copy(store / "zarr.json", copy)
    catalogue = Catalogue(folder)
    for turn in ("first", "again"):
        began = time.thread_time()
        print(f"{len(catalogue.volumes()):,} nested stores, listed {turn}: {time.thread_time() - began:.2f} s of CPU")


def main():
    frames = Phantom(SLICES).volume()
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), topics=["volume"]) as daemon:
        first = daemon.scan("first", frames[:20])["path"]
        cost(daemon, frames)
        listing(daemon.store / first, Path(folder, "many"))


if __name__ == "__main__":
    main()
