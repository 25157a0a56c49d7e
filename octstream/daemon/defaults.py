"""The daemon's default settings. They stand apart so that `--help` can show them without loading pydantic."""

from pathlib import Path

SOURCE, PUBLISH, HTTP = "tcp://127.0.0.1:5555", "tcp://127.0.0.1:5556", "127.0.0.1:8750"
STORE = Path("scans")
PROFILE, METHOD = "default", "ssr"
IDLE, WARN_FREE_GB = 30.0, 10.0
