import gc
import inspect
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import zmq
from numba.core.caching import UserProvidedCacheLocator
from numba.core.dispatcher import Dispatcher

import octstream
from octstream.cli.serve import serve, settings_of
from octstream.daemon.metrics import Metrics
from octstream.daemon.service import Service
from octstream.daemon.settings import Settings
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.warm_up import warm_up
from tests.rig import Daemon, free_address, retina, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def settings_from(monkeypatch):
    """What `serve` would start with, or its complaint."""

    def parse(*arguments, **env):
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            try:
                return settings_of(serve.make_context("serve", list(map(str, arguments))))
            except octstream.InputError as error:
                return str(error)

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
        ("idle = 'soon'", "idle: 'soon' cannot be used. It should be a valid number"),
        ("idle = nan", "idle: 'nan' cannot be used"),
        ("warn_free_gb = nan", "warn_free_gb: 'nan' cannot be used"),
        ("method = 1", "should be 'ssr' or 'msbtd'"),
        ("token_file = 'gone'", "does not point to a file"),
        ("store = 'octstream.toml'", "should be a folder"),
        ("idle = true", "idle: 'True' cannot be used"),
        ("idle = 0", "greater than 0"),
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


def test_a_bad_variable_or_flag_is_named(settings_from):
    assert settings_from(OCTSTREAM_IDLE="soon").startswith("OCTSTREAM_IDLE: 'soon'")
    assert settings_from("--warn-free-gb", "-1", OCTSTREAM_IDLE="2").startswith("--warn-free-gb: '-1'")


def test_variables_are_read_as_people_set_them(tmp_path, settings_from):
    (config := tmp_path / "octstream.toml").write_text("pull = true\nidle = 4\nallow_host = 'c'")
    env = {"OCTSTREAM_CONFIG": str(config), "OCTSTREAM_PULL": "no", "OCTSTREAM_IDLE": "", "OCTSTREAM_ALLOW_HOST": "a b"}
    assert settings_from(**env) == Settings(idle=4, allow_host=("a", "b"))
    assert settings_from("--pull", "--allow-host", "d", **env) == Settings(idle=4, pull=True, allow_host=("d",))


def test_help_loads_nothing_heavy():
    program = "import sys, octstream.cli; print(*{'pydantic', 'numpy', 'zmq'} & sys.modules.keys())"
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_the_shipped_settings_file_lists_every_setting(tmp_path, settings_from):
    assert settings_from("--config", DEPLOY / "octstream.toml") == Settings()
    uncommented = re.sub(r"^#(?=\w+ = )", "", (DEPLOY / "octstream.toml").read_text(), flags=re.MULTILINE)
    assert tomllib.loads(uncommented).keys() == Settings.model_fields.keys()
    assert {flag.name for flag in serve.params} == {*Settings.model_fields, "config"}


def test_the_alert_rules_use_metrics_that_exist():
    used = set(re.findall(r"octstream_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert used and used <= set(re.findall(r"^octstream_\w+", Metrics().text().decode(), re.MULTILINE))


def test_a_second_daemon_or_an_unsafe_one_refuses_to_start(tmp_path):
    with Daemon(tmp_path, env={"OCTSTREAM_IDEL": "3"}) as daemon:
        assert daemon.logged("not a setting")[0]["name"] == "OCTSTREAM_IDEL"
        second = subprocess.run(daemon.command(), capture_output=True, text=True, timeout=60)
        assert second.returncode == 2 and second.stderr.startswith("Error: another octstream daemon is using the store")
        free = {"source": daemon.source, "publish": f"tcp://{free_address()}", "http": free_address()}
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
                Service(Settings(**free | change, store=tmp_path / "other"), Recipe.load())
        assert daemon.scan("eye", retina()[:2])["state"] == "complete"


def copy_kernels(cache):
    """From this checkout's cache into a folder that is given as NUMBA_CACHE_DIR."""
    warm_up(Recipe.load())
    for kernel in gc.get_objects():
        if isinstance(kernel, Dispatcher) and kernel.stats.cache_path:
            source = Path(inspect.getfile(kernel.py_func))
            folder = cache / UserProvidedCacheLocator.get_suitable_cache_subpath(source)
            folder.mkdir(parents=True, exist_ok=True)
            for file in Path(kernel.stats.cache_path).glob(f"{source.stem}.{kernel.__name__}-*.nb[ic]"):
                shutil.copy(file, folder)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd")
def test_it_is_ready_only_once_compiled_and_stores_frames_meanwhile(tmp_path):
    """The first start finds no kernels, and its compiler is held still until they have been put there."""
    name = f"octstream-test-{free_address()}"
    daemon = Daemon(
        tmp_path,
        "--pull",
        scanner=False,
        env={"NOTIFY_SOCKET": f"@{name}", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")},
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ExitStack() as stack:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        stack.push(daemon).launch()
        (compiler,) = wait_for(daemon.process.children)
        compiler.suspend()
        daemon.scanner = daemon.context.socket(zmq.PUSH)
        daemon.scanner.bind(daemon.source)
        daemon.send("eye", 0, retina()[0])
        daemon.end("eye", 1)
        daemon.status(received=1, enhanced=0)
        assert daemon.get("/healthz") == (503, b"starting\n") and daemon.logged("compiling")
        assert systemd.recv(999).startswith(b"WATCHDOG=1")
        copy_kernels(tmp_path / "kernels")
        compiler.kill()
        wait_for(lambda: systemd.recv(999) == b"READY=1")
        assert daemon.get("/healthz")[0] == 200 and daemon.until("volume")["state"] == "complete"


def test_a_kill_during_the_first_compile_leaves_no_compiler_behind(tmp_path):
    daemon = Daemon(tmp_path, env={"NUMBA_CACHE_DIR": str(tmp_path / "kernels")})
    with ExitStack() as stack:
        stack.push(daemon).launch()
        (compiler,) = wait_for(daemon.process.children)
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE)
    assert len(list(tmp_path.rglob("*.nbi"))) < 10  # it did not go on to the end


def test_demo_once(tmp_path):
    command = [sys.executable, "-m", "octstream", "demo", "--once", "--slices", "4"]
    demo = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert demo.returncode == 0 and "4 slices, complete" in demo.stdout, demo.stderr
    assert octstream.open(tmp_path / "scans/phantom-1.ome.zarr").state.tolist() == [2] * 4
