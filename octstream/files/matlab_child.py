"""Copy variables of a classic MATLAB file to standard output: python matlab_child.py FILE NAME...

SciPy's reader can crash on a damaged file, so it runs in a process of its own, which imports nothing of octstream.
Each array of real numbers, those in structs too, is a line of JSON (name, shape, type) and then its bytes, as stored.
"""

import json
import sys
from typing import Any

import numpy as np
from scipy.io import loadmat


def copy(name: str, value: Any) -> None:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            copy(f"{name}.{field}", value[field].item())
    elif isinstance(value, np.ndarray) and value.dtype.kind in "uif" and value.size:
        sys.stdout.buffer.write(f"{json.dumps([name, value.shape[::-1], value.dtype.str])}\n".encode())
        sys.stdout.buffer.write(np.ascontiguousarray(value.T).data)


if __name__ == "__main__":
    for name, value in loadmat(sys.argv[1], variable_names=sys.argv[2:]).items():
        copy(name, value)
