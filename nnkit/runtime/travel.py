"""A pickled session is its model and options. Where it lands, it is compiled once, however often it arrives."""

from collections.abc import Callable
from typing import Any

from nnkit.frontends.model import Model
from nnkit.locks import fork_safe_lock
from nnkit.runtime.recent import Recent

_LEAST_BYTES = 32 << 20

# A worker drops a task's arguments when the task ends, so only this keeps a session alive until the next one.
_arrived: Recent[str, Any] = Recent(1 << 30)
_lock = fork_safe_lock()


def arrive[T](token: str, model: Model, make: Callable[[], T]) -> T:
    with _lock:
        session: T | None = _arrived.get(token)
        if session is None:
            session = make()
            _arrived.put(token, session, _LEAST_BYTES + sum(w.nbytes for w in model.graph.initializers.values()))
        return session
