"""The arrays of an HDF5 file, which `hdf5_child` reads."""

import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

STUCK_S = 10  # on one group or array of the listing


class File:
    """Any thread may use it."""

    def __init__(self, path: Path) -> None:
        command = [sys.executable, "-P", Path(__file__).with_name("hdf5_child.py"), path.absolute(), str(STUCK_S)]
        self._child: Any = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._lock, self.close = threading.Lock(), weakref.finalize(self, _end, self._child)

    def arrays(self) -> dict[str, "Array"]:
        """Those of real numbers, by their paths in the file. Call it once, and first."""
        return {name: Array(self, name, **facts) for name, facts in self._answer().items()}

    def read(self, name: str, index: Any) -> np.ndarray:
        with self._lock:
            with suppress(OSError):  # then there is no answer either
                pickle.dump((name, index), self._child.stdin)
                self._child.stdin.flush()
            return self._answer()

    def _answer(self) -> Any:
        try:
            answer = pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise ValueError("the HDF5 library crashed or stuck on it") from None
        except BaseException:  # the rest of this answer must not be taken for the next
            self.close()
            raise
        if isinstance(answer, Exception):
            raise answer
        return answer


def _end(child: Any) -> None:
    child.kill()
    child.wait()
    child.stdout.close()
    with suppress(OSError):
        child.stdin.close()


@dataclass(frozen=True)
class Array:
    file: File
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None
    is_elsewhere: bool  # its pixels are in other files
    matlab_class: str | None
    steps_um: Any

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.file.read(self.name, index)
