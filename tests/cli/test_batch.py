import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import octstream
from octstream.simulate.phantom import Phantom


@pytest.fixture
def archive(run, eye):
    """Seven scans, of which one is cut short."""
    for folder in ("in/a/slices", "in/b"):
        Path(folder).mkdir(parents=True)
    for index, frame in enumerate(eye):
        Image.fromarray(frame).save(f"in/a/slices/{index + 8}.tif")
    tifffile.imwrite("in/a/eye.tif", eye[:5])
    np.save("in/a/eye.npy", eye[:2])
    np.save("in/b/both.npy", eye.reshape(2, 3, 96, 128))
    Image.fromarray(eye[0]).save("in/b/line.png")
    Path("in/a/cut.tif").write_bytes(Path("in/a/eye.tif").read_bytes()[:20000])
    Path("in/a/slices/Thumbs.db").write_text("stray")
    return {
        "a/slices": eye, "a/eye.tif": eye[:5], "a/eye.npy": eye[:2],
        "b/both_series1": eye[:3], "b/both_series2": eye[3:], "b/line": eye[0],
    }  # fmt: skip


def check(archive, folder):
    assert len([*Path(folder).glob("[ab]/*")]) == len(archive)
    for name, volume in archive.items():
        assert_array_equal(octstream.open(f"{folder}/{name}.ome.zarr").enhanced[:], octstream.enhance(volume).enhanced)


def test_it_goes_on_past_a_bad_file_and_resumes(run, archive, eye):
    said = run("batch", "in", "in/out", code=1)
    assert "6 enhanced (20 slices), 0 done before, 1 failed" in said
    assert "cut.tif is cut short" in said
    check(archive, "in/out")

    tifffile.imwrite("in/a/cut.tif", eye[1:])
    assert "1 enhanced (5 slices), 6 done before, 0 failed" in run("batch", "in", "in/out")
    check(archive | {"a/cut": eye[1:]}, "in/out")
    assert len(run("batch", "in", "in/again", "--dry-run").splitlines()) == 7  # and none of the earlier outputs


def test_an_output_of_other_settings_or_an_older_input_is_neither_trusted_nor_replaced(run, eye):
    Path("in").mkdir()
    for name in "ab":
        np.save(f"in/{name}.npy", eye[:2])
    command = ("batch", "in", "out", "--format", "npy")
    run(*command)
    assert "0 done before, 2 failed" in run(*command, "--strength", 2, code=1)
    np.save("in/b.npy", eye[:3])
    assert "--overwrite" in run(*command, code=1)
    assert len(np.load("out/b.npy")) == 2
    assert "1 enhanced (3 slices), 1 done before" in run(*command, "--overwrite")
    assert "2 done before" in run(*command)
    assert "input folder" in run("batch", "in", "in", "--format", "npy", "--overwrite", code=2)


def test_images_are_a_volume_only_if_their_names_say_so(run, eye):
    Path("in").mkdir()
    for name, frame in zip(("1", "2", "average"), eye, strict=False):
        Image.fromarray(frame).save(f"in/{name}.png")
    said = run("batch", "in", "joined")
    assert "2 enhanced (3 slices)" in said and "only 1.png to 2.png are its slices" in said
    assert f"{Path('in/2.png')} -> {Path('out/2.ome.zarr')}" in run(
        "batch", "in", "out", "--pattern=unrelated", "--dry-run"
    )
    assert "3 enhanced" in run("batch", "in", "out", "--pattern", "unrelated")


def test_a_killed_run_leaves_no_half_output_and_the_next_finishes(run, eye):
    Path("in").mkdir()
    volume = np.resize(eye, (300, *eye.shape[1:]))
    np.save("in/long.npy", volume)
    with subprocess.Popen([sys.executable, "-m", "octstream", "batch", "in", "out", "--threads", "1"]) as process:
        while process.poll() is None and not any(Path("out").glob(".*.partial/*/raw/0")):
            time.sleep(0.002)
        process.kill()
    if not Path("out/long.ome.zarr").exists():  # on a crowded machine the kill may come after the end
        assert "1 enhanced (300 slices)" in run("batch", "in", "out")
        assert sorted(os.listdir("out")) == [".octstream", "long.ome.zarr"]  # noqa: PTH208
    assert_array_equal(octstream.open("out/long.ome.zarr").enhanced[-1], octstream.enhance(volume[-3:]).enhanced[-1])


def test_a_dask_cluster_gives_the_same(run, archive):
    distributed = pytest.importorskip("distributed")
    octstream.enhance(archive["b/line"])  # so that the workers find the kernels compiled
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "scheduler_port": 0}
    with distributed.LocalCluster(
        dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}, **options
    ) as cluster:
        said = run("batch", "in", "out", "--scheduler", cluster.scheduler_address, code=1)
        assert cluster.scheduler.n_tasks > 7
    assert "6 enhanced (20 slices), 0 done before, 1 failed" in said
    check(archive, "out")
    assert "6 done before" in run("batch", "in", "out", code=1)


def test_the_summary_has_each_verdict_and_keeps_it_for_a_later_run(run):
    Path("in").mkdir()
    np.save("in/eye.npy", Phantom(slices=2, depth=300, width=256).volume())
    np.random.default_rng(0).integers(0, 255, (2, 96, 128), np.uint8).tofile("in/noise.raw")
    command = ("batch", "in", "out", "--format", "nii.gz", "--shape", "96,128", "--dtype", "uint8")
    first, second = run(*command), run(*command)
    assert "noise.raw: no retina was found in 2 slices" in first and "2 done before" in second
    for said in (first, second):
        assert "Verdicts: 1 good, 0 review, 1 repeat" in said and "noise.raw: repeat (no_retina" in said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--dtype", "uint8"), "for headerless files"),
        (("--threads", 2, "--scheduler", "unused"), "--threads has no effect"),
        (("--axes", "x,y"), "axes must be"),
        (("--repeats", 0), "repeats must be"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(run, eye, options, cause):
    Path("in").mkdir()
    np.save("in/eye.npy", eye)
    assert cause in run("batch", "in", "out", *options, code=2)
    assert not Path("out").exists()
