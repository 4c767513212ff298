"""Threads that share a large copy in host memory, which one core makes several times slower than the bus does."""

import math
import threading
from queue import SimpleQueue

from nnkit.ir import Array

_MOST_THREADS = 6
_WAKING_BYTES = 384 << 10
"""Python's threads wake one after another, each in the time that it takes to copy so much."""

type Done = SimpleQueue[slice]
"""Gets each piece once it is copied."""

type Order = tuple[Array, Array, slice, Done]


class Copiers:
    """The caller counts as one of the `threads`. The futures of a thread pool would add up to 0.3 ms to a copy."""

    def __init__(self, threads: int) -> None:
        self._inboxes = [SimpleQueue[Order | None]() for _ in range(min(threads, _MOST_THREADS) - 1)]
        for inbox in self._inboxes:
            threading.Thread(target=_serve, args=(inbox,), name="nnkit-opencl", daemon=True).start()

    def pieces(self, size: int) -> list[slice]:
        """As many as finish soonest: one for the caller, and one for each of some helpers."""
        count = max(1, min(math.isqrt(size // _WAKING_BYTES), len(self._inboxes) + 1))
        return [slice(size * piece // count, size * (piece + 1) // count) for piece in range(count)]

    def start(self, helper: int, target: Array, source: Array, piece: slice, done: Done) -> None:
        self._inboxes[helper].put((target, source, piece, done))

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)


def _serve(inbox: SimpleQueue[Order | None]) -> None:
    for target, source, piece, done in iter(inbox.get, None):
        target[piece] = source[piece]
        del target, source  # or the last run's arrays would stay alive
        done.put(piece)
