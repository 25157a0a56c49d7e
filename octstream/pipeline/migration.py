"""Read the settings of a profile of format 1 as those of format 2."""

from collections.abc import Iterable, Mapping
from typing import Any

# What only format 1's other order of stages used.
_DROPPED = {"fusion": ("edges", "outside"), "coding": ("thresholds", "shares", "detail")}


def from_format_1(table: Mapping[str, Any], sections: Iterable[str], default: Mapping[str, Any]) -> dict[str, Any]:
    """A section with `first = "search"` is the published method, and keeps its settings and its dictionaries.

    One with `first = "fuse"` had atoms for what a non-local average lost, from which no image can be drawn. It becomes
    that section of the `default` profile. Anything else is passed on, to be refused with its name.
    """
    migrated = {**table, "format": 2}
    for name in sections:
        section = table.get(name)
        if isinstance(section, dict) and section.get("first") == "fuse":
            migrated[name] = default[name]
        elif isinstance(section, dict) and section.get("first") == "search":
            migrated[name] = {"coder": "published"} | {
                key: _without(value, _DROPPED.get(key, ()))
                for key, value in _without(section, ("first", "background")).items()
            }
    return migrated


def _without(value: Any, keys: Iterable[str]) -> Any:
    return {key: each for key, each in value.items() if key not in keys} if isinstance(value, dict) else value
