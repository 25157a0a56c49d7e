"""The daemon's settings. `octstream serve --help` describes each."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    source: str = "tcp://127.0.0.1:5555"
    publish: str = "tcp://127.0.0.1:5556"
    http: str = "127.0.0.1:8750"
    store: Path = Path("scans")
    profile: str = "default"
    method: str = "ssr"
    strength: float | None = None
    reference: Path | None = None
    idle: float = 30.0
    threads: int | None = None
    pull: bool = False
    keys: Path | None = None
    plain_source: bool = False
    token_file: Path | None = None
    allow_host: tuple[str, ...] = ()
    warn_free_gb: float = 10.0
