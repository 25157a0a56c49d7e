import re
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from pathlib import Path

import psutil
import pytest
import zmq
from click.testing import CliRunner

import octstream
from octstream.cli import main
from octstream.daemon.metrics import Metrics
from octstream.daemon.service import Service
from octstream.daemon.settings import Settings
from octstream.pipeline.recipe import Recipe
from tests.rig import Daemon, free_address, retina, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def settings_from(monkeypatch):
    """What `serve` would start with, or its complaint."""
    taken = []
    monkeypatch.setattr(
        sys.modules["octstream.cli.serve"], "start", lambda settings: taken.append(settings) or sys.exit()
    )

    def parse(*arguments, **env):
        result = CliRunner().invoke(main, ["serve", *map(str, arguments)], env=env)
        assert result.exit_code == (0 if taken else 2), result.output
        return taken.pop() if taken else result.output

    return parse


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, settings_from):
    text = 'Idle = 1\r\nmethod = "MSBTD"\r\nthreads = 3\r\nstore = "here"\r\nallow-host = ["a", "b"]\r\npull = true\r\n'
    (config := tmp_path / "octstream.toml").write_text(text, "utf-8-sig", newline="")
    given = settings_from("--config", config, "--idle", 3, OCTSTREAM_IDLE="2", OCTSTREAM_THREADS="5")
    assert given == Settings(
        idle=3, threads=5, method="msbtd", store=tmp_path / "here", allow_host=("a", "b"), pull=True
    )
    assert settings_from() == Settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("idel = 3", "'idel' is not a setting"),
        ("idle = 'soon'", "idle: 'soon' is not"),
        ("idle = nan", "idle: 'nan' is not"),
        ("idle = true", "idle: 'True' is not"),
        ("idle = 0", "idle: 0.0 is not in the range"),
        ("idle = [1]", "idle takes one value"),
        ("idle = 1\nIDLE = 2", "idle is set twice"),
        ('store = "D:\\new"', "single quotes"),
        ("store = ''", "store is empty"),
        ("idle: 3", "is not TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings_from, text, cause):
    (config := tmp_path / "octstream.toml").write_text(text)
    assert cause in (complaint := settings_from("--config", config)) and "octstream.toml" in complaint


def test_a_bad_variable_is_named(settings_from):
    assert "--idle" in settings_from(OCTSTREAM_IDLE="soon")


def test_the_shipped_settings_file_lists_every_setting(tmp_path, settings_from):
    assert settings_from("--config", DEPLOY / "octstream.toml") == Settings()
    uncommented = re.sub(r"^#(?=\w+ = )", "", (DEPLOY / "octstream.toml").read_text(), flags=re.MULTILINE)
    assert tomllib.loads(uncommented).keys() == {field.name for field in fields(Settings)}


def test_the_alert_rules_use_metrics_that_exist():
    used = set(re.findall(r"octstream_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used and used <= set(re.findall(r"^octstream_\w+", Metrics().text().decode(), re.MULTILINE))


def test_a_second_daemon_or_an_unsafe_one_refuses_to_start(tmp_path):
    with Daemon(tmp_path, env={"OCTSTREAM_IDEL": "3"}) as daemon:
        assert daemon.logged("not a setting")[0]["name"] == "OCTSTREAM_IDEL"
        second = subprocess.run(daemon.command(), capture_output=True, text=True, timeout=60)
        assert second.returncode == 2 and second.stderr.startswith("Error: another octstream daemon is using the store")
        free = Settings(daemon.source, f"tcp://{free_address()}", free_address(), tmp_path / "other")
        for change, cause in [
            ({"http": daemon.http}, f"cannot listen on {daemon.http}"),
            ({"publish": daemon.publish}, f"cannot listen on {daemon.publish}"),
            ({"http": "0.0.0.0:0"}, "takes --token-file"),
            ({"http": "8750"}, "must be HOST:PORT"),
            ({"publish": "tcp://0.0.0.0:0"}, "takes CURVE keys"),
            ({"source": "127.0.0.1:5555"}, "such as"),
            ({"source": "tcp://127.0.0.1"}, "cannot connect to"),
        ]:
            with pytest.raises(octstream.InputError, match=cause):
                Service(replace(free, **change), Recipe.load())
        assert daemon.scan("eye", retina()[:2])["state"] == "complete"


@pytest.mark.skipif(sys.platform != "linux", reason="systemd")
def test_it_is_ready_only_once_compiled_and_stores_frames_meanwhile(tmp_path):
    compiles = f"""
import os, time
from octstream.pipeline import warm_up as module
def warm_up(recipe, compiling=int):
    compiling()
    while not os.path.exists({str(tmp_path / "compiled")!r}):
        time.sleep(0.02)
module.warm_up = warm_up
"""
    name = f"octstream-test-{free_address()}"
    daemon = Daemon(tmp_path, "--pull", scanner=False, prelude=compiles, env={"NOTIFY_SOCKET": f"@{name}"})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ExitStack() as stack:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        stack.push(daemon).launch()
        daemon.scanner = daemon.context.socket(zmq.PUSH)
        daemon.scanner.bind(daemon.source)
        daemon.send("eye", 0, retina()[0])
        daemon.end("eye", 1)
        daemon.status(received=1, enhanced=0)
        assert daemon.get("/healthz") == (503, b"starting\n") and daemon.logged("compiling")
        assert systemd.recv(999).startswith(b"WATCHDOG=1")
        (tmp_path / "compiled").touch()
        wait_for(lambda: systemd.recv(999) == b"READY=1")
        assert daemon.get("/healthz")[0] == 200 and daemon.until("volume")["state"] == "complete"


def test_a_kill_during_the_first_compile_leaves_no_compiler_behind(tmp_path):
    daemon = Daemon(tmp_path, env={"NUMBA_CACHE_DIR": str(tmp_path / "kernels")})
    with ExitStack() as stack:
        stack.push(daemon).launch()
        (compiler,) = wait_for(daemon.process.children)
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: compiler.status() == psutil.STATUS_ZOMBIE)
    assert len(list(tmp_path.rglob("*.nbi"))) < 10  # it did not go on to the end


def test_demo_once(tmp_path):
    command = [sys.executable, "-m", "octstream", "demo", "--once", "--slices", "4"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert demo.returncode == 0 and "4 slices, complete" in demo.stdout, demo.stderr
    assert octstream.open(tmp_path / "scans/phantom-1.ome.zarr").state.tolist() == [2] * 4
