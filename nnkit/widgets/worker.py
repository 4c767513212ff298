"""Work in the background, one job at a time, where the latest request of each kind wins."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class Cancelled(KeyboardInterrupt):
    """Raised inside a job. To the code that the job calls, it is Ctrl-C."""


@dataclass(eq=False)
class Job:
    kind: str
    label: str
    work: Callable[[], Any]
    done: Callable[[Any], None]
    cancellable: bool
    progress: float | None = None
    """From 0 to 1, if the job can tell."""
    detail: str = ""
    dropped: bool = False


class Worker:
    """Its thread exists only while there are jobs. `changed` hears of each start, step and end."""

    def __init__(self, failed: Callable[[Exception], None], changed: Callable[[], None] = lambda: None) -> None:
        self.current: Job | None = None
        self._failed, self._changed = failed, changed
        self._waiting: dict[str, Job] = {}
        self._lock = (
            threading.RLock()
        )  # held directly: an interrupt within a condition's own `with` would leave it held
        self._finished = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._interruptible = False

    def submit[T](
        self,
        kind: str,
        label: str,
        work: Callable[[], T],
        done: Callable[[T], None],
        *,
        cancellable: bool = True,
        first: bool = False,
    ) -> None:
        """Calls `done` with what `work` returns, unless a later job of the same kind has come by then.

        A job that goes `first` passes those that are waiting.
        """
        with self._lock:
            self.drop(kind)
            job = {kind: Job(kind, label, work, done, cancellable)}
            self._waiting = job | self._waiting if first else self._waiting | job
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="nnkit workbench", daemon=True)
                self._thread.start()

    def drop(self, *kinds: str) -> None:
        """Forgets the jobs of these kinds. One that has begun runs on, but its result goes unused."""
        with self._lock:
            for kind in kinds:
                self._waiting.pop(kind, None)
            if self.current and self.current.kind in kinds:
                self.current.dropped = True

    def pending(self, kind: str) -> bool:
        with self._lock:
            return kind in self._waiting or bool(
                self.current and self.current.kind == kind and not self.current.dropped
            )

    def cancel(self) -> None:
        """Drops every job that may be cancelled, and interrupts the one in hand as Ctrl-C would."""
        with self._lock:
            self.drop(*(job.kind for job in [*self._waiting.values(), self.current] if job and job.cancellable))
            if self._interruptible and self._thread:
                self._interruptible = False
                _raise_in(self._thread, Cancelled)

    def report(self, progress: float, detail: str = "") -> None:
        """For a job to call. Here a job that was dropped ends."""
        job = self.current
        assert job
        self._allow_interrupts(False)
        if job.progress is None or detail != job.detail or abs(progress - job.progress) >= 0.05:
            job.progress, job.detail = progress, detail
            self._changed()
        self._allow_interrupts(job.cancellable, unless_dropped=job)

    def wait(self) -> None:
        with self._lock:
            self._finished.wait_for(lambda: self._thread is None)

    def _next(self) -> Job | None:
        while True:
            with self._lock:
                job = self.current = self._waiting.pop(next(iter(self._waiting))) if self._waiting else None
            self._changed()  # outside the lock, since listeners have locks of their own
            with self._lock:
                if job is None and not self._waiting:
                    self._thread = None
                    self._finished.notify_all()
                elif job is None:
                    continue
                return job

    def _serve(self) -> None:
        while job := self._next():
            try:
                result = self._attempt(job)
                if not job.dropped:
                    job.done(result)
            except Cancelled:
                pass
            except Exception as error:
                if not job.dropped:
                    self._failed(error)

    def _attempt(self, job: Job) -> Any:
        try:
            self._allow_interrupts(job.cancellable, unless_dropped=job)
            return job.work()
        finally:
            self._allow_interrupts(False)

    def _allow_interrupts(self, allowed: bool, unless_dropped: Job | None = None) -> None:
        with self._lock:
            if unless_dropped and unless_dropped.dropped:
                raise Cancelled
            self._interruptible = allowed


def _raise_in(thread: threading.Thread, exception: type[BaseException]) -> None:
    assert thread.ident
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(exception))
