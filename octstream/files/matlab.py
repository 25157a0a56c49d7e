"""MATLAB files, and HDF5, which is what MATLAB writes from its version 7.3."""

import json
import math
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from octstream.files import hdf5
from octstream.files.arrays import MATLAB, among_arrays, from_array, is_grey_as_colour
from octstream.files.bscans import Scan
from octstream.model.errors import InputError

MAX_CLASSIC_BYTES = 2**31  # the format's own limit for a variable
LOAD_S = 600
CLASSES = ("double", "single", *(f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)))


def _loaded(path: Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays in these variables of a classic file, as stored, mapped from a private temporary file."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("matlab_child.py")), str(path.absolute()), *names]
    with TemporaryFile() as spool:
        run = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=spool, stderr=subprocess.PIPE, timeout=LOAD_S)
        if run.returncode:
            raise ValueError(run.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "SciPy crashed on it")
        arrays: dict[str, np.ndarray] = {}
        spool.seek(0)
        while line := spool.readline():
            (name, shape, dtype), start = json.loads(line), spool.tell()
            arrays[name] = np.memmap(spool, dtype, "r", start, tuple(shape))
            spool.seek(start + arrays[name].nbytes)
    return arrays


class _Variable:
    """A variable of a classic file. SciPy reads it whole, so that waits until a slice is asked for."""

    def __init__(self, path: Path, name: str, shape: tuple[int, ...], kind: str) -> None:
        self._path, self._name, self.shape, self.dtype = path, name, shape[::-1], np.dtype(kind)
        self._lock = threading.Lock()

    @cached_property
    def _array(self) -> np.ndarray:
        if math.prod(self.shape) > MAX_CLASSIC_BYTES:
            raise InputError(f"{self._path}: {self._name} is past the 2 GiB that this kind of file can hold")
        if (array := _loaded(self._path, [self._name]).get(self._name)) is None:
            raise InputError(f"{self._path}: {self._name} is complex. Save its magnitude")
        return array

    def __getitem__(self, index: Any) -> np.ndarray:
        with self._lock:
            array = self._array
        return np.array(array[index], self.dtype)  # MATLAB stores whole numbers in the least type that holds them


def read(path: Path, series: int | None) -> Scan:
    from scipy.io import whosmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] == 2:
        return read_hdf5(path, series)
    listing = whosmat(path)
    arrays: dict[str, Any] = {
        name: _Variable(path, name, size, kind) for name, size, kind in listing if kind in CLASSES
    }
    if structs := [name for name, size, kind in listing if kind == "struct" and math.prod(size) == 1]:
        arrays |= _loaded(path, structs)
    shapes = {name: array.shape[::-1] for name, array in arrays.items()}
    return among_arrays(path, shapes, series, lambda name, number: _of_matlab(path, arrays[name], number))


def _of_matlab(path: Path, array: Any, series: int | None) -> Scan:
    """MATLAB has a picture's colours after its columns, and the frames of a film after those."""
    is_film = len(array.shape) == 4 and array.shape[1] == 3
    is_picture = array.shape[0] == 3 and is_grey_as_colour(array, 0)
    return from_array(path, array, series, MATLAB, backward=True, colour=1 if is_film else 0 if is_picture else None)


def read_hdf5(path: Path, series: int | None) -> Scan:
    with ExitStack() as stack:
        listed = stack.enter_context(closing(hdf5.File(path))).arrays()
        arrays = {name: each for name, each in listed.items() if each.matlab_class in (None, *CLASSES)}  # no text
        is_matlab = path.suffix.lower() == ".mat" or any(array.matlab_class for array in arrays.values())
        shapes = {name: array.shape[::-1] if is_matlab else array.shape for name, array in arrays.items()}

        def scan_of(name: str, number: int | None) -> Scan:
            if (array := arrays[name]).is_elsewhere:
                raise InputError(f"{path} keeps the pixels of {name} in other files. Save them in this one")
            if is_matlab:
                return _of_matlab(path, array, number)
            return from_array(path, array, number, steps_um=array.steps_um)

        scan = among_arrays(path, shapes, series, scan_of)
        scan.close = stack.pop_all().close
    return scan
