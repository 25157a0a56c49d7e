"""What an open viewer costs the daemon: python -m tests.viewer.cost

Phantom volumes are sent flat out, in turns with and without a client that makes the page's requests at the page's
pace. A browser would take the cores for its own drawing.
"""

import http.client
import json
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from octstream.simulate.phantom import Phantom
from tests.rig import Daemon

LIVE_S, ROWS_S, SHELF_S, BEHIND = 0.066, 0.2, 0.7, 20  # as in viewer.js
ROUNDS, VOLUMES = 10, 3


@contextmanager
def watching(address):
    stop = threading.Event()

    def watch():
        connection = http.client.HTTPConnection(address)

        def get(url):
            connection.request("GET", url)
            return connection.getresponse().read()

        shown, rows, rows_due, shelf_due = {}, {}, 0, 0
        while not stop.is_set():
            began, view = time.monotonic(), json.loads(get("/api/view"))
            strength_factor = 2 if view["status"]["backlog"] > BEHIND else 1
            if volume := view["volume"]:
                newest, url = view["newest"], f"/api/volumes/{volume['path']}"
                if is_new := newest["path"] != shown.get("path"):
                    rows = {}
                if newest != shown:
                    get(f"{url}/slices/{newest['index']}{'?fit=1' * is_new}")
                shown = newest
                wanted = [n for n, state in enumerate(volume["states"]) if rows.get(n, "0") != state]
                if wanted and began >= rows_due:
                    body, rows_due = (
                        get(f"{url}/rows?slices={','.join(map(str, wanted[:64]))}"),
                        began + strength_factor * ROWS_S,
                    )
                    header = json.loads(body[4 : 4 + int.from_bytes(body[:4], "little")])
                    rows |= zip(header["slices"], map(str, header["states"]), strict=True)
            if began >= shelf_due:
                get("/api/volumes")
                shelf_due = began + SHELF_S
            stop.wait(began + strength_factor * LIVE_S - time.monotonic())

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            stop.set()
        watcher.result()


def main():
    frames, rates = Phantom(100).volume(), {False: [], True: []}
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), topics=["volume"]) as daemon:
        daemon.scan("first", frames)
        for turn in range(2 * ROUNDS):
            is_watched = turn % 4 in (1, 2)  # so that a drift of the machine's speed favours neither
            with watching(daemon.http) if is_watched else nullcontext():
                began = time.perf_counter()
                for number in range(VOLUMES):
                    for index, frame in enumerate(frames):
                        daemon.send(f"{turn}-{number}", index, frame, count=len(frames))
                    daemon.end(f"{turn}-{number}", len(frames))
                for _ in range(VOLUMES):
                    daemon.until("volume")
                rates[is_watched].append(VOLUMES * len(frames) / (time.perf_counter() - began))
    alone, watched = map(statistics.median, rates.values())
    print(f"{alone:.1f} frames a second alone, {watched:.1f} with a viewer: {watched / alone - 1:+.1%}")


if __name__ == "__main__":
    main()
