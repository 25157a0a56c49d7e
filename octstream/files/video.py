"""AVI films, a B-scan to a frame, as several scanners export them."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from octstream.files.bscans import BLOCK_BYTES, Scan, check_volume, choose, cut_short, grey
from octstream.model.scan import MAX_PIXELS, MAX_SLICES

RECENT = 64  # frames kept, since threads ask for them a little out of order


def read(path: Path, series: int | None) -> Scan:
    with ExitStack() as stack:
        # As a file object and a named format, so that FFmpeg follows neither a URL nor a playlist.
        film: Any = stack.enter_context(av.open(stack.enter_context(path.open("rb")), format="avi"))
        stream = choose(path, film.streams.video, series, lambda each: f"{each.frames} frames")
        codec = stream.codec_context
        codec.options = {"max_pixels": str(2 * MAX_PIXELS)}
        deep = codec.format is not None and max(part.bits for part in codec.format.components) > 8
        dtype = np.dtype(np.uint16 if deep else np.uint8)
        check_volume(path, (1, codec.height, codec.width), dtype)
        packets = ((packet.is_keyframe, packet.dts, packet.is_corrupt) for packet in film.demux(stream) if packet.size)
        listing = list(islice(packets, MAX_SLICES + 1))
        times = [at for _, at, _ in listing]
        # The header also counts empty frames, with which some writers follow each picture.
        step = times[1] - times[0] if len(times) > 1 else 1
        if 0 < len(times) <= MAX_SLICES and (listing[-1][2] or times[-1] + step < stream.frames):
            raise cut_short(path, f"it holds {len(times)} of its {stream.frames} frames")
        frames = _Frames(path, film, stream, dtype, times, [key for key, _, _ in listing])
        return Scan(path, (len(listing), codec.height, codec.width), dtype, frames.read, close=stack.pop_all().close)


class _Frames:
    def __init__(self, path: Path, film: Any, stream: Any, dtype: np.dtype, times: list[int], keys: list[bool]) -> None:
        self._path, self._film, self._stream, self._times = path, film, stream, times
        # Where frames depend on others, only the start is sure to count them right.
        self._starts = range(len(keys)) if all(keys) else range(1)
        self._deep, self._lock = dtype.itemsize > 1, threading.Lock()
        frame_bytes = stream.codec_context.height * stream.codec_context.width * dtype.itemsize
        self._recent: deque[np.ndarray] = deque(maxlen=max(min(RECENT, BLOCK_BYTES // frame_bytes), 1))
        self._decoded: Iterator[Any] | None = None
        self._next = 0

    def read(self, index: int) -> np.ndarray:
        with self._lock:
            start = self._starts[bisect_right(self._starts, index) - 1]
            if self._decoded is None or index < self._next - len(self._recent) or start > self._next + RECENT // 2:
                self._film.seek(self._times[start], stream=self._stream)
                self._decoded, self._next = self._film.decode(self._stream), start
                self._recent.clear()
            while self._next <= index:
                decoded, self._decoded = self._decoded, None  # after a failure the count is lost
                if (frame := next(decoded, None)) is None:
                    raise cut_short(self._path, f"only {self._next} of its frames can be decoded")
                self._recent.append(self._pixels(frame))
                self._decoded, self._next = decoded, self._next + 1
            return self._recent[index - self._next].copy()

    def _pixels(self, frame: Any) -> np.ndarray:
        if frame.format.name.startswith("gray"):
            return frame.to_ndarray(format="gray16le" if self._deep else "gray")
        return grey(frame.to_ndarray(format="rgb48le" if self._deep else "rgb24"), self._path)
