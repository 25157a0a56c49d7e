"""Changes to a daemon's process, for `Daemon(patches=[...])`, which runs this file in place of `-m octstream`.

A patch is a function of a test module, or a `partial` of one. It goes through `patch.object`, so that it fails if what
it replaces has been renamed.
"""

import errno
import os
import pickle
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from octstream.daemon import inbox, recorder, service
from octstream.daemon.keeper import Keeper
from octstream.daemon.recorder import Recorder
from octstream.model.outputs import OUTPUTS, Slice
from octstream.pipeline.job import Job
from octstream.store.writer import VolumeWriter


def wrap(owner, name, wrapper):
    """`wrapper` is called in place of `owner.name`, with the original in front of the arguments."""
    original = getattr(owner, name)
    patch.object(owner, name, lambda *given, **named: wrapper(original, *given, **named)).start()


def hold_while(flag):
    while flag and flag.exists():
        time.sleep(0.02)


def no_warm_up():
    wrap(service, "warm_up_apart", lambda *_: None)


def no_work():
    no_warm_up()
    wrap(Job, "compute", lambda *_: threading.Event().wait())


def no_sync():
    wrap(Keeper, "_round", lambda *_: None)


def no_flush():
    """Tens of thousands of them would take minutes on a slow disk."""
    wrap(os, "fsync", lambda *_: None)


def copy_frames(held_while=None):
    """Where only the daemon's own part matters, a slice is a copy of its frame. One that begins with 255 fails."""

    def remember(start, job, recipe, acquisition, frames):
        start(job, recipe, acquisition, frames)
        job.copied = frames

    def compute(_, job, index):
        hold_while(held_while)
        frame = next(iter(job.copied.read(index).values()))
        if frame[0, 0] == 255:
            raise FloatingPointError("the kernel failed")
        blank = {name: np.zeros(each.shape(*frame.shape), each.dtype) for name, each in OUTPUTS.items() if each.dtype}
        return Slice(enhanced=frame, **blank)

    no_warm_up()
    wrap(Job, "__init__", remember)
    wrap(Job, "compute", compute)


def fail_at_slice(failing):
    wrap(Job, "compute", lambda compute, job, index: 1 / 0 if index == failing else compute(job, index))


def die_at_frame(last):
    def add_frame(add, store, index, *given, **named):
        return os._exit(9) if index == last else add(store, index, *given, **named)

    wrap(VolumeWriter, "add_frame", add_frame)


def store_only_when_stopping():
    wrap(Recorder, "run", lambda run, self, stop: stop.wait() and run(self, stop))


def clock_jumps(flag):
    """Once a file exists, the recorder finds that an hour has gone by."""
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600 * flag.exists(), time=time.time)
    for module in (inbox, recorder):
        patch.object(module, "time", clock).start()


def announce_after(flag):
    """The time that subscribers get to reconnect lasts until a file exists."""
    wrap(Keeper, "_may_announce", lambda may, keeper: may(keeper) and flag.exists())


def witness_syncs(folder):
    """Note what each fsync has put on the disk, and stop syncing for good once a file named `cut` exists."""

    def witnessed(fsync, descriptor):
        hold_while(folder / "cut")
        seen = os.fstat(descriptor)
        fsync(descriptor)
        with (folder / "synced").open("a") as notes:
            notes.write(f"{seen.st_ino} {seen.st_mtime_ns}\n")

    wrap(os, "fsync", witnessed)


def failing_disk(fault):
    """A failing or read-only device: the call that is named in the file `fault` fails with the code given there."""

    def checked(call, *given, **named):
        if fault.exists() and (words := fault.read_text().split())[:1] == [call.__name__]:
            raise OSError(code := getattr(errno, words[1]), os.strerror(code))
        return call(*given, **named)

    for name in ("fsync", "open"):
        wrap(os, name, checked)


def print_what_is_opened():
    events = "open", "os.scandir", "os.listdir"
    sys.addaudithook(lambda event, given: event in events and print("looked at", given[0]))


if __name__ == "__main__":
    from octstream.cli import main

    sys.path[0] = str(Path(__file__).parents[1])
    for apply in pickle.loads(bytes.fromhex(sys.argv.pop(1))):
        apply()
    main()
