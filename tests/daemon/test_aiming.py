import numpy as np
import pytest

import octstream
from tests.rig import Daemon, assert_equals_offline, retina


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("aiming"), topics=("slice", "volume", "preview")) as daemon:
        yield daemon


def files(daemon):
    return {path: path.stat().st_size for path in daemon.store.rglob("*.ome.zarr/**/*")} | dict.fromkeys(
        daemon.store.iterdir()
    )


def aim(daemon, name, index, frame, **fields):
    daemon.send(name, index, frame, record=False, **fields)
    message = daemon.until("slice", volume=name, index=index)
    return message, np.frombuffer(message["parts"][0], frame.dtype).reshape(message["shape"])


@pytest.mark.parametrize("step", [0, 1])
def test_each_frame_is_answered_at_once_and_nothing_is_stored(daemon, step):
    before, name = files(daemon), f"aim-{step}"
    for n, frame in enumerate(retina()[:5]):
        message, image = aim(daemon, name, 10**12 + step * n, frame, time_ns=n)
        assert (message["record"], message["path"], message["time_ns"]) == (False, None, n)
    expected = octstream.enhance(retina()[:5])
    np.testing.assert_array_equal(image, expected.enhanced[-1])
    assert all(message[key] == expected.notes[-1][key] for key in ("signal_db", "retina_row", "flags"))
    daemon.status(open=0)
    assert any(each["type"] == "preview" and each["volume"] == name for each in daemon.heard)
    assert files(daemon) == before and b"aim" not in daemon.get("/api/volumes")[1]


def test_another_scan_starts_another_window(daemon):
    alone = octstream.enhance(retina()[1]).enhanced[0]
    aim(daemon, "next", 0, retina()[0], scan_id="a")
    np.testing.assert_array_equal(aim(daemon, "next", 0, retina()[1], scan_id="b")[1], alone)
    assert aim(daemon, "next", 0, retina()[1][:, :32], scan_id="b", upsample=2)[1].shape == (96, 64)


def test_backward_sweeps_are_turned(daemon):
    aim(daemon, "both", 0, retina()[0], bidirectional=True)
    image = aim(daemon, "both", 0, retina()[1][:, ::-1], bidirectional=True)[1]
    np.testing.assert_array_equal(image, octstream.enhance(retina()[:2]).enhanced[1])


def test_a_flood_ends_on_its_newest_frame_and_costs_no_recorded_one(daemon):
    for index, frame in enumerate(retina()):
        for _ in range(40):
            daemon.send("eye", index, retina(seed=1)[index], record=False)
        daemon.send("eye", index, frame)
    daemon.send("eye", 99, retina()[0], record=False)
    daemon.end("eye", 12)
    assert daemon.until("volume", volume="eye")["state"] == "complete"
    assert_equals_offline(daemon.store / "eye.ome.zarr", retina())
    if not any(each["type"] == "slice" and each["index"] == 99 for each in daemon.heard):
        daemon.until("slice", index=99)
    assert daemon.metric("frames_unrecorded_total") > 480


def test_a_daemon_whose_method_must_learn_first_still_aims(tmp_path):
    with Daemon(tmp_path, "--method", "msbtd") as daemon:
        np.testing.assert_array_equal(aim(daemon, "aim", 0, retina()[0])[1], octstream.enhance(retina()[0]).enhanced[0])
