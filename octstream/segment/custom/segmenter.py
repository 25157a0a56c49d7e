"""The `Segmenter` around a user's model. Whatever the model does, a call returns or raises SegmenterError in time."""

import os
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from octstream.model.errors import InputError
from octstream.segment.custom.answers import Model, ask
from octstream.segment.custom.loading import split
from octstream.segment.custom.process import LOAD_S, ModelProcess
from octstream.segment.protocol import Reduced, Segmentation, SegmenterError

Named = Model | str | os.PathLike[str]

TIMEOUT_S, MAX_TIMEOUT_S = 30.0, 86_400.0
STRIKES, REST = 3, 10  # after this many hangs in a row a model is left alone, for this many times the timeout


class Custom:
    """Calls reach the model one at a time and from one thread, so it need not be safe for threads.

    A callable runs in this process. A model that is named runs in a child, which is started again if it ends.
    """

    name: str
    _timeout: float
    _folder: str

    def __init__(self, model: Named, timeout: float | None = None) -> None:
        """Load the model, or raise InputError."""
        timeout = TIMEOUT_S if timeout is None else timeout
        if not isinstance(timeout, Real) or not 0 < timeout <= MAX_TIMEOUT_S:
            raise InputError(f"segmenter_timeout must be above 0 and up to {MAX_TIMEOUT_S:,.0f} s, not {timeout!r}")
        self._timeout, self._folder = float(timeout), str(Path.cwd())
        self._model: Model | str
        if callable(model):
            origin: Any = model if hasattr(model, "__qualname__") else getattr(model, "func", type(model))
            self._model, self.name = model, f"{getattr(origin, '__module__', '')}:{origin.__qualname__}"
        elif isinstance(model, str | os.PathLike):
            file, rest = split(os.fspath(model))
            self._model, self.name = (f"{file.absolute()}{rest}", file.name + rest) if file else (rest, rest)
        else:
            raise InputError(f"the segmenter must be a callable, a name or a path, not a {type(model).__name__}")
        self.digest: str | None = None
        self._reset()
        self.start()

    def _reset(self) -> None:
        self._lock, self._hangs, self._rests_until = threading.Lock(), 0, 0.0
        self._errands: _Errands | None = None
        self._process: ModelProcess | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker gets the name and the digest, and loads the model for itself."""
        return {name: getattr(self, name) for name in ("name", "digest", "_model", "_timeout", "_folder")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def start(self) -> None:
        """Have the model loaded on this machine, or raise InputError."""
        try:
            with self._lock:
                self._loaded()
        except SegmenterError as error:
            raise InputError(f"the segmenter {self.name} cannot be used: {error}") from None

    def segment(self, frame: np.ndarray, reduced: Reduced) -> Segmentation:
        with np.errstate(over="ignore"):
            image = np.array(frame, np.float32, order="C")  # the model's own, to change as it likes
        with self._lock:
            if time.monotonic() < self._rests_until:
                raise SegmenterError(f"it hung {self._hangs} times in a row, and is left alone for a while")
            return self._run(self._loaded(), image, self._timeout)

    def _loaded(self) -> Callable[[np.ndarray], Segmentation]:
        if not isinstance(model := self._model, str):
            return lambda image: ask(model, image)
        if not (self._process and self._process.alive):
            self._process = process = ModelProcess()
            try:
                digest = self._run(lambda name: process.load(name, [self._folder], self._timeout), model, LOAD_S)
                if self.digest not in (None, digest):
                    raise SegmenterError("its file is not the one that was first loaded")
            except SegmenterError:
                process.kill()
                raise
            self.digest = digest
        return self._process.ask

    def _run(self, work: Callable[[Any], Any], argument: Any, timeout: float) -> Any:
        self._errands = self._errands or _Errands()
        future = self._errands.submit(work, argument)
        try:
            future.exception(timeout)
        except TimeoutError:
            if self._process:
                self._process.kill()
            self._errands, self._process, self._hangs = None, None, self._hangs + 1
            if self._hangs >= STRIKES:
                self._rests_until = time.monotonic() + REST * timeout
            raise SegmenterError(f"it gave no answer in {timeout:g} s") from None
        if isinstance(argument, np.ndarray):
            self._hangs = 0
        return future.result()


@dataclass(frozen=True)
class Absent:
    """Stands for a model that a store names and the operator did not. It is never loaded, nor replaced by another."""

    name: str
    digest: str | None

    def segment(self, frame: np.ndarray, reduced: Reduced) -> Segmentation:
        raise SegmenterError("this volume was begun with it, and it was not named again, or its file has changed")


class _Errands:
    """A thread that can be given up on. Python would wait at its exit for one of a ThreadPoolExecutor."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue = queue.SimpleQueue()
        threading.Thread(target=self._work, args=[self._queue], name="segmenter", daemon=True).start()
        weakref.finalize(self, self._queue.put, None)

    def submit(self, work: Callable[[Any], Any], argument: Any) -> Future:
        self._queue.put((future := Future(), work, argument))  # type: ignore[var-annotated]
        return future

    @staticmethod
    def _work(errands: queue.SimpleQueue) -> None:
        for future, work, argument in iter(errands.get, None):
            try:
                future.set_result(work(argument))
            except Exception as error:
                future.set_exception(error)
            del future, work, argument  # or the model would be kept alive
