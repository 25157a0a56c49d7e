import os
import shutil
import subprocess
import sys
from pathlib import Path

import octstream

SCRIPT = "from octstream.kernels.plane import sheet; print(sheet(2, 3).shape)"


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    """A file stands wherever a cache's folder would go, which stops even a user whom permissions do not."""
    package = tmp_path / "octstream"
    shutil.copytree(Path(octstream.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (package / "kernels/__pycache__", tmp_path / "home"):
        blocked.touch()
    env = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout == "(2, 3)\n" and "Set NUMBA_CACHE_DIR" in done.stderr


def test_an_edit_to_another_file_reaches_a_cached_kernel(tmp_path):
    package = tmp_path / "octstream"
    shutil.copytree(Path(octstream.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    start = "from octstream.kernels.jit import inline, kernel\n"
    (package / "outer.py").write_text(f"{start}from octstream.inner import step\nrun = kernel(lambda: step())")
    program = "from octstream.outer import run; print(run(), len(run.stats.cache_hits))"
    printed = []
    for value in (1, 1, 22):
        (package / "inner.py").write_text(f"{start}step = inline(lambda: {value})")
        printed.append(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split())
    assert printed == [["1", "0"], ["1", "1"], ["22", "0"]]


def test_a_cache_that_names_a_type_which_is_gone_is_not_read(tmp_path):
    package = tmp_path / "octstream"
    shutil.copytree(Path(octstream.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Old", "New"):
        (package / "outer.py").write_text(
            "import collections\nfrom octstream.kernels.jit import kernel\n"
            f"{name} = collections.namedtuple('{name}', 'x')\nrun = kernel(lambda each: each.x)"
        )
        program = f"from octstream.outer import *; print(run({name}(3)))"
        assert subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, text=True) == "3\n"
