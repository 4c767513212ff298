"""Cutting a graph into jobs, which the dataflow and parallel executors may run in any order that the data allows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nnkit.ir import Graph, Node
from nnkit.ir.primitive import PRIMITIVES, multiply_adds

_MULTIPLY_ADDS_PER_ELEMENT = 16
"""Roughly how many take as long as writing one element does."""


class Job(NamedTuple):
    """Steps `start:stop`: a chain on one backend, with no way in but at its start and no way out but at its end."""

    start: int
    stop: int
    waits: int
    """The number of jobs whose results it reads."""
    feeds: tuple[int, ...]
    """The jobs that read its results, which all come later."""
    rank: int
    """The work on the longest path from its start to an output. Of the jobs that are ready, the highest goes first."""


def cut_into_jobs(graph: Graph) -> tuple[Graph, tuple[Job, ...]]:
    """The graph with each job's nodes side by side, and the jobs.

    Each job is listed as early as it could run, which keeps `horizons` near.
    """
    chains: list[list[Node]] = []
    chain_of: dict[Node, int] = {}
    readers: list[set[int]] = []
    depths: list[int] = []
    waits: list[int] = []
    needs = _needs(graph)
    needed = Counter(maker for makers in needs.values() for maker in makers)
    for node, makers in needs.items():
        if len(makers) == 1 and needed[maker := next(iter(makers))] == 1 and maker.backend == node.backend:
            chain_of[node] = chain_of[maker]
            chains[chain_of[node]].append(node)
            continue
        chain_of[node] = len(chains)
        chains.append([node])
        readers.append(set())
        waits.append(len(makers))
        depths.append(max([depths[chain_of[maker]] + 1 for maker in makers], default=0))
        for maker in makers:
            readers[chain_of[maker]].add(chain_of[node])

    ranks = [0] * len(chains)
    for index in reversed(range(len(chains))):
        ranks[index] = sum(map(_work, chains[index])) + max([ranks[reader] for reader in readers[index]], default=0)
    order = sorted(range(len(chains)), key=depths.__getitem__)
    position = {old: new for new, old in enumerate(order)}
    bounds = itertools.pairwise([0, *itertools.accumulate(len(chains[old]) for old in order)])
    jobs = tuple(
        Job(start, stop, waits[old], tuple(sorted(position[reader] for reader in readers[old])), ranks[old])
        for old, (start, stop) in zip(order, bounds)
    )
    return Graph(graph.inputs, tuple(node for old in order for node in chains[old]), graph.outputs), jobs


def _needs(graph: Graph) -> dict[Node, set[Node]]:
    """The nodes that each must wait for. Random and stateful ones may share state, so they keep their order."""
    needs = {node: {graph.producers[v] for v in node.inputs if v in graph.producers} for node in graph.nodes}
    for earlier, later in itertools.pairwise(node for node in graph.nodes if not PRIMITIVES[node.op].pure):
        needs[later].add(earlier)
    return needs


def _work(node: Node) -> int:
    return multiply_adds(node) // _MULTIPLY_ADDS_PER_ELEMENT + sum(value.size for value in node.outputs) + 1


def horizons(jobs: Sequence[Job]) -> list[int]:
    """For each step, the last one that is not bound to wait for it.

    A buffer that is kept until the horizon of each step that uses it is safe in whatever order the jobs run.
    """
    everything = (1 << len(jobs)) - 1
    followers = [0] * len(jobs)  # as sets of bits: the jobs that cannot start before this one ends
    for index in reversed(range(len(jobs))):
        for reader in jobs[index].feeds:
            followers[index] |= followers[reader] | 1 << reader
    result: list[int] = []
    for job, bound in zip(jobs, followers):
        last = jobs[(everything ^ bound).bit_length() - 1]
        result += range(job.start, job.stop) if last is job else [last.stop - 1] * (job.stop - job.start)
    return result
