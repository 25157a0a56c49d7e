"""Draw the docs' pictures from the phantom: `python -m docs.images.draw`. The viewer's takes Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

import octstream
from octstream.measure.display import BSCAN, Stretch
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon

HERE = Path(__file__).parent


def before_and_after():
    eye = Phantom(slices=5, seed=301, depth_um=3.2, slice_um=25, drusen=3, fluid=1, foci=5)
    scan = eye.volume()
    top, bottom = int(np.nanmin(eye.boundaries(2))) - 30, int(np.nanmax(eye.boundaries(2))) + 50
    pair = np.vstack([scan[2, top:bottom], octstream.enhance(scan).enhanced[2, top:bottom]])
    picture = Image.fromarray(Stretch.of(scan[2], BSCAN).greys(pair))
    draw = ImageDraw.Draw(picture)
    for row, text in ((0, "as acquired"), (bottom - top, "octstream")):
        draw.text((10, row + 6), text, fill=255, font_size=16, stroke_width=2, stroke_fill=0)
    picture.save(HERE / "phantom.png", optimize=True)


def viewer():
    eyes = {
        "phantom-1": Phantom(49, 300, 384, seed=1, slice_um=125, eye="OD"),
        "phantom-2": Phantom(49, 300, 384, seed=2, slice_um=125, eye="OS", drusen=5),
        "phantom-3": Phantom(101, 360, 900, seed=4, slice_um=60, eye="OS", oedema=1, subretinal=1),
    }
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon, sync_playwright() as playwright:
        for name, eye in eyes.items():
            frames = eye.volume()
            if name == "phantom-2":  # a blink
                frames[20:25] = np.random.default_rng(0).choice(frames[0, :10].ravel(), frames[20:25].shape)
            daemon.scan(name, frames, spacing_um=eye.spacing_um, eye=eye.side)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"http://{daemon.http}/")
        expect(page.locator("#tabulate")).to_be_enabled(timeout=60_000)
        page.wait_for_timeout(5000)  # for the maps to fill
        page.screenshot(path=HERE / "viewer.png")
    Image.open(HERE / "viewer.png").save(HERE / "viewer.png", optimize=True)


if __name__ == "__main__":
    before_and_after()
    viewer()
