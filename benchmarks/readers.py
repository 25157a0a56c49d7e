"""Time each reader on a small and a large phantom scan: `python -m benchmarks.readers [NAME...]`, on an idle machine.

Each file is opened and read through in a new process. The time leaves out Python's start, and includes the import of
the format's library. The memory is how far that process had grown, between one slice and the next.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.features import heading, row
from octstream.simulate.phantom import Phantom
from tests.files import test_dicom, test_research, vendors

SIZES = (20, 496, 512), (200, 496, 512)
WRITERS = {
    "a.npy": np.save,
    "last.npy": lambda path, volume: np.save(path, np.ascontiguousarray(volume.transpose(1, 2, 0))),
    "a.tif": tifffile.imwrite,
    "a.dcm": test_dicom.save,
    **{name: test_research.WRITERS[name] for name in ("a.nii", "a.nii.gz", "a.nrrd", "a.mhd", "z.mha")},
    **{name: test_research.WRITERS[name] for name in ("a.mat", "new.mat", "a.h5")},
    "a.avi": lambda path, volume: test_research.avi(path, volume.astype("u1"), "mjpeg", "yuvj420p"),
    "a.vol": lambda path, volume: vendors.vol(path, volume, vendors.raster(len(volume))),
    "a.e2e": lambda path, volume: vendors.e2e(path, (volume, vendors.raster(len(volume)), 1, b"R")),
    "a.xml": lambda path, v: vendors.heyex(path.parent, v.astype("u1"), vendors.raster(len(v))).rename(path),
    "a.fds": vendors.topcon,
    "a.oct": vendors.bioptigen,
}
READ = """
import sys, time, psutil
from octstream.files import open_scan
process, start = psutil.Process(), time.perf_counter()
before = most = process.memory_info().rss
with open_scan(sys.argv[1]) as scan:
    for bscan in scan:
        most = max(most, process.memory_info().rss)
print(f"{time.perf_counter() - start:.2f} s, {(most - before) / 1e6:.0f} MB", end="")
"""


def main(names):
    heading("File", *(f"{slices} of {depth}×{width}" for slices, depth, width in SIZES))
    volumes = [np.resize(Phantom(6, *size[1:]).volume(), size).astype("u2") for size in SIZES]
    for name in names or WRITERS:
        figures = []
        for volume in volumes:
            with tempfile.TemporaryDirectory() as folder:
                WRITERS[name](path := Path(folder, name), volume)
                figures.append(subprocess.check_output([sys.executable, "-c", READ, path], text=True))
        row(f"`{name}`", *figures)


if __name__ == "__main__":
    main(sys.argv[1:])
