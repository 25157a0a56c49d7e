"""How true and how fast the measurements and the verdict are: `python benchmarks/measurements.py [accuracy|speed]`.

Accuracy takes phantom eyes from frames to numbers, against the phantom's own layers. Time it on an idle machine.
"""

import math
import sys
import tempfile
import timeit
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import octstream
from octstream.files.measuring import as_volume
from octstream.measure.figures import slice_figures
from octstream.measure.measurements import FLUID_KEYS, measured
from octstream.measure.page import page
from octstream.model.scan import Acquisition
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.report import report
from octstream.pipeline.stack import Stack
from octstream.prepare.window import Windows
from octstream.segment.anatomy import find_anatomy
from octstream.simulate.phantom import Phantom
from octstream.store.whole import write_volume

SIZES = [(25, 512, 6000), (128, 512, 6000), (61, 768, 9000)]  # slices, A-scans, µm across
EYES = {"healthy": {}, "oedema": {"oedema": 2, "subretinal": 1, "shift_um": 300}}


def worst(found, true):
    """The greatest error in a sector of the retina, and in one of any layer."""
    errors = {key: abs(found[key] - true[key]) for key in true if key.endswith("_um")}
    errors = {key: error for key, error in errors.items() if not math.isnan(error)}
    key = max(errors, key=errors.get, default="")
    retina = max((error for key, error in errors.items() if key.startswith("retina")), default=math.nan)
    return f"{retina:>6.1f}{errors.get(key, math.nan):>6.1f} {key:<14}{len(errors):>3} of 81"


def accuracy():
    print("eye       side slices  fovea µm  worst sector, fovea found             fovea given                    fluid")
    for seed, ((name, disease), (slices, width, field), side) in enumerate(product(EYES.items(), SIZES, ("OD", "OS"))):
        eye = Phantom(slices, 450, width, seed, slice_um=field / slices, field_um=field, eye=side, **disease)
        result = octstream.enhance(eye.volume(), spacing_um=eye.spacing_um, eye=side)
        rows = np.stack([eye.boundaries(index) for index in range(slices)])
        fluid = np.stack([eye.fluid_labels(index) for index in range(slices)]) if disease else 0 * result.fluid
        exact = replace(result, boundaries=rows, confidence=np.isfinite(rows).astype("f4"), fluid=fluid)
        found, true = octstream.measure(result), octstream.measure(exact, fovea=eye.fovea)
        off = np.subtract((found["fovea_slice"], found["fovea_ascan"]), eye.fovea) * eye.spacing_um[::2]
        ours, theirs = (sum(row[key] for key in FLUID_KEYS) for row in (found, true))
        print(
            f"{name:<10}{side:<5}{slices:>6}{np.hypot(*off):>10.0f}{worst(found, true)}",
            f"{worst(octstream.measure(result, fovea=eye.fovea), true)}  {ours:.3f} of {theirs:.3f} mm³",
            flush=True,
        )


def show(name, work, number=1):
    print(
        f"  {name:<28}{1000 * min(timeit.repeat(work, number=number, repeat=3 * number)) / number:10.3f} ms", flush=True
    )


def speed():
    recipe = Recipe.load()
    for slices, width in ((25, 512), (400, 900)):
        print(f"{slices} × 450×{width}")
        eye = Phantom(25, 450, width, slice_um=240, **EYES["oedema"])
        frames, acquisition = eye.volume(), Acquisition(spacing_um=(6000 / slices, *eye.spacing_um[1:]), eye=eye.side)
        job = Job(recipe, Acquisition(spacing_um=eye.spacing_um), Stack(frames))
        done = [job.compute(index) for index in range(25)]
        places = [index * 25 // slices for index in range(slices)]  # each is used many times, to be quick
        window = Windows(Stack([eye.frame(12, repeat) for repeat in range(5)]), Acquisition(), 2).at(2)
        anatomy, notes = find_anatomy(recipe.segmenter, window), {n: done[at].notes for n, at in enumerate(places)}
        show("a slice's figures", lambda w=window, a=anatomy: slice_figures(w, a), 20)
        show("the verdict", lambda n=notes: report(len(n), n, n, Acquisition()))
        with tempfile.TemporaryDirectory() as folder:
            store, stack = Path(folder, "eye.ome.zarr"), Stack([frames[at] for at in places])
            write_volume(store, "eye", stack, acquisition, recipe.record(), enumerate(done[at] for at in places))
            assert octstream.measure(store)["fluid_1_mm3"] > 0
            show("measure", lambda s=store: octstream.measure(s))
            show("a slab", lambda s=store: octstream.en_face(s, "is_os:bruch"))
            show("the HTML report", lambda s=store: page(volume := as_volume(s), measured(volume)))


if __name__ == "__main__":
    for part in sys.argv[1:] or ("accuracy", "speed"):
        {"accuracy": accuracy, "speed": speed}[part]()
