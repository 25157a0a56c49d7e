"""The two trained networks. `python -m octstream.tasks.segmenter` makes their weights again."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from octstream.kernels.jit import kernel
from octstream.segment.sampling import CELL

WEIGHTS = Path(__file__).with_name("weights")
ODDS_STEP, EVEN_ODDS = 0.1, 120  # an output of n stands for log-odds of 0.1 (n − 120)


def run(name: str, image: np.ndarray) -> np.ndarray:
    """For a normalised (column, row) picture: bytes, as (column of cells, row of cells, channel × cell)."""
    return _session(name).run(None, {"image": image[None, None]})[0][0]


@kernel
def unpacked(packed: np.ndarray, channel: int) -> np.ndarray:
    """A channel's log-odds, as (column, row + 1). The extra row, of 0, is for "there is none in this column"."""
    columns, rows = len(packed) * CELL[0], packed.shape[1] * CELL[1]
    result, words, line = np.empty((columns, rows + 1), np.float32), packed.view(np.uint32), np.empty(rows, np.uint8)
    cells = line.view(np.uint32)  # a cell's four rows are moved as one word
    for s in range(np.uint32(columns)):
        for cell in range(np.uint32(len(cells))):
            cells[cell] = words[s // CELL[0], cell, np.uint32(channel * CELL[0] + s % CELL[0])]
        for z in range(np.uint32(rows)):
            result[s, z] = np.float32(line[z]) * np.float32(ODDS_STEP) - np.float32(ODDS_STEP * EVEN_ODDS)
        result[s, rows] = 0
    return result


@cache
def _session(name: str) -> Any:
    """It runs on its caller's thread, without the GIL, so results do not depend on the number of threads."""
    from octstream.segment.runtime import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession((WEIGHTS / f"{name}.onnx").read_bytes(), options, ["CPUExecutionProvider"])
