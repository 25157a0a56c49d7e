"""Which axis of an array is which: as the user says, or as its format usually has them unless the picture disagrees."""

import math
import threading
from dataclasses import replace
from functools import cache
from tempfile import TemporaryFile

import numpy as np

from octstream.files.bscans import BLOCK_BYTES, Scan, check_unpacked, check_volume, decoding, described
from octstream.model.errors import InputError
from octstream.model.scan import AXES, MAX_PIXELS, MAX_SLICES, MIN_SIDE, check_frame

Order = tuple[str, ...]  # the name of each stored axis, slowest first

_SAMPLES = 32  # along each axis
_CLEARLY = 3  # times as strong as along any other axis


def arranged(scan: Scan, given: Order | None) -> Scan:
    """The scan as (slice, depth, A-scan). `given` names a picture's rows and columns, or all three axes as listed."""
    if scan.stored is not None and given and given[-2:] != AXES[1:]:
        raise InputError(f"{scan.path}: an octstream store is always depth first, so leave out --axes")
    order, cautions = scan.usual_axes or AXES, list[str]()
    if given and len(given) == 3:
        order = given[::-1] if scan.listed_backward else given
    elif given == ("ascan", "depth"):
        order = tuple({"depth": "ascan", "ascan": "depth"}.get(name, name) for name in order)
    if len(scan) == 1:  # a lone picture stays one, wherever slices would be
        order = _with_slices_at(order, 0)
    elif scan.usual_axes and len(given or ()) < 3 and len(scan) > 1:
        order, cautions = _checked(scan, order, movable=given is None)
    turn = [order.index(name) for name in AXES]
    count, depth, width = (scan.shape[axis] for axis in turn)
    check_volume(scan.path, (count, depth, width), scan.dtype)
    if order == AXES:
        return replace(scan, cautions=scan.cautions + cautions)

    source = _regrouped(scan, turn[0]) if turn[0] else scan
    steps = scan.acquisition.spacing_um
    return replace(
        source,
        shape=(count, depth, width),
        read=source.read if turn[1] < turn[2] else lambda index: source.read(index).T,
        acquisition=replace(scan.acquisition, spacing_um=steps and (steps[turn[0]], steps[turn[1]], steps[turn[2]])),
        locations={},  # they are of the frames as stored
        cautions=scan.cautions + cautions,
    )


def _with_slices_at(order: Order, axis: int) -> Order:
    others = [name for name in order if name != "slice"]
    return (*others[:axis], "slice", *others[axis:])


def _checked(scan: Scan, usual: Order, *, movable: bool) -> tuple[Order, list[str]]:
    """The order to take, and a caution unless it is the usual one and nothing speaks against it."""
    shape, found = scan.shape, usual
    short = [axis for axis in range(3) if shape[axis] < MIN_SIDE]
    if (
        len(short) > 1
        or max(shape) > MAX_SLICES
        or shape[1] * shape[2] > 4 * MAX_PIXELS
        or scan.dtype.kind not in "uif"
    ):
        return usual, []  # it is refused in any order
    if short in ([0], [2]):
        found = _with_slices_at(usual, short[0])
    if found[0] == "slice":
        try:
            check_frame(shape[1:], scan.dtype)
        except InputError:
            return usual, []
    with decoding(scan.path):
        depth = _depth_axis(scan, found)
    if depth is not None and found[depth] != "depth":
        across = [axis for axis in range(3) if axis != depth]
        slices = min(across, key=lambda axis: (shape[axis], found[axis] != "slice", -axis))
        found = tuple("depth" if axis == depth else "slice" if axis == slices else "ascan" for axis in range(3))

    def listed(items: tuple) -> tuple:
        return items[::-1] if scan.listed_backward else items

    names, size = ",".join(listed(found)), described(listed(shape))
    if found != usual and not movable:
        return usual, [f"its axes ({size}) look like {names}. If they are, give --axes {names}"]
    if found != usual:
        return found, [f"its axes ({size}) are taken for {names}, as they look. If they are not, give --axes"]
    if depth is not None and shape[found.index("slice")] > shape[found.index("ascan")]:
        return found, [
            f"its axes ({size}) are taken for {names}: more slices than A-scans. If they are not, give --axes"
        ]
    return found, []


def _depth_axis(scan: Scan, order: Order) -> int | None:
    """The axis along which a bright band lies between darker ones, if one clearly does."""

    def sample(indices: np.ndarray) -> np.ndarray:
        rows, columns = (max(side // (2 * _SAMPLES), 1) for side in scan.shape[1:])
        return np.stack([scan.read(int(index))[::rows, ::columns].astype(np.float32) for index in indices])

    def banded(cube: np.ndarray) -> int | None:
        cube = np.nan_to_num(cube, posinf=0, neginf=0).astype(float)
        strengths = [_band(cube, axis) * (scan.shape[axis] >= _SAMPLES) for axis in range(3)]
        second, best = sorted(strengths)[1:]
        return strengths.index(best) if best > max(_CLEARLY * second, cube.std() / 2) else None

    with np.errstate(over="ignore"):
        is_usual = order[0] == "slice" and len(scan) <= min(scan.shape[1:])  # which one frame confirms
        if is_usual and banded(sample(np.zeros(1))) == order.index("depth"):
            return order.index("depth")
        return banded(sample(np.linspace(0, len(scan) - 1, min(len(scan), _SAMPLES))))


def _band(cube: np.ndarray, axis: int) -> float:
    """How far the mean along an axis rises above its lows on both sides. A ramp or a step does not."""
    means = cube.mean(axis=tuple(other for other in range(3) if other != axis))
    means = np.array([part.mean() for part in np.array_split(means, min(len(means), _SAMPLES // 2))])
    return float(np.max(means - np.maximum(np.minimum.accumulate(means), np.minimum.accumulate(means[::-1])[::-1])))


def _regrouped(scan: Scan, axis: int) -> Scan:
    """Each slice is spread over all the stored planes, so the first read copies them apart, in one pass."""
    check_unpacked(scan.path, math.prod(scan.shape) * scan.dtype.itemsize)
    spool, lock = TemporaryFile(), threading.Lock()  # noqa: SIM115
    planes, count, width = len(scan), scan.shape[axis], scan.shape[3 - axis]
    row_bytes = width * scan.dtype.itemsize

    @cache
    def fill() -> None:
        step = max(BLOCK_BYTES // 4 // (count * row_bytes), 1)
        block = np.empty((count, min(step, planes), width), scan.dtype)
        for first in range(0, planes, step):
            held = min(step, planes - first)
            for n in range(held):
                block[:, n] = np.moveaxis(scan[first + n], axis - 1, 0)
            for index in range(count):
                spool.seek((index * planes + first) * row_bytes)
                spool.write(block[index, :held].tobytes())

    def read(index: int) -> np.ndarray:
        frame = np.empty((planes, width), scan.dtype)
        with lock:
            fill()
            spool.seek(index * frame.nbytes)
            spool.readinto(frame.view(np.uint8).data)
        return frame

    def close() -> None:
        spool.close()
        scan.close()

    return replace(scan, read=read, members=(), parts=[*scan.parts, *scan.members], close=close)
