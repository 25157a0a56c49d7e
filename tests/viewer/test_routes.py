import http.client
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import octstream
from octstream.model.errors import InputError
from octstream.viewer.downloads import DOWNLOADS, Downloads
from tests.rig import retina, wait_for


def arrays(daemon, url):
    status, body = daemon.get(url)
    assert status == 200, body
    offset = 4 + int.from_bytes(body[:4], "little")
    answer = json.loads(body[4:offset])
    for each in answer["arrays"]:
        offset += -offset % 8
        array = np.frombuffer(body, each["dtype"], np.prod(each["shape"]), offset).reshape(each["shape"])
        answer[each["name"]], offset = array, offset + array.nbytes
    return answer


def test_slices_and_map_rows_are_those_of_the_store(archive):
    for name, frames in archive.scans.items():
        stored, url = octstream.open(archive.store / f"{name}.ome.zarr"), f"/api/volumes/{name}.ome.zarr"
        answer = arrays(archive, f"{url}/slices/1?fit=1")
        np.testing.assert_array_equal(answer["raw"], frames[1])
        np.testing.assert_array_equal(answer["enhanced"], stored.enhanced[1])
        np.testing.assert_array_equal(answer["boundaries"], stored.boundaries[1])
        assert answer["window"] is None if name == "blank" else answer["window"]["log"] == (name == "linear")

        rows, boundaries = arrays(archive, f"{url}/rows?slices=2,0"), stored.boundaries[:][[2, 0]]
        np.testing.assert_allclose(rows["enface"], stored.enhanced[:][[2, 0]].mean(axis=1, dtype=float), rtol=1e-5)
        thickness = abs(boundaries[:, 7] - boundaries[:, 0]) * (8 if name == "eye" else 1)
        np.testing.assert_allclose(rows["retina"], thickness, rtol=1e-5)
        assert np.isfinite(thickness).any() == (name != "blank")


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/api/volumes/eye.ome.zarr/slices/12", 404),
        ("/api/volumes/eye.ome.zarr/rows?slices=12", 404),
        ("/api/volumes/eye.ome.zarr/rows?slices=-1", 400),
        ("/api/volumes/eye.ome.zarr/rows", 400),
        ("/api/volumes/eye.ome.zarr/download/enhanced.dcm", 404),
        ("/api/volumes/none.ome.zarr/slices/0", 404),
        ("/api/volumes/..%2Fscans%2Feye.ome.zarr/slices/0", 404),
        ("/static/..%2Froutes.py", 404),
        ("/static/none.js", 404),
    ],
)
def test_what_is_not_there(archive, url, status):
    assert archive.get(url)[0] == status


def test_downloads_hold_the_volume_and_no_meta_and_leave_nothing(archive, tmp_path):
    url, stored = "/api/volumes/eye.ome.zarr/download/", octstream.open(archive.store / "eye.ome.zarr")
    got = {name: archive.get(url + name) for name in DOWNLOADS}
    assert {status for status, _ in got.values()} == {200}
    assert not any(b"Private" in body for _, body in [*got.values(), archive.get("/api/view?path=eye.ome.zarr")])
    file = {name: io.BytesIO(body) for name, (_, body) in got.items()}
    np.testing.assert_array_equal(tifffile.imread(file["raw.ome.tif"]), retina())
    np.testing.assert_array_equal(tifffile.imread(file["enhanced.ome.tif"]), stored.enhanced)
    assert len(file["thickness.csv"].readlines()) == len(file["boundaries.csv"].readlines()) == 1 + 12 * 64
    assert Image.open(file["enface.png"]).width == 64
    (tmp_path / "eye.zip").write_bytes(got["ome.zarr.zip"][1])
    np.testing.assert_array_equal(
        zarr.open_group(zarr.storage.ZipStore(tmp_path / "eye.zip"), mode="r")["0"], stored.enhanced
    )
    shutil.unpack_archive(tmp_path / "eye.zip", tmp_path / "eye.ome.zarr")
    np.testing.assert_array_equal(octstream.open(tmp_path / "eye.ome.zarr").slice(3).labels, stored.labels[3])

    for method in ("HEAD", "GET"):  # clients that take no body
        connection = http.client.HTTPConnection(archive.http)
        connection.request(method, url + "raw.ome.tif")
        assert connection.getresponse().headers["Content-Disposition"] == 'attachment; filename="eye-raw.ome.tif"'
        connection.close()
    wait_for(lambda: not any((archive.store / ".octstream/downloads").iterdir()), 30)


def test_a_download_spares_a_full_disk_and_clears_what_a_crash_left(archive, tmp_path, monkeypatch):
    (scratch := tmp_path / ".octstream/downloads/left").mkdir(parents=True)
    downloads, stored = Downloads(scratch.parent), octstream.open(archive.store / "eye.ome.zarr")
    assert not scratch.exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match="too little space"):
        downloads.answer(stored, "raw.ome.tif")
    assert not any(scratch.parent.iterdir())
    assert downloads.answer(stored, "ome.zarr.zip").status_code == 200
