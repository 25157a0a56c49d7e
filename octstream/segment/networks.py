"""The two trained networks. `python -m octstream.tasks.segmenter` makes their weights again."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

WEIGHTS = Path(__file__).with_name("weights")


def run(name: str, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a normalised (column, row) picture: (curve, column, row + 1) log-probabilities, and (map, column, row).

    The extra row of a curve is for "there is none in this column".
    """
    curves, maps = _session(name).run(None, {"image": image[None, None]})
    return curves[0], maps[0]


@cache
def _session(name: str) -> Any:
    """It runs on its caller's thread, without the GIL, so results do not depend on the number of threads."""
    from octstream.segment.runtime import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession((WEIGHTS / f"{name}.onnx").read_bytes(), options, ["CPUExecutionProvider"])
