"""The settings that follow `?` in the URL of a source whose frames do not describe themselves."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any
from urllib.parse import parse_qsl

from octstream.model.errors import InputError
from octstream.model.scan import MAX_REPEATS, Acquisition

Parser = tuple[Callable[[str], Any], str]  # raises ValueError; and what it expects, in words


def whole(low: int, high: int) -> Parser:
    def parse(text: str) -> int:
        if not low <= int(text) <= high:
            raise ValueError
        return int(text)

    return parse, f"a whole number from {low} to {high:,}"


def numbers(kind: type, form: str) -> Parser:
    return lambda text: tuple(kind(part) if part.strip() else None for part in re.split("[,xX×]", text)), form


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def _flag(text: str) -> bool:
    return ("false", "true", "no", "yes", "off", "on", "0", "1").index(text.lower()) % 2 == 1


FLAG: Parser = _flag, "true or false"
SECONDS: Parser = _seconds, "a number of seconds above zero"
WORD: Parser = str.lower, "a word"
REPEATS = whole(1, MAX_REPEATS)
_ACQUISITION: dict[str, Parser] = {
    **{each.name: FLAG if isinstance(each.default, bool) else WORD for each in fields(Acquisition)},
    "spacing_um": numbers(float, "SLICE,DEPTH,ASCAN"),
    "upsample": (int, "1, 2 or 4"),
    "range": numbers(float, "LOW,HIGH"),
    "eye": (str.upper, "OD or OS"),
}


def read_query(query: str, own: Mapping[str, Parser]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The source's `own` settings, and the fields of `Acquisition`. Each holds only what was said."""
    parsers, declared = {**own, **_ACQUISITION}, {}
    for key, text in parse_qsl(query, keep_blank_values=True):
        if (name := key.strip().lower()) not in parsers:
            raise InputError(f"the source has no setting {key!r}. Its settings are {', '.join(parsers)}")
        if name in declared:
            raise InputError(f"the source's {name} is set twice")
        parse, expected = parsers[name]
        try:
            declared[name] = parse(text.strip())
        except ValueError:
            raise InputError(f"the source's {name} must be {expected}, not {text!r}") from None
    described = {name: declared.pop(name) for name in _ACQUISITION if name in declared}
    Acquisition(**described)
    return declared, described
