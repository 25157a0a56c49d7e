"""Time every feature on phantom scans: `python benchmarks/features.py [python|commands|studies|first]...`.

It prints the tables of docs/performance.md. On an idle machine all four parts take about three minutes, and 1 GB of the
temporary folder. Work of under half a second is timed three times, and the best is given.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np

import octstream
from octstream.simulate.phantom import Phantom
from octstream.tasks.bench.scan import Sweep

SIZES = (24, 400, 320), (240, 400, 320), (24, 1000, 1280)  # a scan, ten times its slices, and ten times its pixels
COMMAND = sys.executable, "-m", "octstream"
PYTHON = {
    "`enhance`": lambda scan, store: octstream.enhance(scan),
    "2×, to that width": lambda scan, store: octstream.enhance(scan[..., ::2], upsample=2),
    "4×, to that width": lambda scan, store: octstream.enhance(scan[..., ::4], upsample=4),
    "Each 12 slices taken for repeats": lambda scan, store: octstream.enhance(scan, repeats=12),
    "MSBTD, learning included": lambda scan, store: octstream.enhance(scan, method="msbtd"),
    "`paper`": lambda scan, store: octstream.enhance(scan, profile="paper"),
    "`open`, and read every slice": lambda scan, store: octstream.open(store).enhanced[:],
    "`en_face` of a slab": lambda scan, store: octstream.en_face(store, "is_os:bruch"),
    "`measure`": lambda scan, store: octstream.measure(store),
}
COMMANDS = {
    "`enhance` to a store": "enhance {name}.npy out.ome.zarr",
    "`enhance` to TIFF": "enhance {name}.npy out.tif",
    "`export` to DICOM": "export {name}.ome.zarr out.dcm",
    "`export` the boundaries as CSV": "export {name}.ome.zarr out.csv",
    "`export` a slab": "export {name}.ome.zarr out.png --what enface --layer is_os:bruch",
    "`export` a thickness map": "export {name}.ome.zarr out.png --what thickness",
    "`measure` to HTML": "measure {name}.ome.zarr out.html",
}


def seconds(work, *arguments):
    times = []
    while len(times) < 3 and sum(times) < 0.5:
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def run(line, **environment):
    subprocess.run([*COMMAND, *line.split()], check=True, capture_output=True, env=os.environ | environment)


def row(*cells):
    print("|", " | ".join(f"{cell:.2f} s" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def scaling(title, features, time_of):
    heading(title, *(f"{slices} of {depth}×{width}" for slices, depth, width in SIZES), "Most growth")
    names = [stored(*size) for size in SIZES]
    for feature, work in features.items():
        first, *others = (time_of(work, name) for name in names)
        row(feature, first, *others, f"{max(others) / first:.1f}×")


@cache
def stored(slices, depth, width):
    """The name of a scan, as .npy and as .ome.zarr."""
    name = f"{slices}x{depth}x{width}"
    np.save(f"{name}.npy", np.array(Sweep(slices, (depth, width), np.dtype("u1"))))
    run(f"enhance {name}.npy {name}.ome.zarr --spacing {6000 / slices},{1500 / depth},{6000 / width} --eye OD")
    return name


def python():
    name = stored(*SIZES[0])
    for work in PYTHON.values():  # loads the kernels and the libraries
        work(np.load(f"{name}.npy")[:12], f"{name}.ome.zarr")
    scaling("Python", PYTHON, lambda work, name: seconds(work, np.load(f"{name}.npy"), f"{name}.ome.zarr"))


def commands():
    scaling("Command", COMMANDS, lambda line, name: seconds(run, line.format(name=name) + " --overwrite"))


def listed(folder):
    """From the start of `octstream view` to the first list of its stores."""
    arguments = [*COMMAND, "view", folder, "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
        try:
            url = next(word for word in viewer.stdout.readline().split() if word.startswith("http"))
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url.rstrip('/')}/api/volumes").read()
        finally:
            viewer.kill()


def study(count):
    """Folders with that many scans, stores and pairs for training, and a hundred times as many stores to list."""
    name = stored(*SIZES[0])
    Path(f"scans{count}").mkdir()
    for number in range(count):
        os.link(f"{name}.npy", f"scans{count}/eye-{number}.npy")
        shutil.copytree(f"{name}.ome.zarr", f"stores{count}/{number}.ome.zarr", copy_function=os.link)
        eye, case = Phantom(3, *SIZES[0][1:], seed=number), Path(f"cases{count}/{number}")
        case.mkdir(parents=True)
        np.save(case / "noisy.npy", eye.volume())
        np.save(case / "average.npy", (0.8 * eye.clean(1) + 0.2 * eye.frame(1, 1)).astype("u1"))
    for number in range(100 * count):  # a listing reads no more of a store than this
        (copy := Path(f"many{count}/subject-{number // 2}/eye-{number % 2}.ome.zarr")).mkdir(parents=True)
        shutil.copy(f"{name}.ome.zarr/zarr.json", copy)
    return count


def studies():
    counts = [study(count) for count in (2, 20)]
    heading(f"Command, on scans of {SIZES[0][1]}×{SIZES[0][2]}", *(f"N = {count}" for count in counts), "Growth")
    for feature, work in {
        f"`batch` of N scans of {SIZES[0][0]} slices": lambda n: run(f"batch scans{n} done{n}"),
        "`batch` again, with nothing to do": lambda n: run(f"batch scans{n} done{n}"),
        "`measure` N stores": lambda n: run(f"measure stores{n} study.csv --overwrite"),
        "`view` 100 N stores, until they are listed": lambda n: listed(f"many{n}"),
        "`evaluate` N pairs": lambda n: run(f"evaluate cases{n}/* --output report --overwrite"),
        "`train` on N pairs, 150 steps of denoising": lambda n: run(
            f"train cases{n}/* --output profile --factors 1 --steps 150 --overwrite"
        ),
    }.items():
        few, many = (seconds(work, count) for count in counts)
        row(feature, few, many, f"{many / few:.1f}×")


def first():
    np.save("one.npy", Phantom(1, 256, 256).volume())
    heading("Start", "Time")
    row("`--help`", seconds(run, "--help"))
    for feature in ("`enhance` of one 256×256 image, the first time, which compiles", "The same again"):
        row(feature, seconds(lambda: run("enhance one.npy one.tif --overwrite", NUMBA_CACHE_DIR="kernels")))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (python, commands, studies, first)}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name in sys.argv[1:] or parts:
            parts[name]()
