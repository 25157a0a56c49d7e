"""Time each feature on small and large phantom scans: `python benchmarks/features.py`, on an idle machine.

It takes a few minutes, and 6 GB of the temporary folder. Each figure is the best of three.
"""

import shutil
import subprocess
import sys
import tempfile
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import octstream
from octstream.denoise.msbtd.dictionaries import learn_reference
from octstream.files import open_scan
from octstream.simulate.phantom import Phantom
from octstream.tasks.bench.scan import Sweep

SIZES = [(1, (256, 256), "u1"), (100, (256, 256), "u1"), (1000, (256, 256), "u1")]
SIZES += [(100, (450, 900), "u1"), (1000, (450, 900), "u1"), (100, (1024, 2048), "u2")]


def show(name, work, per=1):
    best = min(timeit.repeat(work, number=1, repeat=3))
    print(f"  {name:<32}{1000 * best / per:10.2f} ms", flush=True)


def command(*arguments):
    return lambda: subprocess.run([sys.executable, "-m", "octstream", *arguments], check=True, capture_output=True)


def read(path):
    with open_scan(path) as scan:
        for bscan in scan:
            bscan.max()


def volume(slices, shape, dtype):
    print(f"{slices} × {shape[0]}×{shape[1]} {np.dtype(dtype)}, for a slice")
    scan = np.array(Sweep(slices, shape, np.dtype(dtype)))
    show("Python, SSR", lambda: octstream.enhance(scan), slices)
    for factor in (2, 4):
        sparse = scan[:, :, ::factor].copy()
        show(f"Python, {factor}× to this width", lambda s=sparse, f=factor: octstream.enhance(s, upsample=f), slices)
    show("Python, MSBTD", lambda: octstream.enhance(scan[:100], method="msbtd"), len(scan[:100]))
    np.save("scan.npy", scan)
    for suffix in ("ome.zarr", "tif", "npy"):
        show(f"enhance to .{suffix}", command("enhance", "scan.npy", f"out.{suffix}", "--overwrite"), slices)
    if slices == 100:
        for name, what in (("out.dcm", "enhanced"), ("out.csv", "boundaries"), ("out.png", "thickness")):
            show(f"export {name}", command("export", "out.ome.zarr", name, "--what", what, "--overwrite"), slices)
        tifffile.imwrite("zlib.tif", scan, compression="zlib")
        shutil.rmtree("png", ignore_errors=True)
        Path("png").mkdir()
        for index, bscan in enumerate(scan):
            Image.fromarray(bscan).save(f"png/{index}.png", compress_level=1)
        for path in ("scan.npy", "out.tif", "zlib.tif", "png", "out.dcm", "out.ome.zarr"):
            show(f"read {path}", lambda path=path: read(path), slices)


def cases():
    print("450×900, in all")
    eye = Phantom(1)
    repeats = np.array([eye.frame(0, repeat) for repeat in range(120)])
    average = repeats[:40].mean(axis=0)
    show("MSBTD, learning", lambda: learn_reference(average[None]))
    show("MSBTD, a frame and its learning", lambda: octstream.enhance(repeats[0], method="msbtd"))
    show("paper profile, 5 slices", lambda: octstream.enhance(repeats[:5], profile="paper"))
    for count in (12, 120):
        show(f"{count} repeats", lambda count=count: octstream.enhance(repeats[:count], repeats=count))
    for seed in range(10):
        eye, folder = Phantom(5, seed=seed), Path(f"cases/{seed}")
        folder.mkdir(parents=True)
        np.save(folder / "noisy.npy", eye.volume())
        np.save(folder / "average.npy", np.mean([eye.frame(2, n) for n in range(1, 21)], axis=0).astype("u1"))
    show("train, 10 pairs", command("train", "cases/*", "--output", "profile", "--overwrite"))
    show("evaluate, 10 cases", command("evaluate", "cases/*", "--output", "report", "--overwrite"))
    Path("archive").mkdir()
    for number in range(10):
        np.save(f"archive/eye-{number}.npy", np.array(Sweep(100, (450, 900), np.dtype("u1"))))
    show("batch, 10 scans of 100 slices", lambda: command("batch", "archive", tempfile.mkdtemp(dir="."))())
    show("--help", command("--help"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for size in SIZES:
            volume(*size)
        cases()
