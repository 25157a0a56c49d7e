"""Zarr 3 nodes, one chunk file at a time. zarr-python would cost more for each slice than all else in the daemon."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, zstd

from octstream.model.errors import InputError
from octstream.store.disk import FOLDER_MODE, write_whole

Key = tuple[int, ...]  # a chunk's place in the grid

ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
CRC32C = {"name": "crc32c"}
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_TEXT = {"name": "vlen-utf8", "configuration": {}}
_KEYS = {"name": "default", "configuration": {"separator": "."}}  # "/" would cost two folders for each chunk


class DamagedError(InputError):
    """A file of a store is absent, or does not hold what was written."""


def read_node(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "zarr.json").read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise DamagedError(f"{folder} is not part of an octstream store: it has no readable zarr.json") from error


def write_node(folder: Path, node: Mapping[str, Any], *, durable: bool = False) -> None:
    folder.mkdir(FOLDER_MODE, exist_ok=True)
    write_whole(str(folder / "zarr.json"), json.dumps({"zarr_format": 3, **node}).encode(), durable=durable)


def write_group(folder: Path, attributes: Mapping[str, Any], *, durable: bool = False) -> None:
    write_node(folder, {"node_type": "group", "attributes": attributes}, durable=durable)


class Chunks:
    """The chunk files of one array."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._node = folder, read_node(folder)
        self._stem = str(folder / "c")
        first, *rest = self._node["codecs"]
        self._codec = rest[0] if rest else None
        if first not in (_BYTES, _TEXT) or rest not in ([], [ZSTD], [CRC32C]):
            raise DamagedError(f"{folder} was encoded again by another program: open it with zarr")
        self.dtype = np.dtype(object if first == _TEXT else self._node["data_type"])
        self.chunk_shape = tuple(self._node["chunk_grid"]["configuration"]["chunk_shape"])

    @classmethod
    def create(
        cls,
        folder: Path,
        shape: Sequence[int],
        chunk_shape: Sequence[int],
        dtype: Any,
        dimensions: Sequence[str | None],
        codec: Mapping[str, Any] | None = None,
        fill: object = 0,
    ) -> Self:
        node = {
            "node_type": "array",
            "shape": list(shape),
            "data_type": "string" if dtype is str else np.dtype(dtype).name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}},
            "chunk_key_encoding": _KEYS,
            "fill_value": fill,
            "codecs": [_TEXT if dtype is str else _BYTES, *([codec] if codec else [])],
            "dimension_names": list(dimensions),
            "attributes": {},
        }
        write_node(folder, node)
        return cls(folder)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._node["shape"])

    def resize(self, *leading: int) -> None:
        shape = [*leading, *self.shape[len(leading) :]]
        if shape != self._node["shape"]:
            write_node(self.folder, self._node | {"shape": shape}, durable=True)
            self._node["shape"] = shape

    def path(self, key: Key) -> str:
        """A short key is padded with zeros."""
        return ".".join((self._stem, *map(str, key))) + ".0" * (len(self.chunk_shape) - len(key))

    def written(self) -> list[Key]:
        places = (name.split(".")[1:] for name in os.listdir(self.folder) if name.startswith("c."))
        return sorted(tuple(map(int, place)) for place in places if all(map(str.isdigit, place)))

    def write(self, key: Key, chunk: np.ndarray, *, durable: bool = False) -> str:
        if self.dtype == object:
            parts = [VLenUTF8().encode(chunk)]
        else:
            content = np.ascontiguousarray(chunk, self.dtype).reshape(self.chunk_shape).reshape(-1).view(np.uint8)
            parts = [zstd.compress(content, 1) if self._codec == ZSTD else content]
            if self._codec == CRC32C:
                parts.append(google_crc32c.value(content).to_bytes(4, "little"))
        write_whole(path := self.path(key), *parts, durable=durable)
        return path

    def read(self, key: Key) -> np.ndarray:
        """A chunk that must exist, checked as far as its codec allows."""
        path = self.path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                content = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
                content = content[: file.readinto(content.data)]
            if self.dtype == object:
                return VLenUTF8().decode(content).reshape(self.chunk_shape)
            if self._codec == ZSTD:
                content = np.frombuffer(zstd.decompress(content), np.uint8).copy()
            elif self._codec == CRC32C:
                content, checksum = content[:-4], content[-4:].tobytes()
                if google_crc32c.value(content).to_bytes(4, "little") != checksum:
                    raise ValueError("its checksum is wrong")
            return content.view(self.dtype).reshape(self.chunk_shape)
        except (FileNotFoundError, ValueError, RuntimeError) as error:
            raise DamagedError(f"{path} is damaged: {error}") from error

    def read_or_fill(self, key: Key) -> np.ndarray:
        if os.path.exists(self.path(key)):
            return self.read(key)
        return np.full(self.chunk_shape, self._node["fill_value"], self.dtype)

    def patch(self, position: Key, value: int) -> str:
        """Set one element of an array that has no codec, in place."""
        key, within = zip(*map(divmod, position, self.chunk_shape), strict=True)
        path = self.path(key)
        if not os.path.exists(path):
            self.write(key, self.read_or_fill(key))
        offset = sum(place * math.prod(self.chunk_shape[axis + 1 :]) for axis, place in enumerate(within))
        with open(path, "r+b", buffering=0) as file:
            file.seek(offset * self.dtype.itemsize)
            file.write(np.array(value, self.dtype).tobytes())
        return path
