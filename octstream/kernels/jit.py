"""The one place that sets how kernels are compiled."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

from octstream import __version__

# Full fastmath would break every test for NaN. Kernels run on the caller's threads, so none is `parallel`.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz", "arcp"}}
_OPTIONS["no_cfunc_wrapper"] = True  # nothing calls a kernel from C, and the wrapper takes time to compile


@cache
def can_cache() -> bool:
    """Whether numba has a folder to write to: NUMBA_CACHE_DIR, the package's own, or the user's cache."""
    try:
        numba.njit(cache=True)(lambda: None)
    except RuntimeError:
        warnings.warn(
            "octstream has nowhere to keep its compiled kernels, so each start compiles them again. "
            "Set NUMBA_CACHE_DIR to a folder that this user can write to",
            stacklevel=1,
        )
        return False
    return True


@cache
def _stamp() -> bytes:
    """Of the release, and of every file that a kernel can take a function or a constant from."""
    package, digest = Path(__file__).parents[1], hashlib.sha256(__version__.encode())
    for file in sorted(package.rglob("*.py")):
        if b"kernels.jit import" in (source := file.read_bytes()) or file.parent.name in ("kernels", "model"):
            digest.update(source)
    return digest.digest()


def _cached[F: Callable[..., Any]](function: F, **options: Any) -> F:
    compiled: Any = numba.njit(cache=can_cache(), **_OPTIONS, **options)(function)
    # By itself numba notices only a change to the kernel's own file, and only after it has unpickled the old types.
    with suppress(AttributeError):
        compiled._cache._cache_file._version = numba.__version__, _stamp()
    return compiled


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use, and keep the machine code on disk."""
    return _cached(function)


def bare[F: Callable[..., Any]](function: F) -> F:
    """A kernel that makes no array, and so needs none of the atomic reference counts that each view would cost."""
    return _cached(function, _nrt=False)


def inline[F: Callable[..., Any]](function: F) -> F:
    """A step of a kernel, compiled into its caller."""
    return numba.njit(inline="always", **_OPTIONS)(function)


@inline
def variable(number: int) -> int:
    """For a constant that one kernel hands to another: numba would compile the second again for each value."""
    return np.int64(number)  # type: ignore[return-value]


@contextmanager
def on_compile(notify: Callable[[], object]) -> Iterator[None]:
    """Call `notify` once if a kernel has to be compiled, and not just loaded, within the block."""

    class Listener(event.Listener):
        told = False

        def on_start(self, _: event.Event) -> None:
            if not self.told:
                self.told = True
                notify()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
