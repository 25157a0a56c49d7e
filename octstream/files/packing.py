"""Pixels that lie back to back in a file, plain or in one compressed stream."""

import bz2
import gzip
import math
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np

from octstream.files.bscans import Read, check_length, check_unpacked, cut_short

_PIECE = 2**20


def packed(path: Path, offsets: Sequence[int], shape: Sequence[int], dtype: np.dtype) -> Read:
    """Frames that lie uncompressed at known offsets. A memory map would stay resident as it was read through."""
    pixels = math.prod(shape)
    check_length(path, max(offsets[0], offsets[-1]) + pixels * dtype.itemsize if offsets else 0)
    return lambda index: np.fromfile(path, dtype, pixels, offset=offsets[index]).reshape(shape)


def back_to_back(start: int, count: int, shape: Sequence[int], dtype: np.dtype) -> range:
    step = max(math.prod(shape) * dtype.itemsize, 1)
    return range(start, start + count * step, step)


def inflater(file: BinaryIO, window: int = zlib.MAX_WBITS) -> Callable[[int], bytes]:
    """Reads up to so many bytes of a zlib stream, as `gzip.open` does of its own kind."""
    stream = zlib.decompressobj(window)

    def read(size: int) -> bytes:
        while not stream.eof:
            content = stream.unconsumed_tail or file.read(_PIECE // 16)
            if (piece := stream.decompress(content, size)) or not content:
                return piece
        return b""

    return read


class Packed:
    """An array in C order, `start` bytes into a file and then `skip` bytes into what that unpacks to.

    A compressed one is unpacked into a private temporary file, as far as it has been read.
    """

    def __init__(
        self, path: Path, shape: Sequence[int], dtype: np.dtype, start: int = 0, codec: str = "", skip: int = 0
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), dtype
        if min([*self.shape, start, skip]) < 0:
            raise ValueError("a size is below zero")
        self._path, self._start, self._codec, self._skip = path, start, codec, skip
        self._end = skip + math.prod(self.shape) * dtype.itemsize
        self._files, self._lock, self._unpacked = ExitStack(), threading.Lock(), 0
        self._spool: Any = None
        if codec:
            check_unpacked(path, self._end)
        elif not dtype.hasobject:
            check_length(path, start + self._end)

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        """Whole numbers, one slice of step 1, and then anything. Only the span of that slice is read."""
        axis = next(axis for axis, part in enumerate(index) if isinstance(part, slice))
        span, inner = range(self.shape[axis])[index[axis]], self.shape[axis + 1 :]
        first = int(np.ravel_multi_index((*index[:axis], span.start), self.shape[: axis + 1])) * math.prod(inner)
        block = self._read(self._skip + first * self.dtype.itemsize, len(span) * math.prod(inner))
        return block.reshape(len(span), *inner)[(slice(None), *index[axis + 1 :])]

    def close(self) -> None:
        self._files.close()

    def _read(self, offset: int, count: int) -> np.ndarray:
        if not self._codec:
            return np.fromfile(self._path, self.dtype, count, offset=self._start + offset)
        end = offset + count * self.dtype.itemsize
        with self._lock:
            if self._spool is None:
                self._unpack, self._spool = self._unpacker(), self._files.enter_context(TemporaryFile())  # noqa: SIM115
            self._spool.seek(self._unpacked)
            while self._unpacked < end:
                if not (piece := self._unpack(min(_PIECE, self._end - self._unpacked))):
                    raise cut_short(self._path, f"it unpacks to {self._unpacked:,} of its {self._end:,} bytes")
                self._unpacked += self._spool.write(piece)
                if self._unpacked == self._end:
                    self._unpack(1)  # the checksum is compared at the end of the stream
            block = np.empty(count, self.dtype)
            self._spool.seek(offset)
            self._spool.readinto(block.view(np.uint8))
        return block

    def _unpacker(self) -> Callable[[int], bytes]:
        file = self._files.enter_context(self._path.open("rb"))
        file.seek(self._start)
        if self._codec == "zlib":
            return inflater(file, 32 + zlib.MAX_WBITS)  # with either header, as ITK reads it
        return gzip.GzipFile(fileobj=file).read if self._codec == "gzip" else bz2.BZ2File(file).read
