import json
import os

import numpy as np
import pytest
import zarr
from ome_zarr_models.v05 import Image, ImageLabel

import octstream
from octstream.model.outputs import OUTPUTS, Slice
from octstream.model.scan import Acquisition
from octstream.pipeline.stack import Stack
from octstream.store.whole import write_volume

RECORD = (
    {"profile": "default", "method": "ssr", "settings": {"a": 1}},
    {"atoms/nfl": np.eye(3, dtype=np.float32), "one": np.array(2.5), "none": np.zeros((0, 4), bool)},
)


def write(path, dtype="uint8", repeats=1, acquisition=None, **options):
    acquisition = acquisition or Acquisition()
    random = np.random.default_rng(0)
    raw = random.integers(0, 100, (3 * repeats, 16, 20)).astype(dtype)
    width = 20 * acquisition.upsample
    made = [
        Slice(
            enhanced=random.integers(0, 100, (16, width)).astype(dtype),
            boundaries=random.random((8, width), np.float32),
            labels=random.integers(0, 9, (16, width), np.uint8),
            confidence=random.random((8, width), np.float32),
            fluid=random.integers(0, 4, (16, width), np.uint8),
            notes={"left_out": [index]} if index else {},
        )
        for index in range(3)
    ]
    write_volume(path, "œil", Stack(raw, repeats), acquisition, RECORD, enumerate(made), **options)
    return raw, made


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["uint8", "int8", ">u2", "<i4", "float16", ">f4", "float64"])
def test_zarr_reads_what_was_written(tmp_path, dtype):
    raw, made = write(tmp_path / "a.ome.zarr", dtype, repeats=2)
    root = zarr.open_group(tmp_path / "a.ome.zarr", mode="r")
    for _, node in root.members(max_depth=None):
        if isinstance(node, zarr.Array):
            assert np.shape(node[...]) == node.shape
    np.testing.assert_array_equal(root["raw/0"], raw[::2])
    np.testing.assert_array_equal(root["repeats/frames"], raw.reshape(3, 2, 16, 20))
    np.testing.assert_array_equal(root["repeats/received"], np.ones((3, 2)))
    for field, output in OUTPUTS.items():
        np.testing.assert_array_equal(root[output.node], [getattr(done, field) for done in made])
    assert root["0"].dtype.name == np.dtype(dtype).name
    assert root["state"][:].tolist() == [2, 2, 2]
    assert json.loads(root["notes"][:][2]) == {"left_out": [2]}
    assert root.attrs["octstream"].items() >= {"format": 2, "volume": "œil", "state": "complete", "missing": 0}.items()


@pytest.mark.parametrize("spacing_um", [None, (None, 4, 12), (50, 4, 12)])
def test_an_independent_validator_accepts_the_store(tmp_path, spacing_um):
    write(tmp_path / "a", acquisition=Acquisition(2, spacing_um))
    root = zarr.open_group(tmp_path / "a", mode="r")
    image, raw = Image.from_zarr(root), Image.from_zarr(root["raw"])
    assert image.labels.attributes.ome.labels == ["layers", "fluid"]
    assert len(ImageLabel.from_zarr(root["labels/layers"]).attributes.ome.image_label.colors) == 9
    across = [
        each.attributes.ome.multiscales[0].datasets[0].coordinateTransformations[0].scale[2] for each in (image, raw)
    ]
    assert across == ([6, 12] if spacing_um else [1, 1])


def test_open_gives_back_frames_slices_and_recipe(tmp_path):
    acquisition = Acquisition(2, (50, 4, 12), "log", (0, 255), "radial")
    raw, made = write(tmp_path / "a", repeats=2, acquisition=acquisition, count=5, meta={"eye": "OD"})
    stored = octstream.open(tmp_path / "a")
    assert (stored.acquisition, stored.meta, len(stored)) == (acquisition, {"eye": "OD"}, 5)
    assert (stored.attributes["state"], stored.attributes["missing"]) == ("incomplete", 2)
    assert (list(stored.held()), list(stored.repeated()), stored.count(1), stored.count(4)) == (
        [0, 1, 2],
        [0, 1, 2],
        2,
        0,
    )
    np.testing.assert_array_equal(list(stored.read(1).values()), raw[2:4])
    np.testing.assert_array_equal(stored.enhanced[1], made[1].enhanced)
    np.testing.assert_array_equal(stored.slice(2).labels, made[2].labels)
    assert np.isnan(stored.boundaries[4]).all()
    assert [stored.notes(index) for index in range(2)] == [{}, {"left_out": [1]}]
    attributes, arrays = stored.record()
    assert attributes == RECORD[0]
    np.testing.assert_equal(arrays, RECORD[1])


def test_nothing_is_overwritten_or_opened_by_mistake(tmp_path):
    write(tmp_path / "a")
    with pytest.raises(octstream.InputError, match="already exists"):
        write(tmp_path / "a")
    zarr.create_group(tmp_path / "other")
    for name, cause in {"other": "did not write it", "absent": "does not exist", ".": "no readable zarr.json"}.items():
        with pytest.raises(octstream.InputError, match=cause):
            octstream.open(tmp_path / name)


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_other_users_cannot_read_a_store(tmp_path):
    write(tmp_path / "a", repeats=2)
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o007]
