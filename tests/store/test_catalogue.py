import json
import shutil
from pathlib import Path

from octstream.store.catalogue import Catalogue


def test_nested_stores_are_listed_as_they_now_are_and_nothing_else_is(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/format-1.zip", tmp_path)
    done = tmp_path / "scans/done.ome.zarr"
    for copy in ("a/b/EYE.OME.ZARR", "renamed", ".out.partial/eye.ome.zarr", "scans/done.ome.zarr/inner.ome.zarr"):
        shutil.copytree(done, tmp_path / copy)
    for name, text in {
        "foreign": "{}",
        "torn": '{"attri',
        "list": "[]",
        "bare": '{"attributes": {"octstream": {}}}',
    }.items():
        (tmp_path / f"{name}.zarr").mkdir()
        (tmp_path / f"{name}.zarr/zarr.json").write_text(text)
    (tmp_path / "file.zarr").touch()
    catalogue = Catalogue(tmp_path)

    def names():
        return {fields["path"]: fields["volume"] for fields in catalogue.volumes()}

    assert names() == {"scans/open.ome.zarr": "open"} | dict.fromkeys(
        ["scans/done.ome.zarr", "a/b/EYE.OME.ZARR", "renamed"], "done"
    )
    assert catalogue.unreadable == ["bare.zarr", "foreign.zarr", "list.zarr", "torn.zarr"]
    root = json.loads((done / "zarr.json").read_text())
    root["attributes"]["octstream"]["volume"] = "another"
    (done / "zarr.json").write_text(json.dumps(root))
    shutil.rmtree(tmp_path / "a")
    assert names() == {"scans/open.ome.zarr": "open", "scans/done.ome.zarr": "another", "renamed": "done"}
