"""A named model runs in a child process, where it can crash, hang or hold Python's lock and cost no frame.

Parent and child exchange pickles over the child's standard streams: an image one way, and the other way its
`Segmentation` or a `SegmenterError`.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from octstream.model.errors import InputError
from octstream.segment.custom.answers import ask, described
from octstream.segment.custom.loading import load
from octstream.segment.protocol import SegmenterError

LOAD_S = 300.0  # the longest that a model may take to load
_GRACE_S = 5.0


class ModelProcess:
    """The parent's end. Its calls raise SegmenterError, and block for as long as the child does."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        self._child: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def load(self, name: str, folders: Sequence[str], timeout: float) -> str | None:
        """Load the model, looking for a module in `folders` too, and return its digest."""
        return self.ask((name, folders, timeout))

    def ask(self, request: Any) -> Any:
        try:
            _send(self._child.stdin, request)
            answer = pickle.load(self._child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(1)
            self.kill()
            raise SegmenterError(f"its process ended with code {self._child.returncode}") from None
        if isinstance(answer, SegmenterError):
            raise answer
        return answer

    def kill(self) -> None:
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver does not end
            self._child.wait(1)

    def __del__(self) -> None:
        if child := getattr(self, "_child", None):
            self.kill()
            for stream in (child.stdin, child.stdout):
                with suppress(OSError):
                    stream.close()


def _send(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    """The parent kills a child that hangs. This ends one whose parent has gone."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        faulthandler.dump_traceback_later(seconds + _GRACE_S, exit=True, file=nowhere)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def _serve() -> None:
    """The child's end, which lasts until the parent closes the pipe."""
    for each in ("SIGINT", "SIGTERM", "SIGBREAK"):  # these reach the whole group, while the parent finishes a slice
        if hasattr(signal, each):
            signal.signal(getattr(signal, each), signal.SIG_IGN)
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2 if sys.stderr else nowhere, 1)  # what the model prints must not get into the answers
    sys.stdout = sys.stderr

    name, folders, timeout = pickle.load(requests)
    sys.path.extend(folders)
    try:
        with _within(LOAD_S):
            model, digest = load(name)
    except BaseException as error:
        return _send(answers, SegmenterError(str(error) if isinstance(error, InputError) else described(error)))
    _send(answers, digest)
    while True:
        image = pickle.load(requests)
        try:
            with _within(timeout):
                answer: Any = ask(model, image)
        except SegmenterError as error:
            answer = error
        _send(answers, answer)


if __name__ == "__main__":
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        _serve()
    os._exit(0)  # without waiting for any threads that the model started
