import numpy as np
import pytest

import octstream
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, assert_equals_offline


@pytest.mark.parametrize("method", ["ssr", "msbtd"])
def test_whole_passes_with_a_blink_equal_the_offline_stack(tmp_path, method):
    eye = Phantom(18, 96, 64)
    frames = np.array([[eye.frame(index, repeat) for repeat in range(3)] for index in range(18)])
    frames[16, 0] = Phantom.speckled(np.full((96, 64), 86.0), np.random.default_rng(0))
    with Daemon(tmp_path, "--method", method) as daemon:
        for repeat in range(3):
            for index in range(18):
                daemon.send("eye", index, frames[index, repeat], repeat=repeat, repeats=3, count=18)
            if repeat == 1:
                daemon.until("slice")  # so that the last pass has results to overturn
        daemon.end("eye", 18)
        assert daemon.until("volume")["state"] == "complete"
    path = daemon.store / "eye.ome.zarr"
    assert_equals_offline(path, frames.reshape(-1, 96, 64), method=method, repeats=3)
    assert [octstream.open(path).notes(index)["left_out"] for index in (15, 16)] == [[], [0]]
