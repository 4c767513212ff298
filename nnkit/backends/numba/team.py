"""The worker threads. They spin in native code while runs keep coming, and then sleep."""

import atexit
import ctypes
import os
import queue
import threading
import weakref

import numpy as np

from nnkit.backends.memory import aligned_empty
from nnkit.backends.numba.drivers.team import JOB, LINE, SLOTS, STATE, STOPPED, Worker
from nnkit.backends.numba.table import address_of

_PATIENCE = 20_000
"""Spins, which come to about half a millisecond."""

_teams: weakref.WeakSet[Team] = weakref.WeakSet()


class Team:
    """Whoever holds `lock` has the workers. Threads start with the first run that needs them."""

    def __init__(self, size: int, serve: int) -> None:
        self.size = size
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(serve)
        self._memory = aligned_empty((SLOTS + size * LINE) // 8, np.int64)
        self.address = address_of(self._memory)
        self.reset()
        _teams.add(self)

    def reset(self) -> None:
        """Back to having no threads, as is the case in a forked child."""
        self._memory[:] = 0
        self._memory[JOB // 8] = self.size
        self.lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._asleep: list[queue.SimpleQueue[None]] = []

    def wake(self) -> None:
        while self._asleep:
            self._asleep.pop().put(None)
        while len(self._threads) < self.size - 1 and not self._stopped:
            number = len(self._threads) + 1
            thread = threading.Thread(target=self._work, args=(number,), name=f"nnkit-{number}", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the process may have no more; the others steal an absent worker's tasks
                break
            self._threads.append(thread)

    def stop(self) -> None:
        self._memory[STATE // 8] = STOPPED
        self.wake()
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may call this from anywhere
                thread.join()

    @property
    def _stopped(self) -> bool:
        return bool(self._memory[STATE // 8] == STOPPED)

    def _work(self, number: int) -> None:
        closure = np.array([0, *Worker(self.address, number, _PATIENCE)], np.int64)
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        while not self._stopped:
            self._serve(address_of(closure))
            if not self.lock.locked():  # a run may have begun while this thread waited for the GIL
                self._asleep.append(bell)
                if not self._stopped:
                    bell.get()


@atexit.register
def _stop_all() -> None:
    """A thread that is still in native code when the interpreter ends would crash the process."""
    for team in list(_teams):
        team.stop()


def _reset_all() -> None:
    for team in _teams:
        team.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
