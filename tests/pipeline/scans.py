"""What the tests of image and layer quality share."""

from functools import cache

import numpy as np

import octstream
from octstream.simulate.phantom import Phantom

EYE = Phantom(5, 320, 640, seed=101, drusen=2)


@cache
def scan(eye=EYE):
    return eye.volume()


@cache
def enhanced(eye=EYE, **options):
    return octstream.enhance(scan(eye), **options)


def error(a, b):
    return float(np.sqrt(np.mean((np.asarray(a, float) - b) ** 2)))


def miss(found, truth):
    """The mean distance in rows, where a boundary that should have been found and was not is 20 off."""
    return float(np.nan_to_num(abs(found - truth), nan=20)[np.isfinite(truth)].mean())
