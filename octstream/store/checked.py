"""A store's array as a Zarr array that reads through our own checks.

zarr-python takes a deleted chunk for blank pixels, and follows a path to whichever store has it now.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from octstream.store.chunks import Chunks, Key


def checked_array(chunks: Chunks, read: Callable[[Key], np.ndarray]) -> zarr.Array:
    """`read` gives a chunk, or raises. It must survive pickling, for Dask."""
    return zarr.open_array(_Checked(chunks, read), mode="r", zarr_format=3)


class _Checked(Store):
    """Holds one array, whose chunks are neither compressed nor sharded, and are never read in part."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, chunks: Chunks, read: Callable[[Key], np.ndarray]) -> None:
        super().__init__(read_only=True)
        self._chunks, self._read = chunks, read

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Checked) and self._chunks.folder == other._chunks.folder

    def __str__(self) -> str:
        return self._chunks.folder.absolute().as_uri()

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if key == "zarr.json":
            return prototype.buffer.from_bytes(json.dumps(self._chunks.plain_node()).encode())
        if not await self.exists(key):
            return None
        chunk = await asyncio.to_thread(self._read, tuple(map(int, key.split(".")[1:])))
        return prototype.buffer.from_bytes(self._chunks.serialized(chunk).data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype) for key, _ in key_ranges]

    async def exists(self, key: str) -> bool:
        return key == "zarr.json" or key.partition(".")[0] == "c"

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list(self, prefix: str = "") -> AsyncIterator[str]:
        yield "zarr.json"

    list_prefix = list_dir = list
