"""The page in Chromium, beside a daemon and its scanner."""

import re
from functools import partial

import numpy as np
from playwright.sync_api import expect

import octstream
from octstream.simulate.phantom import Phantom
from tests.patches import fail_at_slice
from tests.rig import Daemon, retina, wait_for
from tests.viewer.rig import coloured, likeness, pixels, showing, visit


def test_a_scan_from_the_empty_page_to_a_lost_daemon(page, tmp_path):
    def mapped_share():
        return (pixels(page, "enface")[..., 0] > 30).any(axis=1).mean()

    with Daemon(tmp_path, "--idle", 600, patches=[partial(fail_at_slice, 9)]) as daemon:
        page.goto(f"http://{daemon.http}/")
        expect(page.locator("#notice")).to_contain_text(f"B-scans from {daemon.source} will appear here")
        expect(page.locator("#link")).to_have_text("Ready")
        page.select_option("#slab", "whole")

        daemon.send("eye", 0, retina()[0] // 8, count=12)  # a dim frame, which must not decide the greys
        showing(page, "eye", 0)
        for index in (1, 2, 4, 5):
            daemon.send("eye", index, retina()[index], count=12)
        expect(page.locator("#missing")).to_have_text("1")
        expect(page.locator("#download")).to_be_disabled()
        expect(page.locator("#banner")).to_contain_text(re.compile(r"has stalled\s*5 of 12 frames have come"))
        expect(page.locator("#link")).to_have_text("Stalled after 5 frames")
        showing(page, "eye", 5)
        assert (pixels(page) == 255).mean() < 0.02
        wait_for(lambda: 0.25 < mapped_share() < 0.5)
        page.evaluate("new MutationObserver(() => (window.dipped = true)).observe(missing, {childList: true})")
        daemon.scan("eye", retina(), order=range(6, 12))
        expect(page.locator("#facts")).to_contain_text("12 slices · 1 missing · 1 raw only")
        expect(page.locator("#reasons")).to_contain_text("Frames are missing")
        wait_for(lambda: 0.7 < mapped_share() < 0.95)
        assert not page.evaluate("window.dipped")

        page.locator("#slice").fill("9")
        expect(page.locator("#left")).to_have_text("Raw: it could not be enhanced")
        expect(page.locator("#divider")).to_be_hidden()
        assert likeness(pixels(page), retina()[9]) > 0.9
        page.locator("#slice").fill("3")
        expect(page.locator("#notice")).to_contain_text("Slice 3 is missing")
        assert not pixels(page).any()
        page.keyboard.press("l")
        daemon.scan("next", retina()[:1])
        showing(page, "next", 0)
        expect(page.locator("#missing")).to_have_text("0")
        expect(page.locator("#volumes li")).to_have_count(2)

        daemon.kill()
        expect(page.locator("#alarm")).to_contain_text("does not answer")
        daemon.start()
        expect(page.locator("#alarm")).to_be_hidden()


def test_aiming_is_marked_as_not_recorded_and_keeps_the_last_verdict_in_sight(page, daemon):
    daemon.scan("before", retina()[:2])
    frame = Phantom(1, 160, 128).frame(0)
    page.goto(f"http://{daemon.http}/")
    wait_for(
        lambda: daemon.send("line", 0, frame, record=False) or page.get_attribute("#stage", "data-showing") == "aim"
    )
    message = daemon.until("slice", volume="line")
    assert "line · not recorded" in page.title() and page.locator("#download").is_disabled()
    wait_for(
        lambda: daemon.send("line", 0, frame, record=False) or page.inner_text("#verdict") == "Aiming: not recorded"
    )
    assert abs(int(page.inner_text("#signal").removesuffix(" dB")) - message["signal_db"]) < 2
    assert abs(int(page.inner_text("#height").removesuffix("% down")) - message["retina_row"] / 1.6) < 2
    page.locator("#divider").press("End")
    page.keyboard.press("o")
    assert likeness(pixels(page), frame) > 0.9
    expect(page.locator("#verdict")).to_have_text("Aiming has stopped")
    page.click("#previous")
    showing(page, "before", 1)


def test_a_services_labels_appear_on_the_slice_that_is_being_looked_at(page, daemon):
    path = daemon.store / daemon.scan("labelled", retina()[:2])["path"]
    visit(page, daemon, "labelled", 1)
    for key in "of":
        page.keyboard.press(key)
    volume, mask = octstream.open(path), np.zeros((96, 64), "u1")
    volume.write_labels("lesions", 0, mask)
    expect(page.get_by_role("button", name="lesions")).to_be_visible()
    mask[24:48, 32:48] = 1
    volume.write_labels("lesions", 1, mask)
    wait_for(lambda: coloured(pixels(page)).any())
    tinted = coloured(pixels(page))
    places = np.argwhere(tinted) / tinted.shape
    np.testing.assert_allclose([places.min(axis=0), places.max(axis=0)], [[0.25, 0.5], [0.5, 0.75]], atol=0.02)
    page.get_by_role("button", name="lesions").click()
    assert not coloured(pixels(page)).any()


def test_an_undeclared_bidirectional_scan_is_warned_of(page, daemon):
    frames = Phantom(12, 160, 128, tilt=0.05, centre_um=(1000, 0)).volume()
    frames[1::2] = frames[1::2, :, ::-1]
    daemon.scan("swept", frames)
    visit(page, daemon, "swept")
    expect(page.locator("#banner")).to_contain_text("bidirectional")


def test_a_long_volume_with_few_frames(page, daemon):
    for index in (0, 9_999):
        daemon.send("long", index, retina()[0])
    daemon.end("long", 10_000)
    daemon.until("volume", volume="long")
    visit(page, daemon, "long", 0)
    expect(page.locator("#facts")).to_contain_text("10,000 slices · 9,998 missing")
    expect(page.locator("#reasons")).to_contain_text("1–9998")
    page.keyboard.press("End")
    showing(page, "long", 9_999)
