from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from ome_zarr_models.v05 import Image, ImageLabel

import octstream
from octstream.model.scan import Acquisition
from tests.store.test_whole import write
from tests.store.test_writer import create, frame


@pytest.mark.filterwarnings("error")
def test_services_write_side_by_side_while_the_store_grows_and_is_trimmed(tmp_path):
    writer = create(path := tmp_path / "eye")
    service = octstream.open(path)  # it is never opened again
    with ThreadPoolExecutor(3) as pool:
        jobs = []
        for index in range(10):
            writer.add_frame(index, frame(index, 0))
            jobs += [pool.submit(service.write_labels, name, index, frame(index, 0)) for name in "abc" if index != 4]
        writer.seal()
        writer.finish()
    assert [job.result() for job in jobs] and sorted(service.label_names()) == ["a", "b", "c"]
    root = zarr.open_group(path, mode="r")
    assert len(Image.from_zarr(root).labels.attributes.ome.labels) == 5 and root.members(max_depth=None)
    for name in "abc":
        ImageLabel.from_zarr(root[f"labels/{name}"])
        np.testing.assert_array_equal(root[f"labels/{name}/0"], [frame(index, 0) * (index != 4) for index in range(10)])
    assert service.read_labels("a", 4) is None and service.read_labels("a", 9).max() == frame(9, 0).max()


def test_labels_of_the_raw_width_are_widened(tmp_path):
    write(tmp_path / "a", acquisition=Acquisition(2))
    stored, labels = octstream.open(tmp_path / "a"), np.eye(16, 20, dtype=int)
    stored.write_labels("mine", np.int64(0), labels)
    np.testing.assert_array_equal(stored.array("labels/mine/0")[0], np.kron(labels, [[1, 1]]))


def test_what_cannot_be_used_is_refused(tmp_path):
    write(tmp_path / "a")
    stored, good = octstream.open(tmp_path / "a"), np.zeros((16, 20), np.uint8)
    stored.write_labels("mine", 0, good)
    for name, index, labels, cause in [
        *((name, 0, good, "need a name") for name in ("layers", "Fluid", "../0", "", "nul", "zarr.json")),
        ("MINE", 0, good, "already has"),
        ("mine", 3, good, "slices 0 to 2"),
        ("mine", -1, good, "slices 0 to 2"),
        ("mine", 0, good.T, "shape"),
        ("mine", 0, good + 0.5, "integer"),
        ("mine", 0, good.astype(int) + 256, "0 to 255"),
    ]:
        with pytest.raises(octstream.InputError, match=cause):
            stored.write_labels(name, index, labels)
    assert stored.label_names() == ["mine"]
