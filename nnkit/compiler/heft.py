"""Heterogeneous earliest finish time: each task, by rank, goes to the backend where it would be done soonest."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

HOST = -1
"""Stands for the graph's inputs among the tasks that one reads."""

Crossing = Callable[[str | None, str | None, int], float]
"""The seconds that so many bytes take from one backend to another. `None` is the caller."""


class Task(NamedTuple):
    seconds: Mapping[str, float]
    """On each backend that can run it."""
    reads: Mapping[int, int]
    """Bytes from each earlier task."""
    returns: int = 0
    """Bytes that go to the caller."""


def heft(tasks: Sequence[Task], crossing: Crossing, *, overlap: bool) -> list[str]:
    """A backend for each task. Without `overlap`, backends take turns.

    A finish time includes the least that must follow from the choice. Plain HEFT looks no further than the task, so
    it never pays for an upload that only later tasks earn back.
    """
    ranks = [fmean(task.seconds.values()) for task in tasks]
    after = [{id: crossing(id, None, task.returns) if task.returns else 0.0 for id in task.seconds} for task in tasks]
    for index, task in reversed(list(enumerate(tasks))):
        for source, nbytes in task.reads.items():
            if source == HOST:
                continue
            ranks[source] = max(ranks[source], fmean(tasks[source].seconds.values()) + ranks[index])
            for here in tasks[source].seconds:
                onward = (crossing(here, id, nbytes) + time + after[index][id] for id, time in task.seconds.items())
                after[source][here] = max(after[source][here], min(onward))

    homes: dict[int, str | None] = {HOST: None}
    ends = {HOST: 0.0}
    free: dict[str | None, float] = {}
    sent: set[tuple[int, str]] = set()
    for index in sorted(range(len(tasks)), key=lambda index: -ranks[index]):
        task = tasks[index]
        ready = max([ends[source] for source in task.reads], default=0.0)
        finish = {
            id: max(ready, free.get(id if overlap else None, 0.0))
            + sum(crossing(homes[source], id, size) for source, size in task.reads.items() if (source, id) not in sent)
            + time
            for id, time in task.seconds.items()
        }
        _, best = min((finish[id] + after[index][id], id) for id in finish)
        homes[index] = best
        ends[index] = free[best if overlap else None] = finish[best]
        sent.update((source, best) for source in task.reads)
    return [str(homes[index]) for index in range(len(tasks))]
