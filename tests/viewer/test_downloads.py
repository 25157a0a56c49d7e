import http.client
import io
import shutil
import zipfile
from types import SimpleNamespace
from urllib.parse import quote, unquote

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import octstream
from octstream.model.errors import InputError
from octstream.viewer.downloads import DOWNLOADS, Downloads
from tests.rig import retina, wait_for
from tests.viewer.rig import store


def test_downloads_hold_the_volume_and_no_meta_and_leave_nothing(daemon, tmp_path):
    for index, frame in enumerate(retina()):
        daemon.send(
            "網膜/1", index, frame, spacing_um=[50, 8, 90], meta={"patient": "Private", "note": f"Private {index}"}
        )
    daemon.end("網膜/1", 12)
    path = daemon.until("volume", volume="網膜/1")["path"]
    url, stored = f"/api/volumes/{path}/download/", octstream.open(daemon.store / path)
    got = {name: daemon.get(url + name) for name in DOWNLOADS}
    assert {status for status, _ in got.values()} == {200}
    asked = daemon.get(f"/api/view?path={path}"), daemon.get(f"/api/volumes/{path}/measurements")
    assert not any(b"Private" in body for _, body in (*got.values(), *asked))
    file = {name: io.BytesIO(body) for name, (_, body) in got.items()}
    np.testing.assert_array_equal(tifffile.imread(file["raw.ome.tif"]), retina())
    np.testing.assert_array_equal(tifffile.imread(file["enhanced.ome.tif"]), stored.enhanced)
    assert len(file["thickness.csv"].readlines()) == len(file["boundaries.csv"].readlines()) == 1 + 12 * 64
    assert Image.open(file["enface.png"]).width == 64
    assert "網膜/1" in got["report.html"][1].decode()
    assert not any("meta" in name for name in zipfile.ZipFile(file["ome.zarr.zip"]).namelist())
    (tmp_path / "eye.zip").write_bytes(got["ome.zarr.zip"][1])
    root = zarr.open_group(zarr.storage.ZipStore(tmp_path / "eye.zip"), mode="r")
    np.testing.assert_array_equal(root["0"], stored.enhanced)
    shutil.unpack_archive(tmp_path / "eye.zip", tmp_path / "eye.ome.zarr")
    (copy := octstream.open(tmp_path / "eye.ome.zarr")).verify()
    np.testing.assert_array_equal(copy.slice(3).labels, stored.labels[3])

    for method in ("HEAD", "GET"):  # clients that take no body
        connection = http.client.HTTPConnection(daemon.http)
        connection.request(method, url + "raw.ome.tif")
        plain, own = connection.getresponse().headers["Content-Disposition"].split("; filename*=UTF-8''")
        assert plain == f'attachment; filename="{path.removesuffix(".ome.zarr")}-raw.ome.tif"'
        assert unquote(own) == "網膜_1-raw.ome.tif"
        connection.close()
    wait_for(lambda: not any((daemon.store / ".octstream/downloads").iterdir()))


def test_a_zip_whose_store_goes_while_it_is_sent_does_not_look_finished(stored):
    path = store(stored.store / "going/eye.ome.zarr", retina()[:1])
    for folder in ("0", "raw", "boundaries"):  # more than the sockets hold, so that the server waits for the client
        (path / folder / "ballast").write_bytes(bytes(24 * 2**20))
    connection = http.client.HTTPConnection(stored.http)
    connection.request("GET", f"/api/volumes/{quote('going/eye.ome.zarr')}/download/ome.zarr.zip")
    answer = connection.getresponse()
    begun = answer.read(1000)
    shutil.rmtree(path.parent)
    with pytest.raises(http.client.IncompleteRead) as cut:
        answer.read()
    assert begun.startswith(b"PK") and not zipfile.is_zipfile(io.BytesIO(begun + cut.value.partial))


def test_a_download_spares_a_full_disk_and_clears_what_a_crash_left(stored, tmp_path, monkeypatch):
    (tmp_path / "downloads/left").mkdir(parents=True)
    downloads, volume = Downloads(tmp_path / "downloads"), octstream.open(stored.store / "bare.ome.zarr")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(InputError, match="too little space"):
        downloads.answer(volume, "bare.ome.zarr", "raw.ome.tif")
    assert not any((tmp_path / "downloads").iterdir())
    assert downloads.answer(volume, "bare.ome.zarr", "ome.zarr.zip").status_code == 200
