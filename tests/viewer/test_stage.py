"""The B-scan in Chromium, judged by the page's words and by the pixels of its canvases."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import octstream
from tests.rig import retina, wait_for
from tests.viewer.rig import EYE, coloured, likeness, pixels, showing, visit


def test_divider_overlay_brightness_contrast_and_zoom(page, stored):
    visit(page, stored, "strip")
    assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [1280, 720]
    volume, stage = octstream.open(stored.store / "strip.ome.zarr"), page.locator("#stage").bounding_box()

    page.locator("#divider").hover()
    page.mouse.down()
    page.mouse.move(1279, 400)
    page.mouse.up()
    lines = np.flatnonzero(coloured(pixels(page))[:, round(stage["width"] * 12.5 / 64)]) * 96 / stage["height"]
    np.testing.assert_allclose(lines[[0, -1]], volume.boundaries[6][[0, 7], 12], atol=0.7)  # over the raw side too
    page.click("#overlay")
    assert likeness(pixels(page), retina()[6]) > 0.9 > likeness(pixels(page), volume.enhanced[6])
    page.locator("#divider").press("Home")
    plain = pixels(page)
    assert not coloured(plain).any()
    assert likeness(plain, volume.enhanced[6]) > 0.98 > likeness(plain, retina()[6])

    page.locator("#brightness").fill("30")
    assert pixels(page).mean() > plain.mean() + 30
    page.locator("#brightness").fill("0")
    page.locator("#contrast").fill("-40")
    assert pixels(page).std() < 0.6 * plain.std()
    page.locator("#contrast").fill("0")

    def place():
        return [int(number) for number in re.findall(r"\d+", page.inner_text("#probe"))[:2]]

    page.mouse.move(stage["x"] + stage["width"] * 16.5 / 64, stage["y"] + stage["height"] * 40.5 / 96)
    expect(page.locator("#probe")).to_have_text(f"A-scan 16 · row 40 · {volume.enhanced[6, 40, 16]}")
    page.mouse.wheel(0, -660)
    expect(page.locator("#magnification")).to_have_text("4.0×")
    assert place() == [16, 40]  # the point under the pointer stays there
    page.keyboard.press("Shift+ArrowRight")
    wait_for(lambda: place()[0] > 16)
    page.keyboard.press("0")
    wait_for(lambda: abs(pixels(page) - plain).mean() < 8)


def test_every_pixel_type_scale_and_sweep_looks_the_same(page, stored):
    visit(page, stored, "bare", 1)
    page.locator("#divider").press("End")
    page.keyboard.press("o")
    expected = pixels(page)[:, 100:]
    for name in ("signed", "linear", "deep", "holed", "long", "swept"):
        visit(page, stored, name, 1)
        wait_for(lambda: abs(pixels(page)[:, 100:] - expected).mean() < 6)
    visit(page, stored, "sparse", 1)
    assert likeness(pixels(page), retina()[1, :, ::2]) > 0.9
    visit(page, stored, "blank", 1)
    page.locator("#divider").press("Home")
    expect(page.locator("#right")).to_have_text("Enhanced, no layers found")
    expect(page.locator("#verdict")).to_have_text("Scan again")
    assert not coloured(pixels(page, "thickness")).any()


def test_neither_a_blink_nor_a_frame_of_noise_decides_the_greys(page, stored):
    def greys(index):
        page.locator("#slice").fill(str(index))
        showing(page, "spoiled", index)
        picture = pixels(page)[..., 1]
        return picture.mean(), (picture == 255).mean()

    visit(page, stored, "spoiled", 20)
    page.locator("#divider").press("End")
    usual, _ = greys(20)
    for first in (11, 30):
        visit(page, stored, "bare")
        visit(page, stored, "spoiled", first)
        mean, burnt = greys(20)
        assert mean == pytest.approx(usual, abs=10) and burnt < 0.02
    assert greys(11)[0] < usual  # a blink looks dark


def test_doubt_and_fluid_are_drawn_and_an_older_store_says_that_it_has_neither(page, stored):
    volume = octstream.open(stored.store / f"{EYE}.ome.zarr")
    visit(page, stored, EYE, 5)
    drawn = coloured(pixels(page)).sum(axis=0)
    sure, doubtful = (drawn[len(drawn) * first // 128 : len(drawn) * (first + 24) // 128].mean() for first in (2, 102))
    assert 0.15 * sure < doubtful < 0.6 * sure

    visit(page, stored, EYE, 20)
    page.keyboard.press("o")
    tinted, fluid = np.ptp(pixels(page), axis=2) > 15, volume.fluid[20] > 0
    tinted = tinted[
        np.ix_(
            *[((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(fluid.shape, tinted.shape, strict=True)]
        )
    ]
    assert (tinted & fluid).sum() > 0.9 * (tinted | fluid).sum() > 0
    page.keyboard.press("f")
    assert not coloured(pixels(page)).any()

    visit(page, stored, "old/scans/done", 1)
    expect(page.locator("#legend")).to_contain_text("without confidence or fluid")
    expect(page.locator("#verdict")).to_have_text("No verdict")
    page.select_option("#span", "fluid")
    expect(page.locator(".map").last).to_have_attribute("data-blank", re.compile("older than the fluid"))
    visit(page, stored, "old/scans/open", 1)
    expect(page.locator("#verdict")).to_have_text("Not finished")


def test_the_caliper_and_the_section(page, stored):
    volume = octstream.open(stored.store / "strip.ome.zarr")
    visit(page, stored, "strip")
    page.keyboard.press("c")
    ilm, bruch = volume.boundaries[6][[0, 7], 32]
    expect(page.locator("#length")).to_have_text(f"{8 * (bruch - ilm):.0f} µm")
    page.locator("#to").press("Shift+ArrowDown")
    expect(page.locator("#length")).to_have_text(f"{8 * (bruch - ilm + 10):.0f} µm")

    def drag(start, end):
        box = page.locator("#bscan").bounding_box()
        for (column, row), action in ((start, page.mouse.down), (end, page.mouse.up)):
            page.mouse.move(box["x"] + box["width"] * column / 64, box["y"] + box["height"] * row / 96)
            action()

    drag((10, 10), (14, 70))  # 360 µm across and 480 µm down
    expect(page.locator("#length")).to_have_text(re.compile("^(599|600|601) µm$"))
    visit(page, stored, "bare")
    drag((10, 10), (14, 70))
    expect(page.locator("#length")).to_have_text("60.0 px deep, 4.0 px across")

    visit(page, stored, EYE, 20)
    for key in "cofs[[":
        page.keyboard.press(key)
    expect(page.locator("#cut")).to_contain_text("A-scan 62")
    enhanced = octstream.open(stored.store / f"{EYE}.ome.zarr").enhanced[:]
    wait_for(lambda: likeness(pixels(page, "section"), enhanced[:, :, 62].T) > 0.9)
    assert likeness(pixels(page, "section"), enhanced[:, :, 10].T) < 0.85
    page.click("#section", position={"x": page.locator("#section").bounding_box()["width"] * 7.5 / 41, "y": 90})
    showing(page, EYE, 7)


def test_what_is_damaged_says_so_and_is_tried_again(page, stored):
    shutil.copytree(stored.store / "bare.ome.zarr", path := stored.store / "damaged/eye.ome.zarr")
    chunks = {file: file.read_bytes() for file in (path / "0/c.6.0.0", path / "raw/0/c.6.0.0")}
    for file, expected in zip(
        chunks, ("Damaged on the disk, and not shown: enhanced", "Slice 6 is damaged"), strict=True
    ):
        file.write_bytes(chunks[file][:100])
        visit(page, stored, "damaged/eye")
        expect(page.locator("#stage")).to_contain_text(expected)
    wait_for(lambda: (pixels(page, "track")[..., 0] > 200).any())
    for file, content in chunks.items():
        file.write_bytes(content)
    expect(page.locator("#divider")).to_be_visible()

    page.route("**/slices/7?*", lambda route: route.fulfill(status=500, body="a passing fault"), times=1)
    page.keyboard.press("ArrowRight")
    showing(page, "damaged/eye", 7)


def test_fingers_scroll_pinch_and_read_on_a_tablet(tablet, stored):
    page, touch = tablet, tablet.context.new_cdp_session(tablet)

    def swipe(*fingers):
        """Each finger is (x, y, step across, step down)."""
        for step in range(8):
            points = [{"x": x + dx * step, "y": y + dy * step, "id": n} for n, (x, y, dx, dy) in enumerate(fingers)]
            touch.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points}
            )
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    visit(page, stored, EYE, 20)
    assert page.evaluate("document.documentElement.scrollWidth") == 800
    box = page.locator("#thickness").bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] * 5.5 / 41)
    expect(page.locator("#reading")).to_have_text(re.compile(r"^\d+ µm at slice [456], A-scan 6[34]$"))
    swipe((460, 380, -7, 0), (560, 380, 7, 0))
    expect(page.locator("#magnification")).to_have_text("2.0×")
    page.locator("#zoom").fill("0")
    expect(page.locator("#magnification")).to_have_text("1.0×")
    position = page.inner_text("#position")
    for x, y in ((600, 450), (box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.8)):
        page.evaluate("scrollTo(0, 0)")
        swipe((x, y, 0, -20))
        page.wait_for_function("() => scrollY > 50")
    assert page.inner_text("#position") == position
