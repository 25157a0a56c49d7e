"""The verdict, the maps and the numbers, in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import octstream
from tests.rig import wait_for
from tests.viewer.rig import EYE, coloured, pixels, showing, visit


def cropped(picture):
    rows, columns = (np.flatnonzero(picture.any(axis=(axis, 2))) for axis in (1, 0))
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else picture


def resembles(page, values):
    """Whether the en face image rises and falls with these values, as they lie."""
    picture = cropped(pixels(page, "enface"))[..., 0]
    places = [
        ((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(values.shape, picture.shape, strict=True)
    ]
    drawn = picture[np.ix_(*places)]
    return drawn.any() and np.corrcoef(drawn.ravel(), values.clip(*np.percentile(values, (3, 97))).ravel())[0, 1] > 0.75


def test_a_spoiled_scan_says_why_and_where(page, stored):
    visit(page, stored, "spoiled", 0)
    expect(page.locator("#verdict")).to_have_text("Scan again")
    expect(page.locator("#volumes [aria-selected=true]")).to_contain_text("Repeat")
    red = (pixels(page, "track")[..., 0] > 200).any(axis=0)
    assert red[(np.arange(10.5, 14) * len(red) / 41).astype(int)].all() and red.mean() < 0.3
    page.locator("#reasons li", has_text="blinked").get_by_role("button", name="10–13").click()
    showing(page, "spoiled", 11)
    expect(page.locator("#flags")).to_contain_text("The eye blinked")
    page.keyboard.press("Home")
    page.keyboard.press("n")
    showing(
        page,
        "spoiled",
        min(min(each) for each in octstream.open(stored.store / "spoiled.ome.zarr").attributes["flagged"].values()),
    )

    page.select_option("#slab", "whole")  # in which the blink is far darker than the rest, and the noise far brighter

    def spread():
        picture = cropped(pixels(page, "enface"))[..., 0]
        return np.ptp(np.percentile(picture[len(picture) * 16 // 41 : len(picture) * 28 // 41], (5, 95)))

    wait_for(lambda: spread() > 80)


def test_slabs_lie_as_on_the_fundus_and_to_scale(page, stored):
    path = stored.store / f"{EYE}.ome.zarr"
    outer, inner = (octstream.en_face(path, slab) for slab in ("is_os:bruch", "ilm+10:ipl_inl"))
    for name in (EYE, "upward"):
        visit(page, stored, name, 0)
        wait_for(lambda: resembles(page, outer))
        assert not resembles(page, outer[::-1]) and not resembles(page, inner)
    page.select_option("#slab", "custom")
    page.select_option("#bottom", "ipl_inl")
    page.fill("#top-offset", "10")
    page.keyboard.press("Enter")
    wait_for(lambda: resembles(page, inner))
    page.select_option("#top", "bruch")
    expect(page.locator(".map").first).to_have_attribute("data-blank", re.compile("is empty"))

    visit(page, stored, "strip")
    expect(page.locator("#field")).to_have_text("5.8 × 0.6 mm")
    wait_for(lambda: coloured(pixels(page, "thickness")).any())
    down, across, _ = cropped(pixels(page, "thickness")).shape
    assert across / down == pytest.approx(9.6, rel=0.1)
    visit(page, stored, "bare")
    expect(page.locator("#thick")).to_contain_text("px")
    assert "µm" not in page.inner_text("body") and "mm" not in page.inner_text("aside")


def test_a_thickness_is_read_by_mouse_or_keys_and_says_where(page, stored):
    volume = octstream.open(stored.store / f"{EYE}.ome.zarr")
    rows, reading = volume.boundaries[:] * volume.spacing_um[1], page.locator("#reading")
    visit(page, stored, EYE, 6)
    expect(reading).to_have_text(f"{rows[6, 7, 64] - rows[6, 0, 64]:.0f} µm at slice 6, A-scan 64")
    page.locator("#thickness").focus()
    for key in ("ArrowUp", *["Shift+ArrowRight"] * 4):
        page.keyboard.press(key)
    expect(reading).to_have_text(f"{rows[5, 7, 104] - rows[5, 0, 104]:.0f} µm, doubtful, at slice 5, A-scan 104")

    page.locator("#span").focus()
    page.select_option("#span", "opl")
    expect(reading).to_contain_text(f"{rows[5, 4, 104] - rows[5, 3, 104]:.1f} µm")
    page.locator("#span").focus()
    for key in ("o", "ArrowRight", "End"):  # each of which a menu would take for itself
        page.keyboard.press(key)
    showing(page, EYE, 40)
    expect(page.locator("#span")).to_have_value("opl")
    expect(page.locator("#overlay")).to_have_attribute("aria-pressed", "false")

    visit(page, stored, "strip", 2)
    box = page.locator("#thickness").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 10.5 / 64, box["y"] + box["height"] / 2 + 1)
    expect(reading).to_contain_text("at slice 6, A-scan 10")
    page.mouse.click(box["x"] + box["width"] * 10.5 / 64, box["y"] + box["height"] - 5)  # beside the map
    expect(reading).to_contain_text("at slice 2, A-scan 32")


def shown(um):
    """JavaScript rounds a half up, and Python to the even number."""
    return int(um + 0.5)


def test_the_grid_and_the_table_have_the_measurements(page, stored):
    page.add_init_script("""{
        const write = CanvasRenderingContext2D.prototype.fillText;
        window.written = [];
        CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
            if (this.canvas.id === "thickness") written = [...written.slice(-8), [text, Math.round(y), x]];
            write.call(this, text, x, y);
        };
    }""")
    path = stored.store / f"{EYE}.ome.zarr"
    row = octstream.measure(path)
    visit(page, stored, EYE)
    expect(page.locator("#headline")).to_contain_text(f"CST{shown(row['retina_c_um'])}µm")
    page.wait_for_function("() => written.length === 9")
    as_read = [float(text) for text, *_ in sorted(page.evaluate("written"), key=lambda each: each[1:])]
    sectors = "s2", "s1", "n2", "n1", "c", "t1", "t2", "i1", "i2"  # nasal is on the left in a left eye
    np.testing.assert_allclose(as_read, [row[f"retina_{sector}_um"] for sector in sectors], atol=0.51)

    page.keyboard.press("m")
    expect(page.locator("#table tr", has_text="Fluid in")).to_contain_text(f"{row['fluid_1_mm3']:.3f}")
    page.keyboard.press("PageDown")
    page.click("#centre")
    expect(page.locator("#causes")).to_contain_text("slice 16, A-scan 64, as you chose")
    chosen = octstream.measure(path, fovea=(16, 64))
    expect(page.locator("#headline")).to_contain_text(f"{shown(chosen['retina_c_um'])}µm")

    visit(page, stored, "ring", 0)
    expect(page.locator("#headline")).to_contain_text(
        f"NFL{shown(octstream.measure(stored.store / 'ring.ome.zarr')['rnfl_g_um'])}"
    )
