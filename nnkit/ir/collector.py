"""Keeping Python's cycle collector out of the way while a graph is built."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Graphs and plans are many small objects and no cycles. Searching them again and again as they grow doubles the
    time that a large model takes to compile, and adds pauses of 0.1 s to that of a small one."""
    global _paused
    if not gc.isenabled():
        yield
        return
    try:
        _paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _paused
    if _paused:
        _paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that paused it does not live on in a child
    os.register_at_fork(after_in_child=_resume)
