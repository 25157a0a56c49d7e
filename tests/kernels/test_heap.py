import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, sys
import numpy as np
from octstream.kernels.heap import keep_freed_memory

if sys.argv[1] == "kept":
    keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    planes = [np.ones((500, 1000), np.float32) for _ in range(8)]
    del planes
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left as they are")
def test_planes_that_were_freed_are_not_faulted_in_again():
    usual, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, way])) for way in ("usual", "kept"))
    assert kept < usual / 10
