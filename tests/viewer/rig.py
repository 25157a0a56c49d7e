"""Stores whose layers are known, `octstream view` over them, and ways to judge a page by its pixels."""

import base64
import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from octstream.model.scan import Acquisition
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume
from tests.rig import Daemon, free_address, wait_for

EYE = "site/day 1/eye"  # among the stores of the fixture `stored`
TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def store(path, frames, *, volume=None, edit=None, meta=None, **declared):
    """As `octstream enhance` would make it. `edit(index)` gives outputs to put in place of a slice's own."""
    recipe, acquisition, stack = Recipe.load(), Acquisition(**declared), Stack(frames)
    job = Job(recipe, acquisition, stack)
    slices = ((n, replace(job.compute(n), **(edit(n) if edit else {}))) for n in range(len(frames)))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_volume(path, volume or path.name.split(".")[0], stack, acquisition, recipe.record(), slices, meta=meta)
    return path


def truth(phantom):
    """An `edit` that makes the layers and the fluid the phantom's own."""
    return lambda index: {
        "boundaries": (rows := phantom.boundaries(index).astype("f4")),
        "confidence": np.isfinite(rows).astype("f4"),
        "fluid": phantom.fluid_labels(index),
    }


class View:
    """`with View(folder, *options)` runs `octstream view` on a free port."""

    get = Daemon.get

    def __init__(self, folder, *options):
        self.store, self.http, self.options = folder, free_address(), list(map(str, options))

    def __enter__(self):
        command = [sys.executable, "-m", "octstream", "view", str(self.store), "--http", self.http, *self.options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        wait_for(lambda: self.process.poll() is not None or self.get("/")[0])
        assert self.process.poll() is None, self.process.stdout.read()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.output = self.process.communicate()[0]


def pixels(page, canvas="bscan"):
    url = page.evaluate(f"async () => {{ await {TWO_FRAMES}; return document.getElementById('{canvas}').toDataURL() }}")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)


def coloured(picture):
    return np.ptp(picture, axis=2) > 40


def likeness(picture, frame):
    """Correlation of what is drawn with a frame, away from the scale bars."""
    shrunk = Image.fromarray(picture[..., 1].astype("u1")).resize(frame.shape[::-1], Image.Resampling.NEAREST)
    rows = len(frame) * 2 // 3
    return np.corrcoef(np.asarray(shrunk)[:rows].ravel(), frame[:rows].ravel())[0, 1]


def showing(page, name, index):
    expect(page.locator("#stage")).to_have_attribute("data-showing", f"{name}.ome.zarr {index}")
    page.evaluate(TWO_FRAMES)  # it is drawn on the next one, and until then the divider takes no keys


def visit(page, server, name, index=6):
    page.goto(f"http://{server.http}/#volume={name}.ome.zarr&slice={index}")
    showing(page, name, index)
