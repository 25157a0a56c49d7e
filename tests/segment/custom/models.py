"""Models as users bring them. A frame's first pixel tells `moody` how to misbehave."""

import ctypes
import os
import re
import sys
import threading

import numpy as np

RAISES, EXITS, NONSENSE, HANGS, SPINS, DIES, CRASHES = range(1, 8)


def level(image):
    """Rows that tell which image was given."""
    print("models do print")
    return np.linspace(20, 55, 8, dtype=np.float32)[:, None] + image[40] / 64


def moody(image):
    mood = image[0, 0]
    if mood == RAISES:
        raise MemoryError("out of luck")
    if mood == EXITS:
        sys.exit()
    if mood == HANGS:
        threading.Event().wait()
    if mood == SPINS:
        re.match("(a+)+b", "a" * 99)  # never lets go of the interpreter
    if mood == DIES:
        os._exit(3)
    if mood == CRASHES:
        ctypes.string_at(0)
    return "rows" if mood == NONSENSE else level(image)
