import shutil
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import zmq

import octstream
from octstream import PreviewMessage, SliceMessage, StatusMessage, Subscriber, VolumeMessage
from octstream.model.outputs import OUTPUTS
from octstream.simulate.phantom import Phantom
from octstream.wire import subscriber as subscriber_module
from octstream.wire.keys import make_keys
from tests import patches
from tests.rig import Daemon, free_address, retina, wait_for

EXAMPLE = Path(__file__).parents[2] / "docs/examples/thickness_service.py"
TOKEN = "t" * 20


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / "token").write_text(TOKEN + "\n")
    with Daemon(folder, "--token-file", folder / "token") as daemon:
        daemon.scan("early", retina()[:3])
        yield daemon


def read_volume(subscriber):
    slices = []
    while isinstance(message := subscriber.receive(60), SliceMessage):
        slices.append(message)
    assert isinstance(message, VolumeMessage)
    return message, slices


def assert_final(slices, volume):
    expected, last = octstream.enhance(volume), {message.index: message for message in slices}
    for field in OUTPUTS:
        np.testing.assert_array_equal([getattr(last[n], field) for n in range(len(volume))], getattr(expected, field))


def test_a_late_subscriber_sees_every_slice(daemon):
    for index in range(8):
        daemon.send("late", index, retina()[index], count=12)
    daemon.until("slice", volume="late", index=3)
    with Subscriber(daemon.publish, store=daemon.store) as subscriber:
        daemon.scan("late", retina(), range(8, 12), count=12)
        done, slices = read_volume(subscriber)
        assert astuple(done)[:6] == ("late", "late.ome.zarr", "complete", 12, 0, 0)
        stored = octstream.open(daemon.store / done.path)
        assert {message.uid for message in slices} == {done.uid} == {stored.uid}
        assert (done.verdict, done.reasons) == (stored.attributes["verdict"], stored.attributes["reasons"])
        steering = [(message.signal_db, message.retina_row, message.flags) for message in slices]
        notes = [stored.notes(message.index) for message in slices]
        assert steering[-1] == (notes[-1]["signal_db"], notes[-1]["retina_row"], notes[-1]["flags"])
        assert_final(slices, retina())
        assert subscriber.receive(0) is None


def test_what_a_slow_subscriber_lost_comes_from_the_store(daemon):
    with Subscriber(daemon.publish, store=daemon.store) as subscriber:
        for index in (0, 1, 3):
            daemon.send("lossy", index, retina()[index])
        stale = wait_for(lambda: subscriber.receive(0.1) or daemon.send("lossy", 4, retina()[4]))
        subscriber._socket.disconnect(daemon.publish)  # as when the daemon cuts off one that does not read
        daemon.scan("lossy", retina()[:5], [2, 4])
        daemon.scan("unheard", retina()[:2])
        subscriber._socket.connect(daemon.publish)
        for name, count in (("lossy", 5), ("unheard", 2)):
            done, slices = read_volume(subscriber)
            assert done.volume == name
            assert_final([stale] * (name == "lossy") + slices, retina()[:count])


def test_history_comes_first(daemon):
    with Subscriber(daemon.publish, history=True) as subscriber:
        done, slices = read_volume(subscriber)
    assert (done.volume, len(slices)) == ("early", 3)
    assert_final(slices, retina()[:3])


@pytest.fixture
def afar(monkeypatch):
    """As on another machine, where the daemon's path leads to no store folder."""
    monkeypatch.setattr(subscriber_module, "store_id", lambda _: "")


def test_from_afar_the_daemon_sends_what_was_missed(daemon, afar):
    everything = daemon.context.socket(zmq.SUB)
    for topic in (b"", b"?"):
        everything.subscribe(topic)
    everything.connect(daemon.publish)
    assert everything.poll(60_000)
    for index in range(8):
        daemon.send("afar", index, retina()[index], count=12)
    daemon.until("slice", volume="afar", index=3)
    with Subscriber(daemon.publish, history=True, raw=True, token=TOKEN) as subscriber:
        assert read_volume(subscriber)[0].volume == "early"
        daemon.scan("afar", retina(), range(8, 12), count=12)
        while (found := read_volume(subscriber))[0].volume != "afar":
            pass
    assert_final(found[1], retina())
    for message in found[1]:
        np.testing.assert_array_equal(message.raw, retina()[message.index])
    topics = set()
    while everything.poll(0):
        topics.add(everything.recv_multipart()[0])
    assert topics <= {b"slice", b"preview", b"volume", b"status"}


def test_without_the_token_nothing_stored_is_sent(daemon, afar):
    with Subscriber(daemon.publish, history=True, token="wrong", topics=["volume", "status"]) as subscriber:
        with pytest.warns(UserWarning, match="wants its token"):
            assert isinstance(subscriber.receive(60), StatusMessage)
        daemon.scan("tokenless", retina()[:1])
        assert next(message for message in subscriber if isinstance(message, VolumeMessage)).volume == "tokenless"


def test_under_keys_what_was_missed_comes_across_a_restart(tmp_path, afar):
    make_keys(tmp_path / "keys", ["service"])
    options = "--keys", tmp_path / "keys", "--plain-source"
    with Daemon(tmp_path, *options, topics=None, patches=[patches.copy_frames]) as daemon:
        frames = np.minimum(retina(70), 254)
        for index, frame in enumerate(frames):
            daemon.send("eye", index, frame)
        daemon.end("eye", 70)
        wait_for(lambda: daemon.metric("volumes_complete_total"))
        with Subscriber(daemon.publish, history=True, key=tmp_path / "keys/clients/service.key") as subscriber:
            first = subscriber.receive(60)
            daemon.kill()
            assert subscriber.receive(0.1) is None
            daemon.start()
            np.testing.assert_array_equal([each.enhanced for each in (first, *read_volume(subscriber)[1])], frames)


def test_another_folder_is_never_taken_for_the_daemons(daemon, tmp_path):
    with Subscriber(daemon.publish, store=tmp_path, topics=["volume", "status"], token=TOKEN) as subscriber:
        with pytest.warns(UserWarning, match="not the daemon's store folder"):
            subscriber.receive(60)
        daemon.scan("other", retina()[:1])
        assert next(message for message in subscriber if isinstance(message, VolumeMessage)).volume == "other"


def test_a_store_in_the_place_of_another_is_not_taken_for_it(daemon, tmp_path):
    with Subscriber(daemon.publish, store=daemon.store) as subscriber:
        subscriber._socket.disconnect(daemon.publish)
        first = daemon.scan("OD", retina()[:2])
        (daemon.store / first["path"]).rename(tmp_path / "first")
        second = daemon.scan("OD", retina(seed=1)[:3])
        assert second["path"] == "OD~2.ome.zarr"
        shutil.copytree(daemon.store / second["path"], daemon.store / first["path"])
        subscriber._socket.connect(daemon.publish)
        with pytest.warns(UserWarning, match="another is in its place"):
            done, slices = read_volume(subscriber)
        assert (done.uid, slices) == (first["uid"], [])
        assert_final(read_volume(subscriber)[1], retina(seed=1)[:3])


def test_a_tree_of_stores_is_replayed_without_a_daemon(daemon, tmp_path):
    shutil.copytree(daemon.store / "early.ome.zarr", tmp_path / "site/visit/a.ome.zarr")
    with Subscriber(None, store=tmp_path, raw=True) as subscriber:
        *slices, done = subscriber
    assert (done.path, done.state) == ("site/visit/a.ome.zarr", "complete")
    assert_final(slices, retina()[:3])
    np.testing.assert_array_equal([message.raw for message in slices], retina()[:3])
    with Subscriber(f"tcp://{free_address()}", store=tmp_path, history=True) as subscriber:
        assert read_volume(subscriber)[0] == done


def test_previews_and_status_are_typed(daemon):
    with Subscriber(daemon.publish, topics=["status", "preview"]) as subscriber:
        assert next(message for message in subscriber if isinstance(message, StatusMessage)).healthy
        daemon.scan("typed", retina()[:1])
        preview = next(each for each in subscriber if isinstance(each, PreviewMessage) and each.volume == "typed")
    assert preview.image.startswith(b"\xff\xd8")


def test_the_example_service_measures_thickness(daemon):
    eye = Phantom(5, 256, 256)
    daemon.scan("measured", eye.volume(), spacing_um=eye.spacing_um)
    with subprocess.Popen([sys.executable, EXAMPLE, daemon.publish], stdout=subprocess.PIPE, text=True) as service:
        try:
            line = next(line for line in service.stdout if line.startswith("measured"))
        finally:
            service.kill()
    true = np.mean([np.ptp(eye.boundaries(index), axis=0) for index in range(5)]) * eye.spacing_um[1]
    assert line.endswith("um over 5 slices\n") and float(line.split()[1]) == pytest.approx(true, rel=0.05)
    assert len(EXAMPLE.read_text().splitlines()) < 40
