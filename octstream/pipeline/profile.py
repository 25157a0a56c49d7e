"""A profile: SSR's settings and dictionaries. On disk it is a folder with `profile.toml` and `arrays.npz`."""

import hashlib
import io
import os
import tomllib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import tomli_w
from pydantic import ValidationError

from octstream.denoise.settings import Learned, Published, Section, SsrSettings
from octstream.denoise.ssr import network
from octstream.denoise.ssr.coder import Coder
from octstream.denoise.ssr.published_coding import Codebook, Dictionary, codebook
from octstream.model.errors import InputError
from octstream.model.scan import DARK, REGIONS
from octstream.pipeline.migration import from_format_1

FORMAT = 2
SETTINGS_FILE, ARRAYS_FILE = "profile.toml", "arrays.npz"
SECTIONS = {1: "denoise", 2: "upsample_2", 4: "upsample_4"}
_MAX_BYTES = 64 * 2**20  # the shipped ones are under 1 MiB


class Settings(Section):
    """All of `profile.toml`."""

    format: Literal[2]
    description: str = ""
    denoise: SsrSettings | None = None
    upsample_2: SsrSettings | None = None
    upsample_4: SsrSettings | None = None

    @property
    def factors(self) -> dict[int, SsrSettings]:
        return {factor: getattr(self, name) for factor, name in SECTIONS.items() if getattr(self, name)}

    def only(self, factors: Mapping[int, SsrSettings]) -> Self:
        """With these sections and no others."""
        return self.model_copy(update={name: factors.get(factor) for factor, name in SECTIONS.items()})

    @classmethod
    def parse(cls, name: str, table: Mapping[str, Any]) -> Self:
        version = table.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"profile {name} has format {version}, and this octstream reads {FORMAT}. Upgrade it")
        if version == 1:
            table = from_format_1(table, SECTIONS.values(), _shipped("default").table)
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise InputError(f"profile {name} has bad settings: {problems}") from None

    @classmethod
    def read(cls, name: str | os.PathLike[str]) -> Self:
        return cls.parse(str(name), _table(name))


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


def array_shapes(factor: int, settings: SsrSettings) -> dict[str, tuple[int, ...]]:
    """The arrays of one factor, by their names in `arrays.npz`."""
    if isinstance(settings, Learned):
        return {f"{SECTIONS[factor]}.{key}": shape for key, shape in network.array_shapes(settings, factor).items()}
    return {k: v for region in range(len(REGIONS)) for k, v in region_shapes(factor, settings, region).items()}


def region_shapes(factor: int, settings: Published, region: int) -> dict[str, tuple[int, int]]:
    """The published method's arrays for one region. Each row is an atom."""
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


def named(factor: int, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A learned coder's arrays, by their names in `arrays.npz`."""
    return {f"{SECTIONS[factor]}.{key}": array for key, array in arrays.items()}


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    settings: Settings
    packed: bytes  # the content of arrays.npz
    caution: str = ""  # what its user should know of how it was read

    def __post_init__(self) -> None:
        self.coders  # noqa: B018 (a damaged profile fails here, before any frame is touched)

    @classmethod
    def load(cls, name: str | os.PathLike[str]) -> "Profile":
        if isinstance(name, str) and name.lower() in shipped():
            return _shipped(name.lower())
        return _read(name)

    @classmethod
    def parse(cls, name: str, table: Mapping[str, Any], packed: bytes) -> "Profile":
        """From the contents of its two files, in any format."""
        settings = Settings.parse(name, table)
        if table["format"] == FORMAT:
            return cls(name, settings, packed)
        own, default = _unpacked(name, packed), _shipped("default").arrays
        arrays: dict[str, np.ndarray] = {}
        for factor, each in settings.factors.items():
            source = default if isinstance(each, Learned) else own
            arrays |= {key: source[key] for key in array_shapes(factor, each) if key in source}
        caution = (
            f"profile {name} has format 1, whose dictionaries the learned coder cannot use, so the default's are "
            "taken. Train it again to suit it to your scanner"
        )
        replaced = any(isinstance(each, Learned) for each in settings.factors.values())
        return replace(cls.build(name, settings, arrays), caution=caution * replaced)

    @classmethod
    def build(cls, name: str, settings: Settings, arrays: Mapping[str, np.ndarray]) -> Self:
        packed = io.BytesIO()
        halved = {  # half floats do as well in the learned coder, and every store holds a copy of its profile
            key: arrays[key].astype(np.float16)
            for factor, each in settings.factors.items()
            for key in array_shapes(factor, each)
            if isinstance(each, Learned)
        }
        np.savez(packed, allow_pickle=False, **{**arrays, **halved})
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
        return _unpacked(self.name, self.packed)

    def section(self, factor: int) -> dict[str, np.ndarray]:
        """The arrays of one factor, without the prefix that `named` gives them."""
        return {key.partition(".")[2]: self.arrays[key] for key in array_shapes(factor, self.settings.factors[factor])}

    @cached_property
    def coders(self) -> dict[int, Coder | Codebook]:
        return {factor: self._coder(factor, each) for factor, each in self.settings.factors.items()}

    def _coder(self, factor: int, settings: SsrSettings) -> Coder | Codebook:
        for key, shape in array_shapes(factor, settings).items():
            array = self.arrays.get(key)
            if array is None or array.shape != shape or not np.isfinite(array).all():
                raise InputError(
                    f"profile {self.name} is damaged: its settings call for {key} of {'×'.join(map(str, shape))} "
                    f"finite numbers in {ARRAYS_FILE}. After a change to the patch or the atoms, train it again"
                )
            if key.endswith((".atoms", ".low")) and not key.endswith(f".{REGIONS[DARK]}.atoms"):
                lengths = np.linalg.norm(array, axis=(2, 3) if isinstance(settings, Learned) else 1)
                if not np.allclose(lengths, 1, atol=0.01):
                    raise InputError(f"profile {self.name} is damaged: {key} are not of unit length")
        if isinstance(settings, Learned):
            return Coder.of(settings, factor, self.section(factor))
        dictionaries = []
        for region in range(len(REGIONS)):
            atoms, *coupled = (self.arrays[key] for key in region_shapes(factor, settings, region))
            dictionaries.append(Dictionary(atoms, coupled[0] @ coupled[1] if coupled else atoms))
        return codebook(dictionaries, settings.coding, factor)


def _unpacked(name: str, packed: bytes) -> dict[str, np.ndarray]:
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(packed)).infolist()) > _MAX_BYTES:
            raise ValueError(f"it holds over {_MAX_BYTES >> 20} MiB")
        with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
            return {key: np.asarray(archive[key], np.float32) for key in archive}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError, MemoryError) as error:
        raise InputError(f"profile {name} is damaged: cannot read {ARRAYS_FILE}: {error}") from None


def _table(name: str | os.PathLike[str]) -> dict[str, Any]:
    path = locate(name) / SETTINGS_FILE
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"profile {name} is damaged: cannot read {SETTINGS_FILE} as UTF-8 TOML: {error}") from None


def _read(name: str | os.PathLike[str]) -> Profile:
    table = _table(name)
    try:
        with (locate(name) / ARRAYS_FILE).open("rb") as file:
            packed = file.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"profile {name} is damaged: cannot read {ARRAYS_FILE}: {error.strerror}") from None
    return Profile.parse(str(name), table, packed)


_shipped = lru_cache(_read)
