"""Bidirectional scans, in which every second B-scan was swept backward."""

from collections.abc import Collection, Mapping

import numpy as np

from octstream.model.scan import Acquisition, Frames

_PAIRS = 9  # of consecutive B-scans, that a volume is judged by
_CELLS = 96, 32  # rows and columns of the thumbnails that are compared
_MIRRORED = -0.2  # the correlation of two B-scans' lopsided parts, below which one is taken to be turned round


def is_backward(frames: Frames, acquisition: Acquisition, index: int, repeat: int | None = None) -> bool:
    """Whether a frame is mirrored. Without a `repeat`, the first at its index: the one in a store's `raw`."""
    if not acquisition.bidirectional:
        return False
    if (run := frames.run_length(index)) > 1 and repeat is None:
        repeat = min(frames.read(index))
    return is_odd(index, repeat or 0, run)


def is_odd(index: int, repeat: int, repeats: int) -> bool:
    """Whether a B-scan's number, from 0 in the order of scanning, is odd."""
    return bool((index * repeats + repeat) % 2)


def forward(frames: Frames, acquisition: Acquisition) -> Frames:
    """The frames, with those that were swept backward turned round."""
    return _Turned(frames, acquisition) if acquisition.bidirectional else frames


class _Turned:
    def __init__(self, frames: Frames, acquisition: Acquisition) -> None:
        self._frames, self._acquisition = frames, acquisition

    def held(self) -> Collection[int]:
        return self._frames.held()

    def repeated(self) -> Collection[int]:
        return self._frames.repeated()

    def count(self, index: int) -> int:
        return self._frames.count(index)

    def run_length(self, index: int) -> int:
        return self._frames.run_length(index)

    def read(self, index: int) -> Mapping[int, np.ndarray]:
        return {
            repeat: frame[:, ::-1] if is_backward(self._frames, self._acquisition, index, repeat) else frame
            for repeat, frame in self._frames.read(index).items()
        }


def misdeclared(frames: Frames, acquisition: Acquisition) -> str | None:
    """A warning, if every second B-scan is still a mirror image once those said to be backward are turned round."""
    if acquisition.pattern == "unrelated" or not agreement(forward(frames, acquisition)) < _MIRRORED:
        return None
    if acquisition.bidirectional:
        return "the scan is said to be bidirectional, but its B-scans seem to run one way, so its maps will be striped"
    return "every second B-scan looks mirrored, so its maps will be striped. If the scan is bidirectional, say so"


def agreement(frames: Frames) -> float:
    """Towards 1 if consecutive B-scans lean the same way, and -1 if opposite ways. 0 if there is no telling."""
    starts = sorted(index for index in frames.held() if frames.count(index) > 1 or frames.count(index + 1))
    found = []
    for index in starts[len(starts) // (2 * _PAIRS) :: max(len(starts) // _PAIRS, 1)][:_PAIRS]:
        run = frames.read(index)
        repeats = sorted(run)
        if len(run) > 1:
            pair = [run[repeat] for repeat in repeats[:2] if (repeats[1] - repeats[0]) % 2]
        else:
            pair = [run[repeats[0]], min(frames.read(index + 1).items())[1]]
        if pair:
            found.append(_lopsided_correlation(*map(_thumbnail, pair)))
    return float(np.median(found)) if found else 0.0


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    """Cut alike on both sides, so that the thumbnail of a mirror image is the mirror image of the thumbnail."""
    rows, columns = max(frame.shape[0] // _CELLS[0], 2), max(frame.shape[1] // _CELLS[1], 4)  # pixels in a cell
    depth, width = frame.shape[0] // rows, frame.shape[1] // columns
    left = (frame.shape[1] - width * columns) // 2
    with np.errstate(all="ignore"):
        cells = frame[: depth * rows, left : left + width * columns].reshape(depth, rows, -1)
        sums = cells.sum(axis=1, dtype=float).reshape(depth, width, columns) @ np.ones(columns)  # one axis at a time
        small = np.nan_to_num(sums, posinf=0, neginf=0).clip(-1e100, 1e100)
    return small - small.mean()


def _lopsided_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of what each image has that its mirror image lacks, once their depth profiles are aligned."""
    fit = np.correlate(first.mean(axis=1), second.mean(axis=1), "full")
    second = np.roll(second, int(fit.argmax()) - len(first) + 1, axis=0)
    a, b = first - first[:, ::-1], second - second[:, ::-1]
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
