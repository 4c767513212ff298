"""A cache of compiled things that forgets the least recently used."""

from collections import OrderedDict

from nnkit.locks import fork_safe_lock


class Recent[K, V]:
    """Holds entries of at most `limit` bytes in all, but always the latest two."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._bytes = 0
        self._lock = fork_safe_lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, nbytes: int) -> None:
        with self._lock:
            self._bytes += nbytes - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, nbytes
            while self._bytes > self._limit and len(self._entries) > 2:
                self._bytes -= self._entries.popitem(last=False)[1][1]
