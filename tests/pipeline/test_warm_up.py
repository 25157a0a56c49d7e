import subprocess
import sys

import pytest

SCRIPT = """
import gc, sys, numba, numpy as np, octstream
from octstream.pipeline.recipe import Recipe
from octstream.pipeline.warm_up import warm_up
from octstream.simulate.phantom import Phantom

def loaded():
    kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
    return {(each.py_func.__module__, each.__name__, str(types)) for each in kernels for types in each.signatures}

method, volume = sys.argv[1], Phantom(4, 160, 200, oedema=1).volume()
warm_up(Recipe.load(method=method))
ready = loaded()
assert any("msbtd" in module for module, _, _ in ready) == (method == "msbtd")
for scan in (volume, np.exp(volume / 26), volume.repeat(3, axis=2), volume * 0, volume[:, ::-1], volume[:, :16, :16]):
    for repeats, upsample in ((1, 1), (4, 1), (2, 2)):
        octstream.enhance(scan, method=method, repeats=repeats, upsample=upsample)
octstream.enhance(volume, method=method, strength=2, spacing_um=(30, 4, 20), range=(0, 200))
assert loaded() == ready, loaded() - ready
"""


@pytest.mark.parametrize("method", ["ssr", "msbtd"])
def test_no_scan_waits_for_a_kernel_afterwards(method):
    done = subprocess.run([sys.executable, "-c", SCRIPT, method], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
