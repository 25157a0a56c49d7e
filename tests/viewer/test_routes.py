import json
import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import numpy as np
import pytest

import octstream
from tests.rig import retina
from tests.viewer.rig import EYE, View, store


def arrays(server, url):
    status, body = server.get(url)
    assert status == 200, body
    offset = 4 + int.from_bytes(body[:4], "little")
    answer = json.loads(body[4:offset])
    for each in answer["arrays"]:
        offset += -offset % 8
        array = np.frombuffer(body, each["dtype"], np.prod(each["shape"]), offset).reshape(each["shape"])
        answer[each["name"]], offset = array, offset + array.nbytes
    return answer


@pytest.mark.parametrize("name", ["strip", "signed", "deep", "long", "linear", "holed", EYE])
def test_slices_and_rows_are_those_of_the_store(stored, name):
    volume, url = octstream.open(stored.store / f"{name}.ome.zarr"), f"/api/volumes/{quote(name)}.ome.zarr"
    answer = arrays(stored, f"{url}/slices/1")
    for key in ("raw", "enhanced", "boundaries", "confidence"):
        np.testing.assert_array_equal(answer[key], getattr(volume, key)[1])

    def values(query):
        return arrays(stored, f"{url}/rows?slices=1,0&{query}")["values"]

    enhanced, boundaries = volume.enhanced[:2][::-1].astype(float), volume.boundaries[:2][::-1]
    np.testing.assert_allclose(values("map=enface&slab=whole"), enhanced.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(values("map=section&ascan=20"), enhanced[:, :, 20], rtol=1e-5)
    thickness = (boundaries[:, 7] - boundaries[:, 0]) * (volume.spacing_um[1] or 1)
    np.testing.assert_allclose(values("map=thickness&layer=retina"), thickness, rtol=1e-5)


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("bare.ome.zarr/slices/12", 404),
        ("bare.ome.zarr/slices/0?uid=0123456789abcdef", 404),
        ("bare.ome.zarr/rows?map=enface&slices=12", 404),
        ("bare.ome.zarr/rows?map=enface&slices=-1", 400),
        ("bare.ome.zarr/rows?map=enface&slices=0&slab=ilm%2B10um:bruch", 400),
        ("bare.ome.zarr/rows?map=section&slices=0&ascan=64", 400),
        ("bare.ome.zarr/rows?slices=0", 400),
        ("bare.ome.zarr/measurements?fovea=99,0", 400),
        ("bare.ome.zarr/download/enhanced.dcm", 404),
        ("bare.ome.zarr/raw/slices/0", 400),
        ("old/scans/open.ome.zarr/download/raw.ome.tif", 400),
        ("none.ome.zarr/slices/0", 404),
        ("a%00/slices/0", 404),
        ("..%2F{name}%2Fbare.ome.zarr/slices/0", 404),
        ("{folder}/bare.ome.zarr/slices/0", 404),
        ("../../static/..%2Froutes.py", 404),
    ],
)
def test_what_is_not_there_or_cannot_be(stored, url, status):
    assert stored.get("/api/volumes/" + url.format(name=stored.store.name, folder=stored.store.as_posix()))[0] == status


def test_a_daemon_lists_and_serves_nested_stores_too(daemon, stored):
    shutil.copytree(stored.store / "site", daemon.store / "site")
    listed = {fields["path"]: fields for fields in json.loads(daemon.get("/api/volumes")[1])}
    volume = octstream.open(stored.store / f"{EYE}.ome.zarr")
    assert (listed[f"{EYE}.ome.zarr"]["uid"], listed[f"{EYE}.ome.zarr"]["verdict"]) == (
        volume.uid,
        volume.attributes["verdict"],
    )
    np.testing.assert_array_equal(
        arrays(daemon, f"/api/volumes/{quote(EYE, safe='')}.ome.zarr/slices/3")["raw"], volume.raw[3]
    )


def test_view_takes_one_store_whatever_its_name_and_writes_nothing(tmp_path):
    path = store(tmp_path / ("12.00" if os.name == "nt" else "12:00 \\ 100%.ome.zarr"), retina()[:2])
    store(tmp_path / "other.ome.zarr", retina()[:1])

    def files():
        return {file: file.stat().st_mtime_ns for file in (tmp_path, *tmp_path.rglob("*"))}

    before = files()
    with View(path) as view:
        assert [fields["path"] for fields in json.loads(view.get("/api/volumes")[1])] == [path.name]
        for part in ("slices/0", "measurements", "download/raw.ome.tif", "download/ome.zarr.zip"):
            assert view.get(f"/api/volumes/{quote(path.name)}/{part}")[0] == 200
        assert view.get("/api/volumes/other.ome.zarr/slices/0")[0] == 404
    assert files() == before
    assert view.process.returncode == 0 or os.name == "nt"


def test_view_needs_a_token_beyond_this_machine(tmp_path):
    command = [sys.executable, "-m", "octstream", "view", str(tmp_path), "--http", "0.0.0.0:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "takes --token-file" in done.stderr
