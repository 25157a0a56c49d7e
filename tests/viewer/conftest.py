import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.rig import Daemon, retina

LINEAR = np.exp(retina() / 32).astype("f4") * 1e-6
HOLED = np.where(np.arange(64) < 3, np.nan, retina()).astype("f2")
SCANS = {
    "eye": (retina(), {"spacing_um": [50, 8, 90], "meta": {"patient": "Private Name"}}),
    "bare": (retina(), {}),
    "flipped": (retina()[:, ::-1], {}),
    "signed": ((retina() // 2 - 100).astype("i1"), {}),
    "deep": ((retina().astype("u2") * 16).astype(">u2"), {}),
    "long": (retina().astype("i8") << 40, {}),
    "linear": (LINEAR, {}),
    "holed": (HOLED, {}),
    "sparse": (retina()[:, :, ::2], {"upsample": 2}),
    "blank": (np.zeros((3, 32, 32), "u1"), {}),
}


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """A daemon that holds SCANS, which are also its `scans`."""
    with Daemon(tmp_path_factory.mktemp("archive")) as daemon:
        daemon.scans = {name: frames for name, (frames, _) in SCANS.items()}
        for name, (frames, fields) in SCANS.items():
            daemon.scan(name, frames, **fields)
        yield daemon


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium: apt-get install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test on an error in a script, or on a request to any other place than the page's own."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert not faults
