"""Read an HDF5 file for another process: python hdf5_child.py FILE SECONDS

The HDF5 library can crash or spin on a damaged file, so it runs in a process of its own, which imports nothing of
octstream. It pickles the facts of each array of numbers to standard output, and then the part that each (name, index)
on standard input asks for. An exception goes in place of either. It exits when a step of the listing takes `SECONDS`.
"""

import faulthandler
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import h5py
import numpy as np

SLOWER = 60  # times as long may a part take, which can be gigabytes on a network share


def listing(file: h5py.File, seconds: float) -> dict[str, dict[str, Any]]:
    arrays = {}

    def note(name: str, node: Any) -> None:
        faulthandler.dump_traceback_later(seconds, exit=True)  # its thread needs no GIL
        if isinstance(node, h5py.Dataset) and node.shape and node.dtype.kind in "uif":
            kind, steps = node.attrs.get("MATLAB_class"), node.attrs.get("element_size_um", ())
            arrays[name] = {
                "shape": node.shape, "dtype": node.dtype, "chunks": node.chunks,
                "is_elsewhere": bool(node.external or node.is_virtual),
                "matlab_class": kind.decode() if isinstance(kind, bytes) else kind,
                "steps_um": steps if np.shape(steps) == (node.ndim,) else None,  # as ImageJ's plug-in writes them
            }  # fmt: skip

    file.visititems(note)
    return arrays


def answer(work: Callable[[], object], seconds: float) -> None:
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        result = work()
    except Exception as error:
        result = error
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(result, sys.stdout.buffer, 5)
    sys.stdout.buffer.flush()


def main(path: str, seconds: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a daemon that is told to stop finishes the scan in hand
        signal.signal(number, signal.SIG_IGN)
    file = cache(lambda: h5py.File(path, "r", locking=False))
    array = cache(lambda name: file()[name])  # each has its own cache of chunks
    answer(lambda: listing(file(), seconds), seconds)
    with suppress(EOFError):
        while request := pickle.load(sys.stdin.buffer):
            answer(lambda: array(request[0])[request[1]], SLOWER * seconds)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
