"""The daemon's settings, which `octstream serve --help` describes: flags over the environment over a file."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FilePath, ValidationError, field_validator
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, SettingsConfigDict

from octstream.daemon import defaults
from octstream.model.errors import InputError

PREFIX = "OCTSTREAM_"
_PATHS = ("store", "reference", "keys", "token_file")


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str = defaults.SOURCE
    publish: str = defaults.PUBLISH
    http: str = defaults.HTTP
    store: Path = defaults.STORE
    profile: str = defaults.PROFILE
    method: Annotated[Literal["ssr", "msbtd"], BeforeValidator(str.lower)] = defaults.METHOD  # type: ignore[assignment]
    strength: float | None = Field(default=None, gt=0)
    reference: Path | None = None
    segmenter: str | None = None
    segmenter_timeout: float | None = Field(default=None, gt=0)
    idle: float = Field(default=defaults.IDLE, gt=0)
    threads: int | None = Field(default=None, ge=1, le=1024)
    pull: bool = False
    keys: Path | None = None
    plain_source: bool = False
    token_file: FilePath | None = None
    allow_host: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_words)] = ()
    warn_free_gb: float = Field(default=defaults.WARN_FREE_GB, ge=0)

    @field_validator("store")
    @classmethod
    def _is_no_file(cls, store: Path) -> Path:
        if store.is_file():
            raise ValueError("It is a file, and should be a folder")
        return store


def load(flags: Mapping[str, Any], file: Path | None = None) -> Settings:
    """The settings, given the flags that were typed. Raises InputError, which says where a bad value came from."""
    written = _read(file) if file else {}
    _checked(Settings, written, lambda name: f"{file}: {name}")  # also what is overridden today

    class Layered(Settings, BaseSettings):
        model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, validate_default=False)

        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
            return sources["init_settings"], sources["env_settings"], InitSettingsSource(settings_cls, written)

    def origin(name: str) -> str:
        return f"--{name.replace('_', '-')}" if name in flags else PREFIX + name.upper()

    return Settings(**_checked(Layered, flags, origin).model_dump())


def unknown_variables() -> list[str]:
    """Those in the environment that look like settings, and are not."""
    known = {PREFIX + name.upper() for name in (*Settings.model_fields, "config")}
    return sorted(name for name in os.environ if name.upper().startswith(PREFIX) and name.upper() not in known)


def _checked(kind: type[Settings], values: Mapping[str, Any], origin: Callable[[str], str]) -> Settings:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input", "It")
        raise InputError(f"{origin(str(first['loc'][0]))}: {first['input']!r} cannot be used. {cause}") from None


def _read(file: Path) -> dict[str, Any]:
    """The file's values as text, so that each is read as the same flag would be, and `true` is no number."""
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}") from None
    written: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in Settings.model_fields:
            raise InputError(f"{file}: {key!r} is not a setting. The settings are {', '.join(Settings.model_fields)}")
        if name in written:
            raise InputError(f"{file}: {name} is set twice")
        several = name == "allow_host" and isinstance(value, list)
        texts = [_text(each, f"{file}: {key}") for each in (value if several else [value])]
        written[name] = texts if several else texts[0]
    for name in written.keys() & {*_PATHS, "profile", "segmenter"}:
        path = file.parent / Path(written[name]).expanduser()  # a service starts in any folder
        is_model = name == "segmenter" and re.search(r"(\.onnx|\.py:[\w.]+)$", written[name], re.IGNORECASE)
        if name in _PATHS or is_model or (name == "profile" and path.exists()):
            written[name] = str(path)
    return written


def _text(value: object, place: str) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{place} takes one value")
    if not (text := str(value)):
        raise InputError(f"{place} is empty. Leave it out to get the default")
    if min(text) < " ":
        raise InputError(f"{place} holds a control character. Put a Windows path in 'single quotes'")
    return text
