"""Keep the memory that one slice frees for the next."""

import ctypes
import platform

import numpy as np

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h
_LARGEST = 32 * 2**20  # of the blocks that are kept, and the most that glibc allows
_KEPT = 256 * 2**20  # of free memory. Pages that were never used take none


def keep_freed_memory() -> None:
    """For a process of our own, before it starts threads.

    By itself glibc hands planes back to the system, and faulting them in again takes a tenth of a slice's time.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST)
    mallopt(_M_TRIM_THRESHOLD, _KEPT)
    mallopt(_M_ARENA_MAX, 1)  # frames and planes pass from thread to thread, and each arena would keep its own peak
    # NumPy asks for huge pages under a large array, and that part of the heap keeps them once the array is gone.
    blocks = [np.empty(_LARGEST - 2**20, np.uint8) for _ in range(_KEPT // _LARGEST - 1)]
    blocks.clear()
