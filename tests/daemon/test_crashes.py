"""kill -9, power cuts and clean stops."""

import os
import random
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

import octstream
from tests import patches
from tests.rig import Daemon, assert_equals_offline, retina, wait_for


def unsynced(folder, store):
    synced = set((folder / "synced").read_text().splitlines())
    return [
        path for path in (store, *store.rglob("*")) if f"{path.stat().st_ino} {path.stat().st_mtime_ns}" not in synced
    ]


def test_kill_after_kill_loses_nothing_that_a_sender_sent(tmp_path):
    volume, allowed, chance = retina(120), threading.Semaphore(0), random.Random(0)

    def frames(sender):
        for frame in volume:
            while not allowed.acquire(timeout=0.05):
                sender.flush()
            yield frame

    def scanner():
        with octstream.Sender(daemon.source, timeout=None) as sender:
            sender.play("eye", frames(sender), rate=200)

    with Daemon(tmp_path, "--idle", 1000, scanner=False) as daemon:
        (thread := threading.Thread(target=scanner, daemon=True)).start()
        expected = octstream.enhance(volume)
        for _ in range(4):
            allowed.release(25)
            for _ in range(chance.randint(1, 12)):
                daemon.until("slice")
            daemon.kill()
            stored = octstream.open(daemon.store / "eye.ome.zarr")
            for index in stored.held():
                np.testing.assert_array_equal(stored.plane("raw/0", index), volume[index])
            announced = {header["index"] for header in daemon.heard if header["type"] == "slice"}
            for index in announced | set(np.flatnonzero(stored.state == 2)):
                assert stored.slice(index).enhanced.any()
                if (
                    all(neighbour in stored.held() for neighbour in range(index - 2, index + 3))
                    and stored.state[index] == 2
                ):
                    np.testing.assert_array_equal(stored.slice(index).enhanced, expected.enhanced[index])
            daemon.start()
        allowed.release(20)
        assert daemon.until("volume")["state"] == "complete"
        thread.join()
    assert [path.name for path in daemon.store.glob("*.zarr")] == ["eye.ome.zarr"]
    assert not list(daemon.store.rglob("*.partial"))
    assert_equals_offline(daemon.store / "eye.ome.zarr", volume)


def test_a_late_frame_that_no_sync_saw_still_changes_its_neighbours(tmp_path):
    path = tmp_path / "scans/eye.ome.zarr"
    with Daemon(tmp_path, "--strength", 0.5, "--idle", 1000) as daemon:
        for index in (0, 1, 2, 4, 5, 6):
            daemon.send("eye", index, retina()[index], count=7)
        wait_for(lambda: path.exists() and octstream.open(path).state.tolist() == [2, 2, 2, 0, 2, 2, 2])
        daemon.kill()
        daemon.patches = [patches.no_work, patches.no_sync]
        daemon.start()
        daemon.send("eye", 3, retina()[3], count=7)
        daemon.status(received=1)
        daemon.kill()
        assert octstream.open(path).state[3] == 0

        # The silence counts across the restart, and the volume keeps the strength that it began with.
        os.utime(path / "raw/0", (time.time() - 600,) * 2)
        daemon.patches, daemon.options = [], ["--idle", "500"]
        daemon.start()
        wait_for(lambda: octstream.open(path).attributes["state"] == "complete")
    assert_equals_offline(path, retina()[:7], strength=0.5)


@pytest.mark.skipif(os.name != "posix", reason="folders cannot be synced")
def test_a_power_cut_takes_only_what_came_after_the_last_sync(tmp_path):
    path = tmp_path / "scans/cut.ome.zarr"
    with Daemon(tmp_path, "--idle", 1000, patches=[partial(patches.witness_syncs, tmp_path)]) as daemon:
        daemon.send("whole", 0, retina()[5], repeat=1, repeats=2, time_ns=1)
        daemon.scan("whole", retina()[:5], time_ns=2)
        assert unsynced(tmp_path, daemon.store / "whole.ome.zarr") == []

        for index in range(6):
            daemon.send("cut", index, retina()[index], count=12, time_ns=index)
        wait_for(lambda: path.exists() and octstream.open(path).state[:6].all())
        (tmp_path / "cut").touch()
        for index in range(6, 10):
            daemon.send("cut", index, retina()[index], count=12)
        daemon.status(received=16)
        daemon.kill()
        torn = [file for file in unsynced(tmp_path, path) if file.is_file()]
        assert len(torn) >= 4
        for number, file in enumerate(torn):  # file systems leave them empty, or of full size and blank
            file.write_bytes(bytes(file.stat().st_size * (number % 2)))

        daemon.patches = []
        daemon.start()
        daemon.end("cut", 12)
        assert daemon.until("volume").items() >= {"state": "incomplete", "missing": 6, "failed": 0}.items()
    stored, expected = octstream.open(path), octstream.enhance(retina()[:6])
    np.testing.assert_array_equal(stored.raw[:], np.concatenate([retina()[:6], np.zeros_like(retina()[6:])]))
    np.testing.assert_array_equal(stored.enhanced[:][:6], expected.enhanced)
    assert stored.time_ns[:7].tolist() == [0, 1, 2, 3, 4, 5, -1]


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_stores_all_that_came_and_leaves_the_volume_open(tmp_path, stop):
    with Daemon(tmp_path, "--idle", 1000, patches=[patches.store_only_when_stopping]) as daemon:
        for index in range(10):
            daemon.send("eye", index, retina()[index])
        wait_for(lambda: daemon.metric('stage_seconds_count{stage="receive"}') == 10)
        daemon.process.send_signal(stop)
        assert daemon.process.wait(60) == 0
        stored = octstream.open(daemon.store / "eye.ome.zarr")
        assert (list(stored.held()), stored.attributes["state"]) == (list(range(10)), "open")
        assert "Traceback" not in daemon.log.read_text()
        daemon.patches = []
        daemon.start()
        assert daemon.scan("eye", retina(), [9, 10, 11])["path"] == "eye.ome.zarr"
    assert_equals_offline(daemon.store / "eye.ome.zarr", retina())


def test_a_volume_that_a_restart_finishes_at_once_is_still_heard(tmp_path):
    path = tmp_path / "scans/eye.ome.zarr"
    with Daemon(tmp_path, "--idle", 1000) as daemon:
        daemon.send("eye", 0, retina()[0], count=1)
        wait_for(lambda: path.exists() and octstream.open(path).state[0] == 2)
        daemon.kill()
        daemon.options = ["--idle", "0.01"]
        daemon.patches = [partial(patches.announce_after, tmp_path / "reconnected")]
        daemon.subscriber.disconnect(daemon.publish)
        daemon.launch()
        wait_for(lambda: daemon.logged("sealed without"))
        daemon.subscriber.connect(daemon.publish)
        assert daemon.status(healthy=True)["complete"] == 0
        (tmp_path / "reconnected").touch()
        assert daemon.until("volume")["state"] == "complete"


def test_silence_seals_a_volume_and_its_name_then_starts_another(tmp_path):
    with Daemon(tmp_path, "--idle", 0.3) as daemon:
        daemon.send("eye", 0, retina()[0], count=3)
        assert daemon.until("volume").items() >= {"state": "incomplete", "count": 3, "missing": 2}.items()
        daemon.send("eye", 0, retina()[0])
        unended = {"path": "eye~2.ome.zarr", "state": "incomplete", "count": 1, "missing": 0, "open_ended": True}
        assert daemon.until("volume").items() >= unended.items()
        daemon.end("lost", 5)
        assert wait_for(lambda: daemon.logged("not open"))[0].items() >= {"volume": "lost", "count": 5}.items()


def test_a_start_looks_at_no_finished_store_and_survives_a_damaged_one(tmp_path):
    with Daemon(tmp_path, env={"PYTHONUNBUFFERED": "1"}) as daemon:
        daemon.scan("finished", retina()[:2])
        daemon.send("damaged", 0, retina()[0])
        daemon.status(received=3)
        daemon.kill()
        (daemon.store / "damaged.ome.zarr/zarr.json").write_bytes(b"")
        daemon.patches = [patches.print_what_is_opened]
        daemon.start()
        looked = [line for line in daemon.log.read_text().splitlines() if line.startswith("looked at")]
        assert any("damaged.ome.zarr" in line for line in looked)
        assert not any("finished.ome.zarr" in line or line.endswith("scans") for line in looked)
        assert daemon.logged("damaged")[0]["path"] == "damaged.ome.zarr"
        assert daemon.scan("damaged", retina()[:2])["path"] == "damaged~2.ome.zarr"
