"""`octstream serve`: the daemon. A flag overrides an environment variable, which overrides the settings file."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.core import ParameterSource

from octstream.cli.options import load_recipe, with_segmenter
from octstream.daemon import defaults

if TYPE_CHECKING:
    from octstream.daemon.service import Service
    from octstream.daemon.settings import Settings


def _flag(name: str, value: str | None, meaning: str, **options: Any) -> Any:
    """Only collects the text: `Settings` reads and checks it. Without a `value`, it is a switch."""
    options |= {"metavar": value, "type": str} if value else {"is_flag": True}
    if default := getattr(defaults, name.upper(), None):
        options["default"] = default
    return click.option(f"--{name.replace('_', '-')}", help=meaning, **options)


@click.command()
@_flag("source", "URL", "The scanner: tcp://HOST:PORT, octproz://HOST:PORT?count=N or watch://FOLDER.")
@_flag("publish", "URL", "Where to publish slices, previews, volumes and status.")
@_flag("http", "HOST:PORT", "Where to serve the viewer, /healthz and /metrics.")
@_flag("store", "FOLDER", "The folder for the scans.")
@_flag("profile", "PROFILE", "A shipped profile's name, or a path.")
@_flag("method", "[ssr|msbtd]", "How to denoise.")
@_flag("strength", "NUMBER", "Above 1 is smoother; below 1 keeps more detail and noise.")
@_flag("reference", "PATH", "The averaged B-scan, or stack of repeats, that MSBTD learns from.")
@_flag("segmenter", "MODEL", "Your own model: FILE.onnx, MODULE:FUNCTION or FILE.py:FUNCTION.")
@_flag("segmenter_timeout", "SECONDS", "When it is taken to hang.  [default: 30]")
@_flag("idle", "SECONDS", "Seal a volume after this long without a frame.")
@_flag("threads", "N", "Threads that enhance.  [default: one for each core]")
@_flag("pull", None, "The scanner's socket is a PUSH, and not a PUB.")
@_flag("keys", "FOLDER", "A folder from `octstream keys`: use CURVE on both ZeroMQ sockets.")
@_flag("plain_source", None, "With --keys, take a scanner on this machine without CURVE.")
@_flag("token_file", "FILE", "Ask HTTP clients for the token in this file.")
@_flag("allow_host", "NAME", "Another name by which browsers reach this machine.", multiple=True)
@_flag("warn_free_gb", "NUMBER", "Warn when the disk has less space than this.")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="OCTSTREAM_CONFIG",
    help="A TOML file of these settings.",
)
def serve(**_: Any) -> None:
    """Receive, store, enhance and publish scans until stopped.

    Each option is also an environment variable, such as OCTSTREAM_IDLE, and a key of the --config file.
    """
    from octstream.daemon.logs import log
    from octstream.daemon.settings import unknown_variables

    service = start(settings_of(click.get_current_context()))
    for name in unknown_variables():  # only a warning, since container platforms make such names too
        log.warning("an environment variable is not a setting, and is ignored", name=name)
    leave(0 if service.run() else 1)


def settings_of(context: click.Context) -> "Settings":
    """What `serve` starts with, given its command line."""
    from octstream.daemon.settings import load

    names = context.params.keys() - {"config"}
    typed = (name for name in names if context.get_parameter_source(name) is ParameterSource.COMMANDLINE)
    return load({name: context.params[name] for name in typed}, context.params["config"])


def leave(code: int) -> NoReturn:
    """All is on the disk by now, and a kernel that still runs or compiles could crash Python's own clean-up."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)


def start(settings: "Settings") -> "Service":
    """Set this process up as a daemon: its logs, its signals and its service, ready to run."""
    from octstream.daemon import logs
    from octstream.daemon.service import Service
    from octstream.kernels.heap import keep_freed_memory

    keep_freed_memory()
    logs.configure()
    recipe = load_recipe(settings.profile, settings.method, settings.strength, settings.reference, None)
    service = Service(settings, with_segmenter(recipe, settings.segmenter, settings.segmenter_timeout))
    sys.setswitchinterval(0.001)  # a thread that returns from a kernel or a write should not wait 5 ms for the GIL
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: service.stop())
    return service
