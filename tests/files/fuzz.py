"""Spoil a file of each format many times over, and read it under caps: python -m tests.files.fuzz FOLDER ROUNDS [SEED].

Prints how many were read and how many refused. Any other end is a fault, and the file stays in FOLDER.
"""

import resource
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import psutil
import tifffile
from PIL import Image
from pydicom import uid

from octstream import InputError
from octstream.files import open_scan
from tests.files import test_research, vendors
from tests.files.test_dicom import MEASURES, at, save
from tests.files.test_limits import e2e

MEMORY, CPU_S = 2**30, 3
THEIRS = (".mat", ".h5", ".tif")  # whose libraries ask for as much as a header says, and are then refused at the cap
NUMBERS = [number.to_bytes(4, "little") for number in (0, 1, 2**15, 10**5, 2**24, 2**31 - 1, 2**32 - 1)]
WRITERS = {
    **test_research.WRITERS,
    "a.vol": lambda path, volume: vendors.vol(path, volume, vendors.raster(12)),
    "a.e2e": e2e,
    "a.fds": vendors.topcon,
    "a.fda": lambda path, volume: vendors.topcon(path, volume.astype("u1")),
    "a.oct": vendors.bioptigen,
    "a.xml": lambda path, volume: vendors.heyex(path.parent, volume.astype("u1"), vendors.raster(12)).rename(path),
    "a.dcm": lambda path, volume: save(path, volume, MEASURES, lambda n: at(n / 8)),
    "rle.dcm": lambda path, volume: save(path, volume, syntax=uid.RLELossless),
    "a.npy": np.save,
    "a.png": lambda path, volume: Image.fromarray(volume[0]).save(path),
    "a.tif": lambda path, volume: tifffile.imwrite(path, volume, imagej=True),
    "ome.tif": lambda path, volume: tifffile.imwrite(path, volume, ome=True, tile=(16, 16), compression="zlib"),
}


class Overtime(BaseException):
    pass


def overtime(*_):
    raise Overtime


def spoiled(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        place = int(len(content) * rng.random() ** 4) // 2 * 2  # mostly in the header
        patch = (NUMBERS[rng.integers(len(NUMBERS))], rng.bytes(1), b"99999")[rng.integers(3)]
        content[place : place + len(patch)] = patch
    return content


def main(folder, rounds, seed=0):
    rng, counts = np.random.default_rng(int(seed)), [0, 0]
    volume = rng.integers(0, 2**16, (12, 20, 24), np.uint16)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, overtime)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MEMORY,) * 2)
    for name, write in WRITERS.items():
        write(path := Path(folder, name), volume)
        whole = path.read_bytes()
        for _ in range(int(rounds) // (15 if path.suffix in (".mat", ".h5") else 1)):  # each of those starts a process
            path.write_bytes(spoiled(whole, rng))
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_S)
            try:
                with open_scan(path) as scan:
                    scan[0], scan[-1]
                counts[0] += 1
            except InputError as error:
                if isinstance(error.__cause__, MemoryError) and path.suffix not in THEIRS:
                    raise
                counts[1] += 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(*counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
