"""A disk that is full, read-only, failing or emptied."""

import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest

import octstream
from tests import patches
from tests.rig import Daemon, assert_equals_offline, retina, wait_for


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not allowed; the test with a limit on file size covers this")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def ride_out(daemon, break_disk, mend_disk, cause):
    path = daemon.store / "eye.ome.zarr"
    for index in range(5):
        daemon.send("eye", index, retina()[index])
    wait_for(lambda: path.exists() and octstream.open(path).state[:5].all())
    break_disk()
    for index in range(5, 12):
        daemon.send("eye", index, retina()[index])
    daemon.end("eye", 12)
    wait_for(lambda: (reply := daemon.get("/healthz"))[0] == 503 and cause in reply[1].decode())
    assert cause in daemon.status(healthy=False)["problem"]
    daemon.status(healthy=False)
    assert not [header for header in daemon.heard if header["type"] == "volume"]
    assert octstream.open(path).attributes["state"] == "open"
    np.testing.assert_array_equal(octstream.open(path).raw[:5], retina()[:5])

    mend_disk()
    assert daemon.until("volume")["state"] == "complete"
    wait_for(lambda: daemon.get("/healthz")[0] == 200)
    assert_equals_offline(path, retina())


def test_a_full_disk(tmp_path, small_disk):
    def fill():
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(9 * 2**20))

    with Daemon(tmp_path) as daemon:
        assert daemon.logged("nearly full") and daemon.metric("disk_low") == 1
        ride_out(daemon, fill, (small_disk / "filler").unlink, "No space left")


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit")
def test_writes_that_are_cut_short(tmp_path):
    with Daemon(tmp_path, "--warn-free-gb", 1e6) as daemon:
        assert daemon.logged("nearly full") and daemon.metric("disk_free_bytes") > 0
        usual = daemon.process.rlimit(psutil.RLIMIT_FSIZE)

        def limit(size):
            daemon.process.rlimit(psutil.RLIMIT_FSIZE, (size, usual[1]))

        ride_out(daemon, lambda: limit(100), lambda: limit(usual[0]), "File too large")

        limit(100)
        daemon.send("lost", 0, retina()[0])
        daemon.status(unstored=1)
        assert daemon.stop() == 1


@pytest.mark.parametrize(("fault", "cause"), [("fsync EIO", "Input/output error"), ("open EROFS", "Read-only")])
def test_a_failing_or_read_only_disk(tmp_path, fault, cause):
    flag = tmp_path / "fault"
    with Daemon(tmp_path, patches=[partial(patches.failing_disk, flag)]) as daemon:
        ride_out(daemon, lambda: flag.write_text(fault), lambda: flag.write_text(""), cause)


@pytest.mark.skipif(sys.platform == "win32", reason="the lock file cannot be deleted")
def test_stores_that_are_deleted_under_the_daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        for gone in (daemon.store / "a.ome.zarr", daemon.store):
            daemon.send(name := gone.name[0], 0, retina()[0])
            daemon.until("slice", volume=name)
            gone.rename(tmp_path / "bin")
            shutil.rmtree(tmp_path / "bin")
            done = daemon.scan(name, retina(seed=1)[:4], [1, 2, 3])
            assert (done["state"], done["missing"]) == ("incomplete", 1)
            assert octstream.open(daemon.store / done["path"]).state.tolist() == [0, 2, 2, 2]
            wait_for(lambda: daemon.get("/healthz")[0] == 200)
