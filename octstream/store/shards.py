"""Arrays whose small chunks share a file: Zarr's `sharding_indexed`, laid out so that it can be written during a scan.

A shard's index comes first. A chunk is appended, and only then does its 16-byte entry point to it, so that a reader or
a crash never meets half of one, and no chunk is ever overwritten. The index has no checksum, because a reader could
catch it between an entry and the sum. A wrong entry fails the checksum of the chunk.
"""

import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from octstream.store.chunks import BYTES, Chunks, DamagedError, Key, chunk_grid, read_node
from octstream.store.disk import write_all, write_whole

SLICES = 32  # in a shard: its index is then one sector of a disk, which a power cut leaves either old or new
_ENTRY = struct.Struct("<QQ")  # a chunk's offset and size
_NONE = b"\xff" * _ENTRY.size
_INDEX = {"index_codecs": [BYTES], "index_location": "start"}


def sharded(node: dict[str, Any]) -> dict[str, Any]:
    """The metadata of an array that has a chunk for each slice, with those gathered into shards."""
    chunk_shape = node["chunk_grid"]["configuration"]["chunk_shape"]
    inner = {"chunk_shape": chunk_shape, "codecs": node["codecs"], **_INDEX}
    codec = {"name": "sharding_indexed", "configuration": inner}
    return node | {"chunk_grid": chunk_grid([SLICES, *chunk_shape[1:]]), "codecs": [codec]}


def open_chunks(folder: Path) -> Chunks:
    """Any array of a store."""
    node = read_node(folder)
    try:
        return (Shards if node["codecs"][0]["name"] == "sharding_indexed" else Chunks)(folder, node)
    except (LookupError, TypeError) as error:
        raise DamagedError(f"{folder} is damaged: its zarr.json is not that of an array") from error


class Shards(Chunks):
    """Only one thread at a time may `append`, `write` or `delete`."""

    def _chunking(self) -> tuple[list[int], list[Any]]:
        inner = self._node["codecs"][0]["configuration"]
        is_ours = inner.items() >= _INDEX.items() and super()._chunking()[0] == [SLICES, *inner["chunk_shape"][1:]]
        return inner["chunk_shape"], inner["codecs"] if is_ours else self._node["codecs"]

    def path(self, key: Key) -> str:
        return super().path((key[0] // SLICES,))

    def written(self) -> list[Key]:
        """Every chunk of the shards that exist, whether it is there or not."""
        return [(key[0] * SLICES + row,) for key in super().written() for row in range(SLICES)]

    def write(self, key: Key, chunk: np.ndarray, *, durable: bool = False) -> str:
        return self.append(key, b"".join(self.encode(chunk)))

    def append(self, key: Key, encoded: bytes) -> str:
        path, row = self.path(key), key[0] % SLICES
        try:
            with open(path, "r+b", buffering=0) as file:
                offset = file.seek(0, os.SEEK_END)
                write_all(file, encoded)
                file.seek(row * _ENTRY.size)
                write_all(file, _ENTRY.pack(offset, len(encoded)))
        except FileNotFoundError:
            entry = _ENTRY.pack(SLICES * _ENTRY.size, len(encoded))
            write_whole(path, _NONE * row + entry + _NONE * (SLICES - 1 - row) + encoded)
        return path

    def delete(self, key: Key) -> None:
        if os.path.getsize(path := self.path(key)) < SLICES * _ENTRY.size:
            os.unlink(path)
            return
        with open(path, "r+b", buffering=0) as file:
            file.seek(key[0] % SLICES * _ENTRY.size)
            write_all(file, _NONE)

    def _fetch(self, key: Key) -> np.ndarray:
        with open(self.path(key), "rb", buffering=0) as file:
            index = file.read(SLICES * _ENTRY.size)
            if len(index) < SLICES * _ENTRY.size:
                raise ValueError("its index is cut short")
            if index.startswith(_NONE, place := key[0] % SLICES * _ENTRY.size):
                raise FileNotFoundError
            offset, size = _ENTRY.unpack_from(index, place)
            if offset + size > os.fstat(file.fileno()).st_size:
                raise ValueError("it is cut short")
            file.seek(offset)
            return np.frombuffer(bytearray(file.read(size)), np.uint8)
