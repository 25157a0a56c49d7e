"""Zarr 3 nodes, one chunk file at a time. zarr-python would cost more for each slice than all else in the daemon."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, zstd

from octstream.model.errors import InputError
from octstream.store.disk import FOLDER_MODE, write_whole

Key = tuple[int, ...]  # a chunk's place in the grid

BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_TEXT = {"name": "vlen-utf8", "configuration": {}}
_ZSTD = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
_CRC32C = {"name": "crc32c"}
_ZEROS = bytes(2**16)
_KEYS = {"name": "default", "configuration": {"separator": "."}}  # "/" would cost two folders for each chunk


class DamagedError(InputError):
    """A file of a store is absent, or does not hold what was written."""


class AbsentError(DamagedError):
    """A chunk is not there. That is damage only if it was ever written."""


class GoneError(DamagedError, FileNotFoundError):
    """A store has been moved or deleted since it was opened. Another may have its path."""


def checksum(content: Any) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def is_blank(array: np.ndarray) -> bool:
    """Whether every byte of a contiguous array is 0. Unlike NumPy, this stops at the first that is not."""
    content = array.data.cast("B")
    return all(_ZEROS.startswith(content[at : at + len(_ZEROS)]) for at in range(0, len(content), len(_ZEROS)))


@lru_cache(8)
def _compressed_zeros(size: int) -> bytes:
    return zstd.compress(bytes(size), 1)


def read_node(folder: Path) -> dict[str, Any]:
    try:
        node = json.loads((folder / "zarr.json").read_bytes())
        if not isinstance(node, dict):
            raise ValueError("it holds no map")
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise DamagedError(f"{folder} is damaged, or no part of a store: it has no readable zarr.json") from error
    return node


def write_node(folder: Path, node: Mapping[str, Any], *, durable: bool = False, anew: bool = True) -> None:
    """Unless it is written `anew`, its folder is not made: a store that has been moved must not come back in part."""
    if anew:
        folder.mkdir(FOLDER_MODE, exist_ok=True)
    write_whole(str(folder / "zarr.json"), json.dumps({"zarr_format": 3, **node}).encode(), durable=durable)


def write_group(folder: Path, attributes: Mapping[str, Any], *, durable: bool = False, anew: bool = True) -> None:
    write_node(folder, {"node_type": "group", "attributes": attributes}, durable=durable, anew=anew)


def array_node(
    shape: Sequence[int],
    chunk_shape: Sequence[int],
    dtype: Any,
    dimensions: Sequence[str | None],
    *,
    compressed: bool = False,
    fill: object = 0,
) -> dict[str, Any]:
    """The metadata of an array whose chunks end in a checksum."""
    return {
        "node_type": "array",
        "shape": list(shape),
        "data_type": "string" if dtype is str else np.dtype(dtype).name,
        "chunk_grid": chunk_grid(chunk_shape),
        "chunk_key_encoding": _KEYS,
        "fill_value": fill,
        "codecs": [_TEXT if dtype is str else BYTES, *[_ZSTD] * compressed, _CRC32C],
        "dimension_names": list(dimensions),
        "attributes": {},
    }


def chunk_grid(chunk_shape: Sequence[int]) -> dict[str, Any]:
    return {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}}


class Chunks:
    """The chunk files of one array. In format 1, not every array has checksums."""

    def __init__(self, folder: Path, node: dict[str, Any]) -> None:
        self.folder, self._node, self._stem = folder, node, str(folder / "c")
        chunk_shape, (self._serializer, *rest) = self._chunking()
        if self._serializer not in (BYTES, _TEXT) or rest not in ([], [_ZSTD], [_CRC32C], [_ZSTD, _CRC32C]):
            raise DamagedError(f"{folder} is damaged, or was encoded again by another program: open it with zarr")
        self._compressed, self._checked = _ZSTD in rest, _CRC32C in rest
        self.dtype = np.dtype(object if self._serializer == _TEXT else node["data_type"])
        self.chunk_shape, self.fill = tuple(chunk_shape), node["fill_value"]

    def _chunking(self) -> tuple[list[int], list[Any]]:
        return self._node["chunk_grid"]["configuration"]["chunk_shape"], self._node["codecs"]

    @classmethod
    def create(cls, folder: Path, node: dict[str, Any], *, durable: bool = False) -> Self:
        write_node(folder, node, durable=durable)
        return cls(folder, node)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._node["shape"])

    def plain_node(self) -> dict[str, Any]:
        """The metadata that goes with `serialized` chunks."""
        return self._node | {"zarr_format": 3, "chunk_grid": chunk_grid(self.chunk_shape), "codecs": [self._serializer]}

    def resize(self, *leading: int) -> None:
        shape = [*leading, *self.shape[len(leading) :]]
        if shape != self._node["shape"]:
            write_node(self.folder, self._node | {"shape": shape}, durable=True, anew=False)
            self._node["shape"] = shape

    def path(self, key: Key) -> str:
        """A short key is padded with zeros."""
        return self._stem + (".%d" * len(key) + ".0" * (len(self.chunk_shape) - len(key))) % key

    def written(self) -> list[Key]:
        places = (name.split(".")[1:] for name in os.listdir(self.folder) if name.startswith("c."))
        return sorted(tuple(map(int, place)) for place in places if all(map(str.isdigit, place)))

    def serialized(self, chunk: np.ndarray) -> np.ndarray:
        if self.dtype == object:
            return np.frombuffer(VLenUTF8().encode(chunk), np.uint8)
        return np.ascontiguousarray(chunk, self.dtype).reshape(self.chunk_shape).reshape(-1).view(np.uint8)

    def encode(self, chunk: np.ndarray) -> list[Any]:
        """The buffers that make up a stored chunk."""
        content: Any = self.serialized(chunk)
        if self._compressed:  # most slices have no fluid, and a look takes a tenth of the time
            content = _compressed_zeros(content.size) if is_blank(content) else zstd.compress(content, 1)
        return [content, checksum(content)] if self._checked else [content]

    def write(self, key: Key, chunk: np.ndarray, *, durable: bool = False) -> str:
        """Returns the file that must be synced."""
        write_whole(path := self.path(key), *self.encode(chunk), durable=durable)
        return path

    def delete(self, key: Key) -> None:
        os.unlink(self.path(key))

    def read(self, key: Key) -> np.ndarray:
        """Raises AbsentError on a chunk that is not there, and DamagedError on one that fails its checks."""
        try:
            content = self._fetch(key)
            if self._checked:
                content, stored = content[:-4], content[-4:].tobytes()
                if checksum(content) != stored:
                    raise ValueError("its checksum is wrong")
            if self._compressed:
                content = np.frombuffer(zstd.decompress(content), np.uint8).copy()
            return (VLenUTF8().decode(content) if self.dtype == object else content.view(self.dtype)).reshape(
                self.chunk_shape
            )
        except FileNotFoundError as error:
            raise AbsentError(f"{self.path(key)} is damaged or missing: a chunk that was stored is gone") from error
        except (ValueError, RuntimeError) as error:
            raise DamagedError(f"{self.path(key)} is damaged: {error}") from error

    def _fetch(self, key: Key) -> np.ndarray:
        with open(self.path(key), "rb", buffering=0) as file:
            content = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
            return content[: file.readinto(content.data)]

    def blank(self) -> np.ndarray:
        return np.full(self.chunk_shape, self.dtype.type(self.fill), self.dtype)  # it may be the text "NaN"

    def read_or_blank(self, key: Key) -> np.ndarray:
        try:
            return self.read(key)
        except AbsentError:
            return self.blank()

    def intact(self, keys: Sequence[Key]) -> list[Key]:
        """Those of these chunks that read back whole. The others are deleted."""
        whole = []
        for key in keys:
            try:
                self.read(key)
                whole.append(key)
            except AbsentError:
                pass
            except DamagedError:
                self.delete(key)
        return whole
