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
            if is_mine := key not in self._values:
                self._values[key] = Future()
            future = self._values[key]
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        if is_mine:
            try:
                future.set_result(compute())
            except BaseException as error:
                with self._lock:  # a read that failed may work next time
                    self._values.pop(key, None)
                future.set_exception(error)
        return future.result()

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
