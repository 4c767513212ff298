"""Times several jobs in turns, so that a noisy machine treats them alike."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping

Job = Callable[[], object]

TURN_SECONDS = 0.25
NAP_SECONDS = 0.02


def settle() -> None:
    """Wait, for a second at most, until the last job's workers have stopped spinning and given back the cores."""
    for _ in range(round(1 / NAP_SECONDS)):
        busy = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - busy < 0.1 * NAP_SECONDS:
            return


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def turn(job: Job) -> list[float]:
    settle()
    job()  # wakes the workers and refills the caches
    deadline = time.perf_counter() + TURN_SECONDS
    times = [seconds(job)]
    while time.perf_counter() < deadline:
        times.append(seconds(job))
    return times


def medians(jobs: Mapping[str, Job], rounds: int) -> dict[str, float]:
    """Each job's median time in seconds. Another job goes first in each round."""
    gc.collect()
    names = list(jobs)
    times: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            times[name] += turn(jobs[name])
    return {name: statistics.median(times[name]) for name in names}
