import numpy as np
import pytest

import octstream
from octstream.pipeline.job import Job
from octstream.pipeline.recipe import Recipe
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, assert_equals_offline, retina


@pytest.mark.parametrize("repeated", ["first", "last", "never"])
def test_msbtd_live_equals_offline(tmp_path, repeated):
    eye = Phantom(5, 96, 64)
    repeats = [(2, repeat) for repeat in range(1 if repeated == "never" else 4)]
    singles = [(index, 0) for index in (0, 1, 3, 4)]
    with Daemon(tmp_path, "--method", "msbtd", topics=("slice", "volume", "preview")) as daemon:
        for group in (repeats, singles) if repeated == "first" else (singles, repeats):
            for index, repeat in group:
                daemon.send(
                    "eye", index, eye.frame(index, repeat), repeat=repeat, repeats=len(group) if index == 2 else 1
                )
            if repeated != "first" and group is singles:
                daemon.until("preview", index=4, enhanced=False)
                assert not [header for header in daemon.heard if header["type"] == "slice"]
        daemon.end("eye", 5)
        assert daemon.until("volume")["state"] == "complete"
    stored = octstream.open(daemon.store / "eye.ome.zarr")
    offline = Job(Recipe.load(method="msbtd"), stored.acquisition, stored)
    assert stored.count(2) == len(repeats)
    for index in range(5):
        np.testing.assert_equal(vars(stored.slice(index)), vars(offline.compute(index)))


def test_a_reference_is_used_at_once_and_kept(tmp_path):
    reference = Phantom(5, 96, 80).clean(2).astype(np.uint8)
    np.save(tmp_path / "reference.npy", reference)
    with Daemon(tmp_path, "--method", "msbtd", "--reference", tmp_path / "reference.npy") as daemon:
        daemon.send("eye", 0, retina()[0])
        daemon.until("slice")
        daemon.kill()
        daemon.options = []
        daemon.start()
        daemon.scan("eye", retina()[:3])
    assert_equals_offline(daemon.store / "eye.ome.zarr", retina()[:3], method="msbtd", reference=reference)
