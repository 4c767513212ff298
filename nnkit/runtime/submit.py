"""Runs in the background, for `Session.submit`."""

import os
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from nnkit.backends.base import Capability
from nnkit.backends.pool import Backends
from nnkit.errors import BackendWarning, Error
from nnkit.frontends.model import Model
from nnkit.frontends.source import map_leaves
from nnkit.runtime.feeds import check_feeds

Outputs = dict[str, Any]

LEAST_IN_FLIGHT = 4
"""Even on one core, runs that wait for a device gain by overlapping."""


class Submitter:
    """One session's threads. They start when they are needed, and end with the session."""

    def __init__(self, model: Model, backends: Backends | None, threads: int) -> None:
        self._model, self._backends = model, backends
        self._size = 1 if model.state else max(threads, LEAST_IN_FLIGHT)  # state must pass from run to run in order
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, because threads do not survive a fork
        self._warned: set[str] = set()

    def submit(self, run: Callable[[Any], Outputs], feeds: Any) -> Future[Outputs]:
        self._warn()
        try:
            checked = check_feeds(self._model, feeds)
        except Error as error:
            failed: Future[Outputs] = Future()
            failed.set_exception(error)
            return failed
        copies = {name: map_leaves(lambda v: np.array(v.data, order="C"), datum) for name, datum in checked.items()}
        pool = self._pools.get(os.getpid())
        pool = pool or self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self._size, "nnkit submit"))
        return pool.submit(run, copies)

    def _warn(self) -> None:
        backends = self._backends
        for id in list(backends.used or backends.leases) if backends else ():
            if backends and id not in self._warned and Capability.ASYNC_EXECUTION not in backends[id].capabilities:
                self._warned.add(id)
                message = f'backend "{id}" lacks ASYNC_EXECUTION, so submitted runs take turns on it'
                warnings.warn(message, BackendWarning, stacklevel=4)
