"""The token and the Host header, as a browser and a program meet them."""

import http.client
import socket
import threading

import pytest
from playwright.sync_api import expect

from octstream.viewer import guard
from octstream.viewer.server import WebServer
from tests.rig import free_address
from tests.viewer.rig import View, showing

TOKENS = "a" * 20, "b" * 20


@pytest.fixture(scope="module")
def guarded(stored, tmp_path_factory):
    """Two viewers on one host, each with its own token."""
    folder = tmp_path_factory.mktemp("tokens")
    for token in TOKENS:
        (folder / token).write_text(token)
    first, second = (View(stored.store, "--token-file", folder / token, "--allow-host", "Clinic") for token in TOKENS)
    with first, second:
        yield first, second
    assert not any(token in view.output for view in (first, second) for token in TOKENS)


def test_a_link_on_another_site_signs_in_whatever_other_cookies_there_are(page, guarded):
    first, second = guarded
    foreign = {"prefs": '{"theme": "dark", "n": [1, 2]}', "who": "a b c"}
    page.context.add_cookies(
        [{"name": name, "value": value, "url": f"http://{first.http}"} for name, value in foreign.items()]
    )
    place = "#volume=bare.ome.zarr&slice=2"
    elsewhere = f"http://{second.http.replace('127.0.0.1', 'localhost')}/mail"  # to a browser, another site
    link = f'<a href="http://{first.http}/?token={TOKENS[0]}{place}">the scan</a>'
    page.route(elsewhere, lambda route: route.fulfill(body=link, content_type="text/html"))
    page.goto(elsewhere)
    page.click("a")
    showing(page, "bare", 2)
    assert "token" not in page.url

    page.goto(f"http://{second.http}/{place}")
    page.fill("#token", TOKENS[0])
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this viewer")
    page.fill("#token", TOKENS[1])
    page.keyboard.press("Enter")
    showing(page, "bare", 2)
    page.goto(f"http://{first.http}/{place}")  # the second did not sign the first out
    showing(page, "bare", 2)
    page.context.clear_cookies()
    expect(page.locator("#alarm")).to_contain_text("give the token again")


def test_nothing_of_a_scan_is_served_without_the_token_or_to_another_name(guarded):
    view, bearer = guarded[0], {"Authorization": f"bearer {TOKENS[0]}"}
    volume = "/api/volumes/bare.ome.zarr"
    for url in ("/", "/api/view", "/api/volumes", f"{volume}/slices/0", f"{volume}/download/raw.ome.tif"):
        status, body = view.get(f"{url}?token={TOKENS[1]}", Authorization=f"Bearer {TOKENS[1]}")
        assert status == 401 and b"--token-file" in body
        assert view.get(url, **bearer)[0] == view.get(url, Host="clinic:1", **bearer)[0] == 200
        status, body = view.get(url, Host="rebound.example", **bearer)
        assert status == 403 and b"--allow-host" in body
    assert view.get("/", Host="[", **bearer)[0] == 400


@pytest.mark.parametrize(
    ("method", "url", "status"), [("GET", "/", 200), ("GET", "/none", 404), ("POST", "/api/view", 405)]
)
def test_every_answer_has_the_protective_headers(stored, method, url, status):
    connection = http.client.HTTPConnection(stored.http)
    connection.request(method, url)
    answer = connection.getresponse()
    assert answer.status == status and "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]
    assert (answer.headers["Cache-Control"], answer.headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
    connection.close()


@pytest.mark.parametrize("limit", ["SILENT_S", "MOST_CONNECTIONS"])
def test_a_client_that_asks_nothing_or_is_one_too_many_is_hung_up_on(limit, monkeypatch):
    monkeypatch.setattr(guard, limit, 0)
    host, port = (address := free_address()).split(":")
    with WebServer(address, None, ()) as server:
        (serving := threading.Thread(target=server.serve, args=[[]])).start()
        try:
            with socket.create_connection((host, int(port)), timeout=20) as client:
                assert client.recv(1) == b""
        finally:
            server.stop()
            serving.join()
