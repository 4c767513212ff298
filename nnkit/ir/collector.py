"""Keeping Python's cycle collector out of the way while a graph is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs and plans are many small objects and no cycles. Searching them again and again as they grow doubles the
    time that a large model takes to compile, and adds pauses of 0.1 s to that of a small one."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
