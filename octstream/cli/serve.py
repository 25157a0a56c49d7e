"""`octstream serve`: the daemon. A flag overrides an environment variable, which overrides the settings file."""

import math
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from octstream.cli.options import METHODS, load_recipe
from octstream.daemon.settings import Settings
from octstream.model.errors import InputError

if TYPE_CHECKING:
    from octstream.daemon.service import Service

PREFIX = "OCTSTREAM_"


class Amount(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return number


def _setting(name: str, meaning: str, **options: Any) -> Any:
    flag, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
    return click.option(flag, default=default, envvar=PREFIX + name.upper(), help=meaning, **options)


def _read_settings(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Make the file's values the defaults, each checked as if it were a flag."""
    if path is None:
        return
    import tomllib

    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    options = {option.name: option for option in context.command.params if option.expose_value}
    context.default_map = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if (option := options.get(name)) is None:
            raise InputError(f"{path}: {key!r} is not a setting. The settings are {', '.join(map(str, options))}")
        if name in context.default_map:
            raise InputError(f"{path}: {name} is set twice")
        values = value if option.multiple and isinstance(value, list) else [value]
        if any(isinstance(each, list | dict) for each in values):
            raise InputError(f"{path}: {key} takes one value")
        texts = [str(each) for each in values]
        if not all(texts):
            raise InputError(f"{path}: {key} is empty. Leave it out to get the default")
        if any(min(text) < " " for text in texts):
            raise InputError(f"{path}: {key} holds a control character. Put a Windows path in 'single quotes'")
        if isinstance(option.type, click.Path) or (name == "profile" and (path.parent / texts[0]).exists()):
            texts = [str(path.parent / Path(text).expanduser()) for text in texts]  # a service starts in any folder
        context.default_map[name] = texts if option.multiple else texts[0]
        try:
            option.type_cast_value(context, context.default_map[name])
        except click.BadParameter as error:
            raise InputError(f"{path}: {key}: {error.message}") from None


FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@_setting("source", "The scanner: tcp://HOST:PORT, octproz://HOST:PORT?count=N or watch://FOLDER.", metavar="URL")
@_setting("publish", "Where to publish slices, previews, volumes and status.", metavar="URL")
@_setting("http", "Where to serve the viewer, /healthz and /metrics.", metavar="HOST:PORT")
@_setting("store", "The folder for the scans.", type=click.Path(file_okay=False, path_type=Path))
@_setting("profile", "A shipped profile's name, or a path.", metavar="PROFILE")
@_setting("method", "How to denoise.", type=METHODS)
@_setting("strength", "Above 1 is smoother; below 1 keeps more detail and noise.", type=Amount(0, min_open=True))
@_setting(
    "reference", "The averaged B-scan, or stack of repeats, that MSBTD learns from.", type=click.Path(path_type=Path)
)
@_setting("idle", "Seal a volume after this long without a frame.", type=Amount(0, min_open=True), metavar="SECONDS")
@_setting("threads", "Threads that enhance.  [default: one for each core]", type=click.IntRange(1, 1024))
@_setting("pull", "The scanner's socket is a PUSH, and not a PUB.", is_flag=True)
@_setting("keys", "A folder from `octstream keys`: use CURVE on both ZeroMQ sockets.", type=click.Path(path_type=Path))
@_setting("plain_source", "With --keys, take a scanner on this machine without CURVE.", is_flag=True)
@_setting("token_file", "Ask HTTP clients for the token in this file.", type=FILE)
@_setting("allow_host", "Another name by which browsers reach this machine.", metavar="NAME", multiple=True)
@_setting("warn_free_gb", "Warn when the disk has less space than this.", type=Amount(0))
@click.option(
    "--config",
    type=FILE,
    envvar=PREFIX + "CONFIG",
    is_eager=True,
    expose_value=False,
    callback=_read_settings,
    help="A TOML file of these settings.",
)
def serve(**settings: Any) -> None:
    """Receive, store, enhance and publish scans until stopped.

    Each option is also an environment variable, such as OCTSTREAM_IDLE, and a key of the --config file.
    """
    from octstream.daemon.logs import log

    service = start(Settings(**settings))
    known = {PREFIX + name.upper() for name in (*settings, "config")}
    for name in sorted(os.environ.keys() - known):
        if name.upper().startswith(PREFIX):  # only a warning, since container platforms make such names too
            log.warning("an environment variable is not a setting, and is ignored", name=name)
    leave(0 if service.run() else 1)


def leave(code: int) -> NoReturn:
    """All is on the disk by now, and a kernel that still runs or compiles could crash Python's own clean-up."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(code)


def start(settings: Settings) -> "Service":
    """Set this process up as a daemon: its logs, its signals and its service, ready to run."""
    from octstream.daemon import logs
    from octstream.daemon.service import Service

    logs.configure()
    recipe = load_recipe(settings.profile, settings.method, settings.strength, settings.reference, None)
    service = Service(settings, recipe)
    sys.setswitchinterval(0.001)  # a thread that returns from a kernel or a write should not wait 5 ms for the GIL
    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: service.stop())
    return service
