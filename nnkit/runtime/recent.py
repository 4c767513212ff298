"""A cache of compiled things that forgets the least recently used."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

BYTE_LIMIT = 512 << 20


class Recent(Generic[K, V]):
    """Holds at most `limit` entries and `BYTE_LIMIT` bytes, but always the latest two."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, nbytes: int = 0) -> None:
        with self._lock:
            self._bytes += nbytes - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, nbytes
            while len(self._entries) > self._limit or (self._bytes > BYTE_LIMIT and len(self._entries) > 2):
                self._bytes -= self._entries.popitem(last=False)[1][1]
