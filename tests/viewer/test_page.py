"""The page in Chromium, judged by its words and by the pixels of its canvases."""

import base64
import io
import json
import re

import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect

import octstream
from tests.rig import Daemon, retina, wait_for

TWO_FRAMES = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def pixels(page, canvas="bscan"):
    url = page.evaluate(f"async () => {{ await {TWO_FRAMES}; return document.getElementById('{canvas}').toDataURL() }}")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)


def coloured(picture):
    return np.ptp(picture, axis=2) > 40


def likeness(picture, frame):
    """Correlation of what is drawn with a frame, away from the scale bars."""
    shrunk = Image.fromarray(picture[..., 1].astype("u1")).resize(frame.shape[::-1], Image.Resampling.NEAREST)
    return np.corrcoef(np.asarray(shrunk)[:70].ravel(), frame[:70].ravel())[0, 1]


def showing(page, name, index):
    expect(page.locator("#stage")).to_have_attribute("data-showing", f"{name}.ome.zarr {index}")
    page.evaluate(TWO_FRAMES)  # it is drawn on the next one, and until then the divider takes no keys


def visit(page, daemon, name, index=6):
    page.goto(f"http://{daemon.http}/#volume={name}.ome.zarr&slice={index}")
    showing(page, name, index)


def mapped_share(page):
    """Of the thickness map's height."""
    return coloured(pixels(page, "thickness")).any(axis=1).mean()


FAIL_AT_SLICE_9 = """
from octstream.pipeline.job import Job
compute = Job.compute
Job.compute = lambda self, index: 1 / 0 if index == 9 else compute(self, index)
"""


def test_a_scan_from_the_empty_page_to_a_lost_daemon(page, tmp_path):
    (tmp_path / "token").write_text(token := "t" * 20)
    with Daemon(tmp_path, "--token-file", tmp_path / "token", "--idle", 600, prelude=FAIL_AT_SLICE_9) as daemon:
        assert daemon.get("/api/view")[0] == daemon.get("/api/volumes/a.ome.zarr/download/raw.ome.tif")[0] == 401
        page.goto(f"http://{daemon.http}/?token={token}")
        expect(page.locator("#notice")).to_contain_text(f"B-scans from {daemon.source} will appear here")
        expect(page.locator("#link")).to_have_text("Ready")

        daemon.send("eye", 0, retina()[0] // 8, count=12)  # a blink, which must not decide the window
        showing(page, "eye", 0)
        for index in (1, 2, 4, 5):
            daemon.send("eye", index, retina()[index], count=12)
        expect(page.locator("#missing")).to_have_text("1")
        expect(page.locator("#facts")).to_contain_text("Scanning · 12 slices · 1 missing")
        expect(page.locator("#download")).to_be_disabled()
        wait_for(lambda: 0.2 < mapped_share(page) < 0.5)
        daemon.scan("eye", retina(), order=range(6, 12))
        expect(page.locator("#facts")).to_contain_text("Incomplete · 12 slices · 1 missing · 1 raw only")
        wait_for(lambda: 0.7 < mapped_share(page) < 0.88)

        page.keyboard.press("Home")
        page.keyboard.press("PageDown")
        showing(page, "eye", 10)
        wait_for(
            lambda: (
                page.keyboard.press("ArrowLeft")
                or page.keyboard.press("ArrowRight")
                or (pixels(page) == 255).mean() < 0.02
            )
        )
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#left")).to_have_text("Raw: it could not be enhanced")
        expect(page.locator("#divider")).to_be_hidden()
        assert likeness(pixels(page), retina()[9]) > 0.9
        page.locator("#slice").fill("3")
        expect(page.locator("#notice")).to_contain_text("Slice 3 is missing")
        assert not pixels(page).any()

        daemon.kill()
        expect(page.locator("#alarm")).to_contain_text("does not answer")
        daemon.start()
        expect(page.locator("#alarm")).to_be_hidden()
        page.keyboard.press("l")
        daemon.scan("next", retina()[:1])
        showing(page, "next", 0)
        expect(page.locator("#volumes li")).to_have_count(2)
        page.context.clear_cookies()
        expect(page.locator("#alarm")).to_contain_text("token")


def test_divider_overlay_brightness_contrast_and_zoom(page, archive):
    visit(page, archive, "eye")
    assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [1280, 720]
    stored, stage = octstream.open(archive.store / "eye.ome.zarr"), page.locator("#stage").bounding_box()

    def drag_divider(x):
        page.locator("#divider").hover()
        page.mouse.down()
        page.mouse.move(x, 400)
        page.mouse.up()

    drag_divider(1279)
    assert likeness(pixels(page), retina()[6]) > 0.9 > likeness(pixels(page), stored.enhanced[6])
    page.locator("#divider").press("Home")
    lines = np.flatnonzero(coloured(pixels(page))[:, round(stage["width"] * 12.5 / 64)]) * 96 / stage["height"]
    np.testing.assert_allclose(lines[[0, -1]], stored.boundaries[6][[0, 7], 12], atol=0.7)
    page.click("#overlay")
    plain = pixels(page)
    assert not coloured(plain).any()
    assert likeness(plain, stored.enhanced[6]) > 0.98 > likeness(plain, retina()[6])

    page.locator("#brightness").fill("30")
    assert pixels(page).mean() > plain.mean() + 30
    page.locator("#brightness").fill("0")
    page.locator("#contrast").fill("-40")
    assert pixels(page).std() < 0.6 * plain.std()
    page.locator("#contrast").fill("0")

    def place():
        return [int(number) for number in re.findall(r"\d+", page.inner_text("#probe"))[:2]]

    page.mouse.move(stage["x"] + stage["width"] * 16.5 / 64, stage["y"] + stage["height"] * 40.5 / 96)
    expect(page.locator("#probe")).to_have_text(f"A-scan 16 · row 40 · {stored.enhanced[6, 40, 16]}")
    page.mouse.wheel(0, -660)
    expect(page.locator("#magnification")).to_have_text("4.0×")
    assert place() == [16, 40]  # the point under the pointer stays there
    page.keyboard.press("Shift+ArrowRight")
    wait_for(lambda: place()[0] > 16)
    page.keyboard.press("0")
    wait_for(lambda: abs(pixels(page) - plain).mean() < 8)


def test_maps_keys_and_download(page, archive):
    visit(page, archive, "bare")
    expect(page.locator("#thick")).to_contain_text("px")
    assert "µm" not in page.inner_text("body") and "mm" not in page.inner_text("aside")
    height = page.locator("#enface").bounding_box()["height"]
    page.click("#enface", position={"x": 50, "y": height * 2.5 / 12})
    showing(page, "bare", 2)
    for key, index in [("ArrowRight", 3), ("End", 11), ("PageUp", 1)]:
        page.keyboard.press(key)
        showing(page, "bare", index)
    expect(page.locator("#volumes [aria-selected=true]")).to_contain_text("bare")
    page.keyboard.press("ArrowDown")
    showing(page, "eye", 6)
    expect(page.locator("#field")).to_have_text("5.8 × 0.6 mm")
    boundaries = octstream.open(archive.store / "eye.ome.zarr").boundaries[:]
    for span, below in [("retina", 7), ("nfl", 1)]:
        page.select_option("#span", span)
        thickest = pytest.approx(8 * np.nanpercentile(boundaries[:, below] - boundaries[:, 0], 99.5), rel=0.03)
        wait_for(lambda thickest=thickest: float(page.inner_text("#thick").removesuffix("µm") or 0) == thickest)

    page.click("#download")
    with page.expect_download() as download:
        page.get_by_role("link", name="Raw volume").click()
    assert download.value.suggested_filename == "eye-raw.ome.tif"
    np.testing.assert_array_equal(tifffile.imread(download.value.path()), retina())


def test_every_pixel_type_and_scale_looks_the_same(page, archive):
    visit(page, archive, "bare")
    page.locator("#divider").press("End")
    expected = pixels(page)[:, 100:]
    for name in ("signed", "linear", "deep", "holed", "long"):
        visit(page, archive, name)
        assert abs(pixels(page)[:, 100:] - expected).mean() < 6, name
    visit(page, archive, "sparse")
    assert likeness(pixels(page), retina()[6, :, ::2]) > 0.9
    visit(page, archive, "flipped")
    expect(page.locator("#thin")).to_have_text(re.compile(r"^\d"))
    visit(page, archive, "blank", 1)
    page.locator("#divider").press("Home")
    expect(page.locator("#right")).to_have_text("Enhanced, no layers found")
    assert not coloured(pixels(page)).any() and mapped_share(page) == 0


def test_a_hidden_page_asks_for_nothing(page, archive):
    page.clock.install()
    visit(page, archive, "eye")
    hide = "(value) => { Object.defineProperty(document, 'hidden', {value, configurable: true});"
    hide += "document.dispatchEvent(new Event('visibilitychange')) }"
    asked = []
    page.evaluate(hide, True)
    page.on("request", lambda request: asked.append(request.url))
    for _ in range(20):
        page.clock.run_for(20_000)
    assert len(asked) < 4  # what was under way
    with page.expect_request("**/api/view?*"):
        page.evaluate(hide, False)


def test_hostile_names_a_large_archive_and_a_long_volume(page, tmp_path):
    name = '<img src=x onerror="document.title=1">"\'#?%2F../\u202e' + "W" * 400
    with Daemon(tmp_path) as daemon:
        path = daemon.scan(name, retina()[:2])["path"]
        root = json.loads((daemon.store / path / "zarr.json").read_text())
        for number in range(998):  # the list reads no more of a store than this
            root["attributes"]["octstream"] |= {"volume": f"old-{number}", "created": "2020-01-01T00:00:00+00:00"}
            (daemon.store / f"old-{number}.ome.zarr").mkdir()
            (daemon.store / f"old-{number}.ome.zarr/zarr.json").write_text(json.dumps(root))
        for index in (0, 9_999):
            daemon.send("long", index, retina()[0])
        daemon.end("long", 10_000)
        daemon.until("volume")

        visit(page, daemon, "long", 0)
        expect(page.locator("#facts")).to_contain_text("10,000 slices · 9,998 missing")
        page.keyboard.press("End")
        showing(page, "long", 9_999)
        expect(page.locator("#total")).to_have_text("1,000")
        page.keyboard.press("ArrowDown")
        expect(page.locator("#name")).to_have_text(name[:300].replace("\u202e", "\ufffd"))
        assert page.title() == "octstream" and page.locator("img").count() == 1
        assert page.evaluate("document.body.scrollWidth") == 1280
        page.keyboard.press("/")
        page.keyboard.type("OLD-997")
        expect(page.locator("#total")).to_have_text("1 of 1,000")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("This volume cannot be shown")
