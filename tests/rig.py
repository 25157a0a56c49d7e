"""A real daemon process, with a scanner and a subscriber that use no octstream code."""

import json
import os
import pickle
import random
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from functools import cache
from pathlib import Path

import msgpack
import numpy as np
import psutil
import zarr
import zmq

import octstream
from octstream.model.outputs import OUTPUTS
from octstream.simulate.phantom import Phantom

PATIENCE_S = float(os.environ.get("PATIENCE_S", 150))  # the first daemon may have to compile
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_given = set()


def free_address():
    """From below the range of outgoing ports, which would take a restarting daemon's port now and then."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return f"127.0.0.1:{port}"


def wait_for(condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


@cache
def retina(slices=12, seed=0):
    return Phantom(slices, 96, 64, seed=seed).volume()


def assert_equals_offline(path, volume, **options):
    expected, root = octstream.enhance(volume, **options), zarr.open_group(path, mode="r")
    np.testing.assert_array_equal(root["raw/0"], volume[:: options.get("repeats", 1)])
    for name, output in OUTPUTS.items():
        np.testing.assert_array_equal(root[output.node], getattr(expected, name))


class Daemon:
    """`with Daemon(folder, *options)` runs `octstream serve` on free ports, with its store under `folder`.

    With `scanner=False` the source's port is left for a Sender. `patches` are called in the process first: see
    tests/patches.py.
    """

    def __init__(self, folder, *options, scanner=True, source=None, topics=("slice", "volume"), patches=(), env=None):
        self.patches = patches
        self.options, self.env = [str(option) for option in options], env or {}
        self.store, self.log = folder / "scans", folder / "log"
        self.source, self.publish = source or f"tcp://{free_address()}", f"tcp://{free_address()}"
        self.http, self.heard, self._early, self.process = free_address(), [], [], None
        self.context = zmq.Context()
        self.scanner = self.subscriber = None
        if scanner and not source:
            self.scanner = self.context.socket(zmq.XPUB)
            self.scanner.set(zmq.XPUB_VERBOSE, 1)
            self.scanner.sndhwm = 0
            self.scanner.bind(self.source)
        if topics is not None:
            self.subscriber = self.context.socket(zmq.SUB)
            self.subscriber.rcvhwm, self.subscriber.reconnect_ivl = 0, 20
            for topic in (*topics, "status"):
                self.subscriber.subscribe(topic)
            self.subscriber.connect(self.publish)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__(True)
            raise
        return self

    def __exit__(self, failed=None, *_):
        self.kill()
        self.context.destroy(linger=0)
        if failed:
            print(self.log.read_text()[-4000:])

    def command(self):
        launch = ["-m", "octstream"]
        if self.patches:
            launch = [str(Path(__file__).with_name("patches.py")), pickle.dumps(list(self.patches)).hex()]
        places = ["--store", str(self.store), "--http", self.http, "--source", self.source, "--publish", self.publish]
        return [sys.executable, *launch, "serve", *places, *self.options]

    def launch(self):
        while self.subscriber and self._hear(0):
            pass
        with self.log.open("ab") as log:
            self.process = psutil.Popen(self.command(), stdout=log, stderr=subprocess.STDOUT, env=os.environ | self.env)

    def start(self):
        self.launch()
        wait_for(lambda: self.check_alive() and self.get("/healthz")[0] == 200)
        if self.scanner:
            wait_for(lambda: self.scanner.poll(20) and self.scanner.recv() == b"\x01")
        if self.subscriber:
            before = len(self.heard)
            self.status(healthy=True)
            # A resumed volume may be finished before that status.
            self._early = [header for header in self.heard[before:] if header["type"] == "volume"]

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def check_alive(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        return True

    def logged(self, event):
        lines = (line for line in self.log.read_text().splitlines() if line.startswith("{") and line.endswith("}"))
        return [entry for entry in map(json.loads, lines) if event in entry["event"]]

    def get(self, path, **headers):
        """The status and the body."""
        try:
            with DIRECT.open(urllib.request.Request(f"http://{self.http}{path}", headers=headers), timeout=30) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()
        except OSError:
            return None, b""

    def metric(self, name):
        lines = self.get("/metrics")[1].decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"octstream_{name} "))

    def send(self, volume, index, frame, **fields):
        header = {"v": 1, "type": "bscan", "volume": volume, "index": index}
        header |= {"shape": frame.shape, "dtype": frame.dtype.str, **fields}
        self.scanner.send_multipart([b"bscan", msgpack.packb(header), np.ascontiguousarray(frame)], copy=False)

    def end(self, volume, count, **fields):
        header = {"v": 1, "type": "end", "volume": volume, "count": count, **fields}
        self.scanner.send_multipart([b"end", msgpack.packb(header)])

    def scan(self, volume, frames, order=None, **fields):
        """Send a volume and its end, and return its `volume` message."""
        for index in range(len(frames)) if order is None else order:
            self.send(volume, index, frames[index], **fields)
        self.end(volume, len(frames))
        return self.until("volume", volume=volume)

    def until(self, kind, **fields):
        """The header of the next such message, with its other parts as "parts". `heard` keeps all that went by."""
        for header in self._early if kind == "volume" else ():
            if header.items() >= fields.items():
                self._early.remove(header)
                return header
        deadline = time.monotonic() + PATIENCE_S
        while self.check_alive():
            assert time.monotonic() < deadline, f"no {kind} message with {fields}"
            if (header := self._hear(100)) and header["type"] == kind and header.items() >= fields.items():
                return header

    def status(self, **fields):
        return self.until("status", **fields)

    def _hear(self, milliseconds):
        if self.subscriber.poll(milliseconds):
            _, header, *parts = self.subscriber.recv_multipart()
            self.heard.append(msgpack.unpackb(header) | {"parts": parts})
            return self.heard[-1]
