"""A small cache that several threads share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Keeps the `size` values used last. Unlike with `lru_cache`, two threads that want one value compute it once."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, Future[T]] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            mine: Future[T] = Future()
            future = self._values.setdefault(key, mine)
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        if future is mine:
            try:
                mine.set_result(compute())
            except BaseException as error:
                with self._lock:  # a read that failed may work next time
                    self._values.pop(key, None)
                mine.set_exception(error)
        return future.result()

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
