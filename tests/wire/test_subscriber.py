import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import octstream
from octstream import PreviewMessage, SliceMessage, StatusMessage, Subscriber, VolumeMessage
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, retina, wait_for

EXAMPLE = Path(__file__).parents[2] / "docs/examples/thickness_service.py"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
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
    for field in ("enhanced", "boundaries", "labels"):
        np.testing.assert_array_equal([getattr(last[n], field) for n in range(len(volume))], getattr(expected, field))


def test_a_late_subscriber_sees_every_slice(daemon):
    for index in range(8):
        daemon.send("late", index, retina()[index], count=12)
    daemon.until("slice", volume="late", index=3)
    with Subscriber(daemon.publish, store=daemon.store) as subscriber:
        daemon.scan("late", retina(), range(8, 12), count=12)
        done, slices = read_volume(subscriber)
        assert done == VolumeMessage("late", "late.ome.zarr", "complete", 12, 0, 0)
        assert_final(slices, retina())
        assert subscriber.receive(0.2) is None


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


def test_another_folder_is_never_taken_for_the_daemons(daemon, tmp_path):
    with Subscriber(daemon.publish, store=tmp_path, topics=["volume", "status"]) as subscriber:
        with pytest.warns(UserWarning, match="not the daemon's store folder"):
            subscriber.receive(60)
        daemon.scan("afar", retina()[:1])
        assert next(message for message in subscriber if isinstance(message, VolumeMessage)).volume == "afar"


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
