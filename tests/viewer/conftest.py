import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, retina
from tests.viewer.rig import View, store, truth

PATIENCE_MS = 60_000
LAPTOP = {"viewport": {"width": 1280, "height": 720}}
TABLET = {"viewport": {"width": 800, "height": 1100}, "has_touch": True, "is_mobile": True}


def lay_out(folder):
    """Every store has the phantom's true layers, so that no test of the viewer is one of the segmenter."""
    small, frames = Phantom(12, 96, 64), retina()
    known = truth(small)
    for name, pixels in {
        "bare": frames,
        "signed": (frames // 2 - 100).astype("i1"),
        "deep": (frames.astype("u2") * 16).astype(">u2"),
        "long": frames.astype("i8") << 40,
        "linear": np.exp(frames / 32).astype("f4") * 1e-6,
        "holed": np.where(np.arange(64) < 3, np.nan, frames).astype("f2"),
    }.items():
        store(folder / f"{name}.ome.zarr", pixels[: 12 if name == "bare" else 2], edit=known)
    store(folder / "sparse.ome.zarr", frames[:2, :, ::2], upsample=2)
    store(folder / "blank.ome.zarr", np.zeros((3, 32, 32), "u1"))
    swept = np.stack([frames[0], frames[1, :, ::-1]])
    store(folder / "swept.ome.zarr", swept, bidirectional=True)
    store(folder / "strip.ome.zarr", frames, edit=known, spacing_um=(50, 8, 90), meta={"patient": "Private Name"})

    eye = Phantom(41, 160, 128, seed=4, slice_um=150, oedema=1, eye="OS")

    def doubted(index):
        outputs = truth(eye)(index)
        outputs["confidence"][:, 100:] *= 0.2 if index == 5 else 1
        return outputs

    declared, frames = {"spacing_um": eye.spacing_um, "eye": "OS"}, eye.volume()
    store(folder / "site/day 1/eye.ome.zarr", frames, volume="Søren 眼: 1", edit=doubted, **declared)
    store(folder / "upward.ome.zarr", frames[::-1], edit=lambda n: doubted(40 - n), directions="up,right", **declared)
    frames = Phantom(41, 160, 128, slice_um=150).volume()
    frames[10:14] = np.random.default_rng(0).choice(frames[0, :4].ravel(), frames[10:14].shape)  # a blink
    frames[30] = np.random.default_rng(0).integers(200, 256, frames[30].shape)
    store(folder / "spoiled.ome.zarr", frames // 2, spacing_um=eye.spacing_um)
    ring = Phantom(1, 160, 256, pattern="circle", eye="OD")
    store(folder / "ring.ome.zarr", ring.volume(), edit=truth(ring), spacing_um=ring.spacing_um, pattern="circle")
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/format-1.zip", folder / "old")


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """`octstream view` over stores of many kinds. A test that changes the folder keeps to a folder of its own in it."""
    lay_out(folder := tmp_path_factory.mktemp("stored"))
    with View(folder) as view:
        yield view


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), "--idle", 600) as daemon:
        yield daemon


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def checked_page(browser, **device):
    """Fails its test on an error in a script, or on a request to any other place than the page's own."""
    page, faults = browser.new_page(**device), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(browser):
    yield from checked_page(browser, **LAPTOP)


@pytest.fixture
def tablet(browser):
    yield from checked_page(browser, **TABLET)
