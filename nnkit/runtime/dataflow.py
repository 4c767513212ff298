"""The dataflow and parallel executors: a job runs once its inputs are ready, the highest rank first."""

import heapq
import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from nnkit.compiler.jobs import Job

RunJob = Callable[[int], None]


class _Ready:
    """The jobs of one run that could start now, in a queue for each lane."""

    def __init__(self, jobs: Sequence[Job], lanes: Sequence[str]) -> None:
        self._jobs, self._lanes = jobs, lanes
        self._waits = [job.waits for job in jobs]
        self._queues: dict[str, list[tuple[int, int]]] = {lane: [] for lane in lanes}
        self._busy: set[str] = set()
        for index, job in enumerate(jobs):
            if not job.waits:
                self._add(index)

    def _add(self, index: int) -> None:
        heapq.heappush(self._queues[self._lanes[index]], (-self._jobs[index].rank, index))

    def take(self) -> list[int]:
        """The best job of each lane that is free. Those lanes are busy until their jobs are finished."""
        lanes = [lane for lane, queue in self._queues.items() if queue and lane not in self._busy]
        self._busy.update(lanes)
        return [heapq.heappop(self._queues[lane])[1] for lane in lanes]

    def finish(self, index: int) -> None:
        self._busy.remove(self._lanes[index])
        for reader in self._jobs[index].feeds:
            self._waits[reader] -= 1
            if not self._waits[reader]:
                self._add(reader)


def run_jobs(jobs: Sequence[Job], lanes: Sequence[str], run: RunJob) -> None:
    """Jobs of one lane take turns, and different lanes work at the same time.

    A job with nothing beside it runs on the caller's thread, so one lane needs no other thread.
    """
    ready = _Ready(jobs, lanes)
    finished: Reports = SimpleQueue()
    away = 0
    while (taken := ready.take()) or away:
        if len(taken) == 1 and not away:
            run(taken[0])
            ready.finish(taken[0])
            continue
        for index in taken:
            _hand_over((run, index, finished))
        away += len(taken) - 1
        index, error = finished.get()
        if error:
            for _ in range(away):
                finished.get()
            raise error
        ready.finish(index)


# Not a ThreadPoolExecutor, which takes no work once the main thread has ended, although others may go on serving.
Reports = SimpleQueue[tuple[int, BaseException | None]]
Order = tuple[RunJob, int, Reports]

_idle_workers: list[SimpleQueue[Order]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


def _hand_over(order: Order) -> None:
    try:
        inbox = _idle_workers.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="nnkit parallel", daemon=True).start()
    inbox.put(order)


def _serve(inbox: SimpleQueue[Order]) -> None:
    while True:
        run, index, finished = inbox.get()
        error = None
        try:
            run(index)
        except BaseException as caught:
            error = caught
        del run  # it holds the session's backends and memory
        _idle_workers.append(inbox)
        finished.put((index, error))
        del error, finished
