import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from click.testing import CliRunner

import octstream
from octstream.cli import main
from octstream.segment.custom.answers import ask
from octstream.segment.custom.segmenter import STRIKES, Custom
from octstream.segment.protocol import SegmenterError
from octstream.simulate.phantom import Phantom
from tests.rig import Daemon, retina, wait_for
from tests.segment.custom import models
from tests.segment.custom.models import level

FILE = Path(models.__file__)
ROWS = level(np.zeros((96, 64), np.float32))


def expected(volume):
    return np.array([level(frame.astype(np.float32)) for frame in volume])


def with_moods(*moods):
    volume = retina()[: len(moods)].copy()
    volume[:, 0, 0] = moods
    return volume


def network(path, shape="1,1,depth,width", outputs=("rows",), kind="float"):
    """`level`, as a graph. Every further output is the rows over 100."""
    others = "\n".join(f"{name} = Div({outputs[0]}, hundred)" for name in outputs[1:])
    depth_axis = shape.split(",").index("depth") if "depth" in shape else 0
    text = f"""
        <ir_version: 8, opset_import: ["" : 17]>
        level ({kind}[{shape}] image) => ({", ".join(f"float[8,width] {name}" for name in outputs)})
        <int64 row = {{40}}, int64[2] flat = {{1, -1}}, float scale = {{64}}, float hundred = {{100}},
         float[8,1] tops = {{20, 25, 30, 35, 40, 45, 50, 55}}>
        {{
            pixels = Cast<to=1>(image)
            line = Gather<axis={depth_axis}>(pixels, row)
            wide = Reshape(line, flat)
            small = Div(wide, scale)
            {outputs[0]} = Add(tops, small)
            {others}
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def test_a_callable_gets_each_frame_once_and_its_rows_are_reported_as_they_are():
    volume, given = retina()[:4].astype(np.uint16) * 200, []
    rows = np.random.default_rng(0).uniform(-20, 120, (8, 64)).astype(np.float32)  # crossed, and off the frame
    rows[2:4], rows[:, 10:20] = np.nan, np.nan

    def model(image):
        given.append(image.copy())
        image[...] = 0
        return rows

    result = octstream.enhance(volume, segmenter=model, threads=1)
    assert all(image.dtype == np.float32 for image in given)
    np.testing.assert_array_equal(given, retina()[:4].astype(np.uint16) * 200)
    np.testing.assert_array_equal(result.boundaries, [rows] * 4)
    np.testing.assert_array_equal(result.confidence, [np.isfinite(rows)] * 4)


@pytest.mark.parametrize("options", [{}, {"profile": "paper"}, {"method": "msbtd"}])
def test_it_steers_the_reconstruction_and_may_fail_under_any_method(options):
    volume = with_moods(0, models.RAISES, 0)
    with pytest.warns(UserWarning, match=r"1 of 3 slices.*slice 1, it raised MemoryError: out of luck \(models.py"):
        result = octstream.enhance(volume, segmenter=models.moody, **options)
    assert np.isnan(result.boundaries).all(axis=(1, 2)).tolist() == [False, True, False]
    assert result.report.state == "complete" and result.notes[1]["flags"] == ["uncertain"]
    assert result.labels[0, 38, 5] in (3, 4) and not np.isin(result.labels[1], range(1, 8)).any()
    lower = octstream.enhance(volume, segmenter=lambda image: level(image) + 30, **options)
    assert not np.array_equal(lower.enhanced[0], result.enhanced[0])


def test_the_published_method_asks_it_once_for_each_slice():
    given = []
    octstream.enhance(retina()[:6], profile="paper", threads=1, segmenter=lambda image: level(given.append(1) or image))
    assert len(given) == 6


@pytest.mark.parametrize("scale", [lambda image: image, lambda image: np.exp(image / 30)])
def test_repeats_are_averaged_on_the_frames_own_scale(scale):
    eye, given = Phantom(1, 160, 128, motion_um=0), []
    frames, clean = scale(np.array([eye.frame(0, repeat) for repeat in range(6)], float)), scale(eye.clean(0) * 1.0)
    result = octstream.enhance(
        frames, repeats=6, upsample=2, segmenter=lambda image: level(given.append(image) or image)
    )
    (image,) = given
    assert np.median(abs(image / clean - 1)) < 0.7 * np.median(abs(frames[0] / clean - 1))
    np.testing.assert_array_equal(result.boundaries[0, :, ::2], level(image))


def test_confidence_and_fluid_are_kept():
    fluid, confidence = np.arange(96 * 64).reshape(96, 64) % 4, np.full((1, 8, 64), 0.25)
    answer = {"boundaries": ROWS.tolist(), "confidence": confidence, "fluid": fluid}
    result = octstream.enhance(retina()[0], segmenter=lambda _: answer)
    np.testing.assert_array_equal(result.fluid[0], fluid)
    np.testing.assert_array_equal(result.confidence, confidence)
    assert "no_fluid" not in result.notes[0] and octstream.enhance(retina()[0], segmenter=level).notes[0]["no_fluid"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "a NoneType for boundaries"),
        (ROWS.T, r"shape \(64, 8\), not \(8, 64\)"),
        ([ROWS, ROWS], "shape"),
        ([[1], [1, 2]], "ValueError"),
        (ROWS * 1j, "not an array of numbers"),
        (ROWS * np.inf, "row inf"),
        (ROWS * -1e6, "of an image that has 96"),
        ({"rows": ROWS}, r"keys \['rows'\]"),
        ({"boundaries": ROWS, "confidance": ROWS}, "confidance"),
        ({"boundaries": ROWS, "confidence": ROWS}, "not from 0 to 1"),
        ({"boundaries": ROWS, "confidence": ROWS * np.nan}, "not from 0 to 1"),
        ({"boundaries": ROWS, "fluid": np.full((96, 64), 256)}, "from 0 to 3"),
        ({"boundaries": ROWS, "fluid": np.full((96, 64), 0.5)}, "from 0 to 3"),
    ],
)
def test_nonsense_is_named(answer, cause):
    with pytest.raises(SegmenterError, match=cause):
        ask(lambda _: answer, np.zeros((96, 64), np.float32))


def test_a_model_that_keeps_hanging_is_left_alone():
    segmenter, (hangs, works) = Custom(models.moody, 0.5), with_moods(models.HANGS, 0)
    for strikes in (1, STRIKES):
        np.testing.assert_array_equal(segmenter.segment(works, None).boundaries, expected([works])[0])
        for _ in range(strikes):
            with pytest.raises(SegmenterError, match=r"no answer in 0\.5 s"):
                segmenter.segment(hangs, None)
    with pytest.raises(SegmenterError, match="left alone"):
        segmenter.segment(works, None)


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [("depth,width", ["rows"]), ("1,1,depth,width", ["boundaries", "confidence"]), ("n,depth,width,1", ["y"])],
)
def test_an_onnx_file_in_each_usual_layout(tmp_path, shape, outputs):
    result = octstream.enhance(retina()[:2], segmenter=network(tmp_path / "Level.ONNX", shape, outputs))
    np.testing.assert_array_equal(result.boundaries, expected(retina()[:2]))
    np.testing.assert_allclose(result.confidence, result.boundaries / 100 if len(outputs) > 1 else 1)
    assert not any("custom" in str(child.cmdline()) for child in psutil.Process().children() if is_running(child))


def test_a_model_that_cannot_be_used_is_refused_before_any_work(tmp_path):
    (tmp_path / "text.onnx").write_text("no network")
    for model, cause in [
        ("level", "is none of"),
        (3, "not a int"),
        ("no_such_module:level", "No module named 'no_such_module'"),
        (f"{FILE}:HANGS", "cannot be called"),
        (tmp_path / "gone.onnx", "there is no file"),
        (tmp_path / "text.onnx", "Protobuf"),
        (network(tmp_path / "bytes.onnx", kind="uint8"), "must take one float32 image"),
    ]:
        with pytest.raises(octstream.InputError, match=cause):
            octstream.enhance(retina()[0], segmenter=model)
    with pytest.raises(octstream.InputError, match="Name one"):
        octstream.enhance(retina()[0], segmenter_timeout=5)
    with pytest.warns(UserWarning, match=r"takes only the shape \[99, 64\]"):
        octstream.enhance(retina()[0], segmenter=network(tmp_path / "fixed.onnx", "99,64"))


def test_live_a_model_costs_only_the_layers_of_the_slices_that_it_fails_on(tmp_path):
    moods = [0, models.RAISES, models.EXITS, models.NONSENSE, 0, models.SPINS, models.DIES, models.CRASHES, 0]
    volume, failed = with_moods(*moods), np.flatnonzero(moods).tolist()
    with Daemon(tmp_path, "--segmenter", f"{FILE}:moody", "--segmenter-timeout", 2) as daemon:
        assert daemon.scan("eye", volume)["state"] == "complete" and daemon.get("/healthz")[0] == 200
        causes = {entry["index"]: entry["cause"] for entry in daemon.logged("has no layers")}
        assert daemon.scan("next", volume[:1])["warnings"] == []
        children = daemon.process.children()
    assert sorted(causes) == failed and "no answer in 2 s" in causes[5] and "code 3" in causes[6]
    stored, rows = octstream.open(daemon.store / "eye.ome.zarr"), expected(volume)
    rows[failed] = np.nan
    np.testing.assert_array_equal(stored.boundaries, rows)
    np.testing.assert_array_equal(stored.raw, volume)
    assert stored.attributes["segmenter"] == "models.py:moody" and "6 of 9" in stored.attributes["warnings"][0]
    assert stored.attributes["segmenter_sha256"] == hashlib.sha256(FILE.read_bytes()).hexdigest()
    assert children and wait_for(lambda: not any(map(is_running, children)))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_resumed_volume_loads_no_code_and_mixes_no_segmenters(tmp_path):
    module, loaded = tmp_path / "ours.py", tmp_path / "loaded"
    module.write_text(f"{FILE.read_text()}\nopen({str(loaded)!r}, 'w').close()\n")
    named = ["--segmenter", "ours:level"]
    with Daemon(tmp_path, *named, env={"PYTHONPATH": str(tmp_path)}) as daemon:
        for name in ("same", "unnamed"):
            daemon.send(name, 0, retina()[0], count=4)
        daemon.status(received=2)
        daemon.stop()

        def finish(name, options):
            daemon.options = options
            daemon.start()
            assert daemon.scan(name, retina()[:4], order=[1, 2, 3], count=4)["state"] == "complete"
            return octstream.open(daemon.store / f"{name}.ome.zarr")

        np.testing.assert_array_equal(finish("same", named).boundaries, expected(retina()[:4]))
        daemon.stop()
        loaded.unlink()
        stored = finish("unnamed", [])
        assert not loaded.exists() and stored.attributes["segmenter"] == "ours:level"
        assert np.isnan(stored.boundaries[1:]).all() and "not named again" in daemon.logged("has no layers")[0]["cause"]


def test_the_commands_find_a_module_in_the_working_folder_and_notice_an_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FILE, "ours.py")
    Path("in").mkdir()
    np.save("in/eye.npy", volume := with_moods(0, models.RAISES, 0))

    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--segmenter", "ours:moody"])

    for command in (["enhance", "in/eye.npy", "eye.tif"], ["batch", "in", "out"]):
        done = run(*command)
        assert done.exit_code == 0 and "failed on 1 of 3 slices" in done.output
    np.testing.assert_array_equal(octstream.open("out/eye.ome.zarr").boundaries[::2], expected(volume[::2]))
    assert "1 done before" in run("batch", "in", "out").output
    Path("ours.py").write_text(FILE.read_text().replace("/ 64", "/ 32"))
    assert "Give --overwrite" in run("batch", "in", "out").output


def test_each_worker_of_a_cluster_loads_the_model(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "in").mkdir()
    for seed in range(2):
        np.save(tmp_path / f"in/{seed}.npy", retina(seed=seed)[:3])
    command = [
        sys.executable,
        "-m",
        "octstream",
        "batch",
        "in",
        "out",
        "--segmenter",
        network(tmp_path / "a.onnx").name,
    ]
    local = {"host": "127.0.0.1", "scheduler_port": 0, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=1, processes=False, scheduler_kwargs={"dashboard": False}, **local
    ) as cluster:
        subprocess.run([*command, "--scheduler", cluster.scheduler_address], cwd=tmp_path, check=True, timeout=200)
    for seed in range(2):
        stored = octstream.open(tmp_path / f"out/{seed}.ome.zarr")
        np.testing.assert_array_equal(stored.boundaries, expected(retina(seed=seed)[:3]))
        assert stored.attributes["segmenter"] == "a.onnx"
