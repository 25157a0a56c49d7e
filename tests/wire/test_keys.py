import contextlib
import os
import urllib.error
import urllib.request
from http.cookiejar import CookieJar

import pytest
from click.testing import CliRunner

from octstream import DeliveryError, InputError, Sender, Subscriber
from octstream.cli import main
from tests.rig import Daemon, retina


@pytest.fixture
def keys(tmp_path):
    assert CliRunner().invoke(main, ["keys", str(tmp_path / "keys"), "scanner", "service", "former"]).exit_code == 0
    (tmp_path / "keys/allowed/former.pub").unlink()
    return tmp_path / "keys"


def test_keys_are_private_and_never_replaced(keys):
    before = {path: path.read_bytes() for path in keys.rglob("*.*")}
    assert CliRunner().invoke(main, ["keys", str(keys), "scanner", "new"]).exit_code == 0
    assert {path: path.read_bytes() for path in before} == before
    assert (keys / "clients/new.key").exists() and (keys / "allowed/new.pub").exists()
    assert os.name != "posix" or not any(path.stat().st_mode & 0o077 for path in keys.rglob("*"))
    assert CliRunner().invoke(main, ["keys", str(keys), "../out"]).exit_code == 2
    with pytest.raises(InputError, match="not the right kind of key"):
        Subscriber(key=keys / "daemon.key")


def test_a_key_that_was_shut_out_is_never_let_in_again(keys):
    old = (keys / "clients/former.key").read_text()
    again = CliRunner().invoke(main, ["keys", str(keys), "former"])
    assert again.exit_code == 2 and "former was shut out" in again.output
    (keys / "clients/former.key").unlink()
    assert CliRunner().invoke(main, ["keys", str(keys), "former"]).exit_code == 0
    assert (keys / "allowed/former.pub").read_text() not in old


@pytest.mark.parametrize("end", [Sender, Subscriber])
def test_a_port_past_the_last_does_not_wrap_round(end):
    with pytest.raises(InputError, match="Port out of range"):
        end("tcp://127.0.0.1:99999")


def test_nothing_listens_beyond_loopback_without_keys():
    for url in ("tcp://0.0.0.0:0", "tcp://*:0"):
        with pytest.raises(InputError, match="takes CURVE keys"):
            Sender(url)


def test_only_allowed_clients_and_the_token_are_served(tmp_path, keys):
    token = (keys / "http.token").read_text().strip()
    options = "--keys", keys, "--token-file", keys / "http.token"
    with Daemon(tmp_path, *options, scanner=False, topics=None) as daemon, contextlib.ExitStack() as stack:
        barred = [None, keys / "clients/former.key"]
        outsiders = [stack.enter_context(Subscriber(daemon.publish, topics=["status"], key=key)) for key in barred]
        for key in barred:
            with pytest.raises(DeliveryError, match="no daemon"), Sender(daemon.source, timeout=0.7, key=key) as sender:
                sender.send("intruder", 0, retina()[0])
        with Subscriber(daemon.publish, topics=["volume"], history=True, key=keys / "clients/service.key") as service:
            with Sender(daemon.source, key=keys / "clients/scanner.key") as sender:
                sender.play("eye", retina()[:3])
            assert service.receive(60).path == "eye.ome.zarr"
        for outsider in outsiders:
            assert outsider.receive(0.1) is None

        for path in ("/api/volumes", "/metrics", "/", "/?token=wrong"):
            assert daemon.get(path)[0] == daemon.get(path, Authorization="Bearer wröng")[0] == 401
        assert daemon.get("/api/volumes", Authorization=f"Bearer {token}")[0] == 200
        cookies = urllib.request.HTTPCookieProcessor(CookieJar())
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        with contextlib.suppress(urllib.error.HTTPError):
            browser.open(f"http://{daemon.http}/?token={token}").close()
        assert b"eye.ome.zarr" in browser.open(f"http://{daemon.http}/api/volumes").read()
        assert token not in daemon.log.read_text()
