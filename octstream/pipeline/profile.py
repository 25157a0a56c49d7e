"""A profile: SSR's settings and dictionaries. On disk it is a folder with `profile.toml` and `arrays.npz`."""

import hashlib
import io
import os
import tomllib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import ValidationError

from octstream.denoise.settings import Section, SsrSettings
from octstream.denoise.ssr.coding import Codebook, Dictionary, codebook
from octstream.model.errors import InputError
from octstream.model.scan import DARK, REGIONS

FORMAT = 1
SETTINGS_FILE, ARRAYS_FILE = "profile.toml", "arrays.npz"
SECTIONS = {1: "denoise", 2: "upsample_2", 4: "upsample_4"}
_MAX_BYTES = 64 * 2**20  # the shipped ones are under 1 MiB


class Settings(Section):
    """All of `profile.toml`."""

    format: Literal[1]
    description: str = ""
    denoise: SsrSettings | None = None
    upsample_2: SsrSettings | None = None
    upsample_4: SsrSettings | None = None

    @property
    def factors(self) -> dict[int, SsrSettings]:
        return {factor: getattr(self, name) for factor, name in SECTIONS.items() if getattr(self, name)}

    @classmethod
    def parse(cls, name: str, table: Mapping[str, Any]) -> Self:
        version = table.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"profile {name} has format {version}, and this octstream reads {FORMAT}. Upgrade it")
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise InputError(f"profile {name} has bad settings: {problems}") from None

    @classmethod
    def read(cls, name: str | os.PathLike[str]) -> Self:
        path = locate(name) / SETTINGS_FILE
        try:
            return cls.parse(str(name), tomllib.loads(path.read_text("utf-8-sig")))
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"profile {name} is damaged: cannot read {SETTINGS_FILE} as UTF-8 TOML: {error}") from None


def shipped() -> list[str]:
    return sorted(path.parent.name for path in Path(str(files("octstream.profiles"))).glob(f"*/{SETTINGS_FILE}"))


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder of a shipped name, or of a path to a profile or to one of its files."""
    if isinstance(name, str) and name.lower() in shipped():
        return Path(str(files("octstream.profiles"))) / name.lower()
    path = Path(name)
    folder = path.parent if path.name in (SETTINGS_FILE, ARRAYS_FILE) else path
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(f"no profile {name}: give {' or '.join(shipped())}, or a folder that holds {SETTINGS_FILE}")
    return folder


def array_shapes(factor: int, settings: SsrSettings, region: int) -> dict[str, tuple[int, int]]:
    """The arrays of one region at one factor, by their names in `arrays.npz`. Each row is an atom."""
    coding, prefix = settings.coding, f"{SECTIONS[factor]}.{REGIONS[region]}"
    count = coding.dark_atoms if region == DARK else coding.atoms
    pixels = coding.patch[0] * coding.patch[1]
    if factor == 1:
        return {f"{prefix}.atoms": (count, pixels)}
    return {
        f"{prefix}.low": (count, pixels),
        f"{prefix}.mapping": (count, count),
        f"{prefix}.high": (count, pixels * factor),
    }


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    settings: Settings
    packed: bytes  # the content of arrays.npz

    def __post_init__(self) -> None:
        self.codebooks  # noqa: B018 (a damaged profile fails here, before any frame is touched)

    @classmethod
    def load(cls, name: str | os.PathLike[str]) -> "Profile":
        if isinstance(name, str) and name.lower() in shipped():
            return _shipped(name.lower())
        return _read(name)

    @classmethod
    def build(cls, name: str, settings: Settings, arrays: Mapping[str, np.ndarray]) -> Self:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        return cls(name, settings, packed.getvalue())

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / SETTINGS_FILE).write_text(tomli_w.dumps(self.table), "utf-8")
        (folder / ARRAYS_FILE).write_bytes(self.packed)

    @property
    def table(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude_none=True)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(tomli_w.dumps(self.table).encode() + self.packed).hexdigest()

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        try:
            if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(self.packed)).infolist()) > _MAX_BYTES:
                raise ValueError(f"it holds over {_MAX_BYTES >> 20} MiB")
            with np.load(io.BytesIO(self.packed), allow_pickle=False) as archive:
                return {name: np.asarray(archive[name], np.float32) for name in archive}
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError, MemoryError) as error:
            raise InputError(f"profile {self.name} is damaged: cannot read {ARRAYS_FILE}: {error}") from None

    @cached_property
    def codebooks(self) -> dict[int, Codebook]:
        return {
            factor: codebook([self._dictionary(factor, each, r) for r in range(len(REGIONS))], each.coding, factor)
            for factor, each in self.settings.factors.items()
        }

    def _dictionary(self, factor: int, settings: SsrSettings, region: int) -> Dictionary:
        shapes = array_shapes(factor, settings, region)
        for name, shape in shapes.items():
            array = self.arrays.get(name)
            if array is None or array.shape != shape or not np.isfinite(array).all():
                raise InputError(
                    f"profile {self.name} is damaged: its settings call for {name} of {shape[0]}×{shape[1]} finite "
                    f"numbers in {ARRAYS_FILE}. After a change to the patch or the number of atoms, train it again"
                )
        atoms, *coupled = (self.arrays[name] for name in shapes)
        if (factor, region) != (1, DARK) and not np.allclose(np.linalg.norm(atoms, axis=1), 1, atol=0.01):
            raise InputError(f"profile {self.name} is damaged: {next(iter(shapes))} are not of unit length")
        return Dictionary(atoms, coupled[0] @ coupled[1] if coupled else atoms)


def _read(name: str | os.PathLike[str]) -> Profile:
    folder, settings = locate(name), Settings.read(name)
    try:
        with (folder / ARRAYS_FILE).open("rb") as file:
            return Profile(str(name), settings, file.read(_MAX_BYTES))
    except OSError as error:
        raise InputError(f"profile {name} is damaged: cannot read {ARRAYS_FILE}: {error.strerror}") from None


_shipped = lru_cache(_read)
