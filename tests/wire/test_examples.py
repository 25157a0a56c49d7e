"""The programs of docs/examples, each against a real daemon."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import octstream
from octstream.cli import main
from tests.rig import Daemon, assert_equals_offline, retina

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("examples"), scanner=False) as daemon:
        yield daemon


def test_plain_pyzmq(daemon, tmp_path):
    volume = retina().astype(">u2") * 200
    np.save(tmp_path / "plain.npy", volume.astype(">u2"))
    command = [sys.executable, EXAMPLES / "pyzmq_sender.py", tmp_path / "plain.npy", daemon.source]
    subprocess.run(command, check=True, timeout=60)
    assert daemon.until("volume", volume="plain")["state"] == "complete"
    assert_equals_offline(daemon.store / "plain.ome.zarr", volume)


def test_c(daemon, tmp_path):
    probe = ["cc", "-E", "-include", "zmq.h", "-x", "c", os.devnull]
    if not shutil.which("cc") or subprocess.run(probe, capture_output=True).returncode:
        lack = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        lack("needs a C compiler and libzmq's headers: apt-get install gcc libc6-dev libzmq3-dev")
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, EXAMPLES / "sender.c", "-o", tmp_path / "sender", "-lzmq"], check=True)

    def send(name, content):
        (tmp_path / "eye.raw").write_bytes(content)
        command = [tmp_path / "sender", tmp_path / "eye.raw", name, *map(str, retina().shape[1:]), daemon.source]
        return subprocess.run(command, timeout=60).returncode, daemon.until("volume", volume=name)

    code, done = send("œil", retina().tobytes())
    assert (code, done["state"]) == (0, "complete")
    assert_equals_offline(daemon.store / done["path"], retina())
    code, done = send("cut", retina().tobytes()[:-1])
    assert (code, done["count"], done["missing"]) == (1, 12, 1)


@pytest.mark.parametrize("behind_a_gpu", [True, False])
def test_vortex_callback(daemon, behind_a_gpu):
    """vortex needs a scanner, so its endpoint is stood in for: one buffer, which each sweep overwrites.

    Behind a GPU, a block's pixels reach the buffer only when its stream is synchronised.
    """
    sweeps = [(retina(seed=seed) // 2 - 64).astype(np.int8) for seed in range(3)]
    buffer = np.zeros_like(sweeps[0].transpose(0, 2, 1), order="C")
    endpoint, queued = SimpleNamespace(tensor=nullcontext(buffer)), []

    def copy():
        while queued:
            block, sweep = queued.pop()
            buffer[block] = sweep[block].transpose(0, 2, 1)

    if behind_a_gpu:
        endpoint.stream = SimpleNamespace(synchronize=copy)
    with runpy.run_path(EXAMPLES / "vortex_callback.py")["streaming"](endpoint, daemon.source, spacing_um=[50, 8, 90]):
        for number, sweep in enumerate(sweeps):
            for block in np.split(np.arange(12), 3)[: 3 if number < 2 else 1]:
                queued.append((block, sweep))
                if not behind_a_gpu:
                    copy()
                endpoint.aggregate_segment_callback(block.tolist())
            if number < 2:
                endpoint.volume_callback(0, 0, number)
    done = sorted((daemon.until("volume") for _ in sweeps), key=lambda message: message["volume"])
    assert [message["missing"] for message in done] == [0, 0, 8]
    for message, sweep in zip(done[:2], sweeps, strict=False):
        assert_equals_offline(daemon.store / message["path"], sweep, scale="log", spacing_um=[50, 8, 90])
    np.testing.assert_array_equal(octstream.open(daemon.store / done[2]["path"]).raw[:4], sweeps[2][:4])


def test_steering_finds_the_retina_and_records_it_in_the_middle(daemon):
    command = [sys.executable, EXAMPLES / "keep_in_frame.py", daemon.source, daemon.publish]
    rows = re.findall(r"row (\S+),", subprocess.check_output(command, text=True, timeout=120))
    assert rows[0] == "None" and all(abs(float(row) - 128) < 26 for row in rows[-30:])
    assert daemon.until("volume", volume="steered")["state"] == "complete"
    boundaries = octstream.open(daemon.store / "steered.ome.zarr").boundaries[:]
    assert abs(np.nanmean(boundaries[:, [0, 7]]) - 128) < 30
    assert not list(daemon.store.glob("aim*"))


def test_the_notebook(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells, names = json.loads((EXAMPLES / "first_look.ipynb").read_text("utf-8"))["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert len(names["after"].lines) == 8 and 200 < names["figures"]["retina_s1_um"] < 400
    names["plt"].close("all")


def test_the_loop_that_never_waits(daemon):
    command = [sys.executable, EXAMPLES / "acquisition_loop.py", daemon.source]
    assert "with 0 frames dropped" in subprocess.check_output(command, text=True, timeout=120)
    done = daemon.until("volume", volume="swept")
    assert done["state"] == "complete" and not done["warnings"]
    scan = octstream.open(daemon.store / done["path"])
    assert [scan.frame_meta(index)["galvo_y_v"] for index in (0, 1, 23)] == [-1.5, -1.375, 1.375]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """The toy model, as a function and as a file."""
    file = tmp_path_factory.mktemp("toy") / "toy.onnx"
    subprocess.run([sys.executable, EXAMPLES / "toy_model.py", file], check=True)
    return SimpleNamespace(file=file, segment=runpy.run_path(EXAMPLES / "toy_model.py")["segment"])


def shown(daemon, path):
    return json.loads(daemon.get(f"/api/view?path={path}")[1])["volume"]


def test_the_toy_model_as_the_segmenter(toy, tmp_path):
    with Daemon(tmp_path, "--segmenter", toy.file) as daemon:
        path = daemon.scan("eye", retina())["path"]
        assert shown(daemon, path)["segmenter"] == "toy.onnx"
    rows = [toy.segment(frame.astype(np.float32)) for frame in retina()]
    assert np.mean(octstream.open(daemon.store / path).boundaries[:] == rows) > 0.98  # the two may break a tie apart


def test_the_toy_model_as_a_service_and_its_masks_in_napari(toy, tmp_path):
    def assert_labelled(path):
        scan = octstream.open(path)
        for index, image in enumerate(scan.enhanced[:]):
            rows, mask = toy.segment(image.astype(np.float32)), scan.read_labels("toy", index)
            assert np.mean(mask.sum(axis=0) == rows[-1].clip(0, 96) - rows[0].clip(0, 96)) > 0.9

    service = [sys.executable, EXAMPLES / "label_service.py", toy.file]
    with Daemon(tmp_path) as daemon:
        with subprocess.Popen([*service, daemon.store, daemon.publish], stdout=subprocess.PIPE, text=True) as running:
            try:
                daemon.scan("early", retina()[:1])
                assert running.stdout.readline() == "early.ome.zarr: labelled\n"
                daemon.send("aim", 0, retina()[0], record=False)
                daemon.scan("eye", retina()[:4], upsample=2, spacing_um=[50, 8, 90])
                assert running.stdout.readline() == "eye.ome.zarr: labelled\n"
            finally:
                running.kill()
        assert shown(daemon, "eye.ome.zarr")["masks"] == ["toy"]
    assert_labelled(daemon.store / "eye.ome.zarr")

    listed = runpy.run_path(EXAMPLES / "napari_view.py")["layers"](daemon.store / "eye.ome.zarr")
    layers = {options["name"]: (np.asarray(data), options["scale"]) for data, options, _ in listed}
    assert list(layers) == ["raw", "enhanced", "layers", "fluid", "toy", "boundaries"]
    assert {tuple(np.multiply(data.shape, scale)) for data, scale in layers.values()} == {(200, 768, 5760)}
    bruch = octstream.open(daemon.store / "eye.ome.zarr").boundaries[1, 7, 64]
    assert layers["boundaries"][0][1, int(bruch), 64] == 8 and layers["toy"][0].any()

    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/old.npy", retina()[:2])
    assert CliRunner().invoke(main, ["batch", str(tmp_path / "in"), str(tmp_path / "out")]).exit_code == 0
    subprocess.run([*service, tmp_path / "out", "-"], check=True, timeout=120)
    assert_labelled(tmp_path / "out/old.ome.zarr")
