"""Finding, bookmarking and saving a volume in Chromium, and never getting another in its place."""

import json
import re
import shutil
import unicodedata

import numpy as np
import tifffile
from playwright.sync_api import expect

from tests.rig import retina
from tests.viewer.rig import EYE, View, pixels, showing, store, visit

HOSTILE = '<img src=x onerror="document.title=1">"\'#?%2F../\u202e' + "W" * 400
LONG = "Study of the natural history of diabetic macular oedema, site 4, " * 3


def test_names_are_found_told_apart_and_stay_text(page, stored, tmp_path):
    root = json.loads((stored.store / "bare.ome.zarr/zarr.json").read_text())
    names = [f"subject {number} {eye}" for number in range(995) for eye in ("OD", "OS")]
    names += [unicodedata.normalize("NFD", "René"), "Rene", "René 2", LONG + "OD", LONG + "OS"]
    for number, name in enumerate(names):  # the list reads no more of a store than this
        root["attributes"]["octstream"] |= {"volume": name, "uid": str(number), "created": "2012-12-12T12:00:00+00:00"}
        (folder := tmp_path / f"{number}.ome.zarr").mkdir()
        (folder / "zarr.json").write_text(json.dumps(root))
    (tmp_path / "torn.ome.zarr").mkdir()
    (tmp_path / "torn.ome.zarr/zarr.json").write_text("{")
    store(tmp_path / "12/hostile.ome.zarr", retina()[:1], volume=HOSTILE)

    with View(tmp_path) as view:
        page.goto(f"http://{view.http}/")
        showing(page, "12/hostile", 0)  # the newest, since there is no scanner to follow
        expect(page.locator("#total")).to_have_text("1,997")
        expect(page.locator("#volumes li")).to_have_count(100)
        expect(page.locator("#name")).to_contain_text(f"12 / {HOSTILE[:60]}".replace("\u202e", "\ufffd"))
        assert "<img" in page.title() and page.locator("img").count() == 1
        assert page.evaluate("document.body.scrollWidth") == 1280
        expect(page.locator("#live")).to_be_hidden()

        def found(query):
            page.fill("#filter", query)
            return page.locator("#volumes bdi").all_inner_texts()

        assert found("subject 12 OS") == found("os SUBJECT_012") == ["subject 12 OS"]
        assert found("subj 12") == ["subject 12 OD", "subject 12 OS"] or found("subj 12") == [
            "subject 12 OS",
            "subject 12 OD",
        ]
        assert found("René") == names[-5:-2] and found("rene")[-1] == "René 2" and found("Rene")[0] == "Rene"
        assert len(found("2012-12 subject 7")) == 2 and not found("2013-12 subject 7")
        assert {name[-2:] for name in found("natural")} == {"OD", "OS"}
        assert page.evaluate(
            "[...document.querySelectorAll('#volumes li')].every((item) => item.scrollWidth <= item.clientWidth)"
        )
        page.keyboard.press("Enter")  # which of the two is not plain
        expect(page.locator("#volumes [aria-selected=true]")).to_have_count(0)
        assert found("torn") == ["torn.ome.zarr"] and "Cannot be read" in page.inner_text("#volumes")
        found("subject 12 OS")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("This volume cannot be shown")
        expect(page.locator("#name")).to_have_text("subject 12 OS")
        assert page.title().startswith("subject 12 OS · 2012-12-1")


def test_back_returns_to_the_volume_before_and_no_picture_outlasts_its_name(page, stored):
    visit(page, stored, "bare")
    for key, index in [("ArrowRight", 7), ("End", 11), ("PageUp", 1)]:
        page.keyboard.press(key)
        showing(page, "bare", index)
    expect(page).to_have_url(re.compile("slice=1$"))
    held = []
    page.route("**/api/**", lambda route: held.append(route))  # as on a link that has stopped
    page.locator("#volumes li", has_text="spoiled").click()
    expect(page.locator("#name")).to_have_text("spoiled")
    assert not any(pixels(page, canvas).any() for canvas in ("bscan", "enface", "thickness"))
    assert page.locator("#banner").is_hidden() and page.locator("#download").is_disabled()
    for route in held:
        route.continue_()
    page.unroute("**/api/**")
    showing(page, "spoiled", 20)
    page.go_back()
    showing(page, "bare", 1)
    page.go_forward()
    showing(page, "spoiled", 20)


def test_a_bookmark_the_list_and_the_menu_follow_a_store_and_not_its_path(page, stored):
    first = store(stored.store / "reused/eye.ome.zarr", retina()[:2], volume="patient A")
    visit(page, stored, "reused/eye", 1)
    expect(page).to_have_url(re.compile(r"uid=\w+&slice=1$"))
    bookmark = page.url
    page.goto("about:blank")
    moved = first.rename(first.with_name("moved.ome.zarr"))
    store(first, retina()[2:4], volume="patient B")
    page.goto(bookmark)
    showing(page, "reused/moved", 1)
    expect(page.locator("#name")).to_have_text("reused / patient A")

    page.click("#download")
    shutil.rmtree(moved)
    store(moved, retina()[4:6], volume="patient C")
    expect(page.locator("#notice")).to_contain_text("Another scan now has its name")
    assert not pixels(page).any()
    page.get_by_role("button", name="Raw volume").click()
    expect(page.locator("#transfers")).to_contain_text("Not saved: Raw volume of reused / patient A. It is no longer")
    expect(page.locator("#volumes li", has_text="patient C")).to_have_count(1)
    expect(page.locator("#volumes li", has_text="patient A")).to_have_count(0)


def test_a_download_keeps_its_name_and_one_that_fails_is_not_saved(page, stored):
    store(stored.store / "12_00~0123.ome.zarr", retina()[:1]).rename(path := stored.store / "眼 12.00.ome.zarr")
    visit(page, stored, "眼 12.00", 0)
    page.click("#download")
    with page.expect_download() as download:
        page.get_by_role("button", name="Raw volume").click()
    assert download.value.suggested_filename == "眼 12.00-raw.ome.tif"
    np.testing.assert_array_equal(tifffile.imread(download.value.path()).squeeze(), retina()[0])

    saved = []
    page.on("download", lambda download: saved.append(download))
    (path / "0/c.0.0.0").unlink()
    page.click("#download")
    page.get_by_role("button", name="Whole store").click()
    expect(page.locator("#transfers")).to_contain_text("damaged")
    visit(page, stored, EYE)
    page.route("**/download/**", lambda route: route.abort("connectionreset"))
    page.click("#download")
    page.get_by_role("button", name="Whole store").click()
    expect(page.locator("#transfers")).to_contain_text("cut short")
    assert not saved


def test_a_hidden_page_asks_for_nothing(page, stored):
    page.clock.install()
    visit(page, stored, "bare")
    hide = "(value) => { Object.defineProperty(document, 'hidden', {value, configurable: true});"
    hide += "document.dispatchEvent(new Event('visibilitychange')) }"
    asked = []
    page.evaluate(hide, True)
    page.on("request", lambda request: asked.append(request.url))
    for _ in range(20):
        page.clock.run_for(20_000)
    assert len(asked) < 6  # what was under way
    with page.expect_request("**/api/view?*"):
        page.evaluate(hide, False)
