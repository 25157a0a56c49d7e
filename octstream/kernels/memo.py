"""A small cache that several threads share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable


class Memo[T]:
    """Keeps the `size` values used last. Unlike with `lru_cache`, two threads that want one value compute it once."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[threading.Lock, list[T]]] = OrderedDict()

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        """A failure is not kept, since a read that failed may work next time."""
        with self._lock:
            computing, value = self._entries.setdefault(key, (threading.Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        with computing:
            if not value:
                value.append(compute())
        return value[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
