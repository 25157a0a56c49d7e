"""The two trained networks. `python -m octstream.tasks.segmenter` makes their weights again."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from octstream.kernels.jit import inline, kernel
from octstream.kernels.simd import LANES, higher, largest, load, splat, store, total
from octstream.segment.sampling import CELL

WEIGHTS = Path(__file__).with_name("weights")


def run(name: str, image: np.ndarray, curves: int) -> tuple[np.ndarray, np.ndarray]:
    """For a normalised (column, row) picture: (curve, column, row + 1) log-probabilities, and (map, column, row).

    The extra row of a curve is for "there is none in this column". That of a map is not used.
    """
    return unpacked(_session(name).run(None, {"image": image[None, None]})[0][0], curves)


@kernel
def unpacked(packed: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """From (column of cells, row of cells, channel × cell), the first `count` channels being the log-odds of curves."""
    across, down = CELL
    columns, rows, channels = len(packed) * across, packed.shape[1] * down, packed.shape[2] // (across * down)
    result = np.empty((channels, columns, rows + 1), np.float32)
    for s in range(columns):
        cells = packed[s // across]
        for channel in range(channels):
            line, first = result[channel, s], np.uint32((channel * across + s % across) * down)
            for cell in range(len(cells)):
                for k in range(CELL[1]):
                    line[np.uint32(cell * CELL[1] + k)] = cells[cell, np.uint32(first + k)]
            line[rows] = 0
            if channel < count:
                most, sum_ = splat(0), splat(0)
                for z in range(0, rows, LANES):
                    most = higher(most, load(line, (z,)))
                peak = largest(most)
                for z in range(0, rows, LANES):
                    sum_ += _exp(load(line, (z,)) - peak)
                whole = peak + np.float32(math.log(total(sum_) + math.exp(-peak)))
                for z in range(0, rows, LANES):
                    store(line, (z,), load(line, (z,)) - whole)
                line[rows] = -whole
    return result[:count], result[count:]


@inline
def _exp(x: Any) -> Any:
    """Of lanes up to 0, to a part in a thousand: a short series for a sixteenth of each, squared four times."""
    x = higher(x, -16) * (1 / 16)
    x = 1 + x * (1 + x * (0.5 + x * (1 / 6 + x * (1 / 24))))
    x *= x
    x *= x
    x *= x
    return x * x


@cache
def _session(name: str) -> Any:
    """It runs on its caller's thread, without the GIL, so results do not depend on the number of threads."""
    from octstream.segment.runtime import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession((WEIGHTS / f"{name}.onnx").read_bytes(), options, ["CPUExecutionProvider"])
