"""The measured scheduler: it times the nodes on every listed backend, and tells placement which to ask first.

A node has no time of its own, since each backend fuses it with different neighbours. So the whole graph is compiled
once for each backend, with that one first, and nodes that share a step in any of these plans form one *task*. HEFT
places the tasks. Its mixed plan then races the others, and is used only if it wins.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from types import MappingProxyType

import numpy as np

from nnkit.backends.base import TAG
from nnkit.backends.cache import Cache
from nnkit.backends.pool import Backends
from nnkit.compiler.heft import HOST, Task, heft
from nnkit.compiler.placement import assign
from nnkit.compiler.trials import Runnable, Trial, race, round_trip, without_effects
from nnkit.errors import Error
from nnkit.ir import Graph, Node, Placement

MIXED = "a mix"
MARGIN = 0.97
"""The mixed plan must beat the best of the others by more than noise could."""

_SWITCH_SECONDS = 3e-6


@dataclass
class Times:
    """What is measured and decided for one graph, as the cache keeps it."""

    tasks: list[int] = field(default_factory=list)
    """For each node, its task."""
    seconds: list[dict[str, float]] = field(default_factory=list)
    """For each task, on each backend."""
    mixed: list[str] = field(default_factory=list)
    """For each task, HEFT's choice."""
    totals: dict[str, float] = field(default_factory=dict)
    """For whole plans, by the backend that came first."""
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def winner(self) -> str:
        return min(self.totals, key=lambda name: self.totals[name] / (MARGIN if name == MIXED else 1))


@dataclass(frozen=True)
class Scheduler:
    backends: Backends
    compile: Callable[[Graph], Runnable]
    """Places a graph by the advice on its nodes, and takes it through the rest of the compiler."""
    prepare: Callable[[Graph], Runnable]
    """For a graph that is placed and has its transfers."""

    def advise(self, graph: Graph) -> Graph:
        """The graph with a provisional placement on each node that could be timed."""
        pure = without_effects(graph)
        if not pure.nodes:
            return graph
        times = self._times(pure)
        if times.totals:
            fastest = min((seconds, id) for id, seconds in times.totals.items() if id != MIXED)
            self.backends.fastest = max(self.backends.fastest or fastest, fastest)
            advice = [_advice(times, task) for task in range(len(times.seconds))]
            placements = {node: advice[task] for node, task in zip(pure.nodes, times.tasks)}
        else:
            placements = dict.fromkeys(pure.nodes, Placement(next(iter(self.backends.leases)), times.failures))
        return _advised(graph, placements)

    def _times(self, graph: Graph) -> Times:
        cache = Cache(self.backends.config.cache_dir, "times")
        if not (found := cache.get(self._key(graph))):
            willing = [id for id in list(self.backends.leases) if self._takes_any(graph, id)]
            willing = [id for id in willing if self.backends.start(id)]
            found = cache.get(self._key(graph))  # which differs if one could not start
        if found:
            return Times(**json.loads(found))
        times = self._measure(graph, willing)
        if not times.failures:
            cache.put(self._key(graph), json.dumps(asdict(times)).encode())
        return times

    def _key(self, graph: Graph) -> str:
        config = self.backends.config
        machine = [lease.fingerprint for lease in self.backends.leases.values()]
        pins = [node.pin for node in graph.nodes]
        return repr((machine, config.threads, config.executor, config.disabled_passes, str(graph), pins))

    def _takes_any(self, graph: Graph, id: str) -> bool:
        return any(node.backend == id for node in assign(_asking(graph, [id] * len(graph.nodes)), self.backends).nodes)

    def _measure(self, graph: Graph, willing: Sequence[str]) -> Times:
        times = Times()
        trials: dict[str, Trial] = {}

        def attempt(name: str, firsts: Sequence[str]) -> None:
            plan = self.compile(_asking(graph, firsts))
            try:
                trials[name] = Trial(plan)
            except Error as error:
                times.failures[name] = f"it could not be timed on made-up inputs ({error})"

        for id in willing:
            attempt(id, [id] * len(graph.nodes))
        if not trials:
            return times
        times.tasks = _group(len(graph.nodes), [trial.plan.stage.graph for trial in trials.values()])
        times.totals = race(trials)
        times.seconds = _task_seconds(times, trials)
        times.mixed = self._mix(graph, times)
        firsts = [times.mixed[task] for task in times.tasks]
        if self._is_new(_asking(graph, firsts), list(trials)):
            rival = times.winner
            attempt(MIXED, firsts)
            if MIXED in trials:
                final = race({rival: trials[rival], MIXED: trials[MIXED]})
                # The machine may have changed pace since the first race, so only the ratio carries over.
                times.totals[MIXED] = times.totals[rival] * final[MIXED] / final[rival]
        return times

    def _is_new(self, mixed: Graph, tried: Sequence[str]) -> bool:
        def outcome(graph: Graph) -> list[str | None]:
            return [node.backend for node in assign(graph, self.backends).nodes]

        return outcome(mixed) not in [outcome(_asking(mixed, [id] * len(mixed.nodes))) for id in tried]

    def _mix(self, graph: Graph, times: Times) -> list[str]:
        task_of = {value: task for node, task in zip(graph.nodes, times.tasks) for value in node.outputs}
        reads: list[dict[int, int]] = [{} for _ in times.seconds]
        returns = [0] * len(reads)
        for task, value in {(task, v): None for node, task in zip(graph.nodes, times.tasks) for v in node.inputs}:
            # Tasks that were fused in different ways may read each other. The estimate leaves the backward edge out.
            if not value.constant and (source := task_of.get(value, HOST)) < task:
                reads[task][source] = reads[task].get(source, 0) + value.nbytes
        for value in task_of.keys() & graph.outputs:
            returns[task_of[value]] += value.nbytes

        largest = max([*returns, *(size for read in reads for size in read.values())])
        sizes = sorted({4, largest // 64 + 4, largest // 8 + 4, largest + 4})
        one_way = {
            id: [Trial(self.prepare(round_trip(id, size))).turn() / 2 for size in sizes]
            for id in self.backends.devices & {id for seconds in times.seconds for id in seconds}
        }

        def crossing(source: str | None, target: str | None, nbytes: int) -> float:
            if source == target:
                return 0.0
            copies = [float(np.interp(nbytes, sizes, one_way[id])) for id in (source, target) if id in one_way]
            return _SWITCH_SECONDS + sum(copies)

        tasks = list(map(Task, times.seconds, reads, returns))
        return heft(tasks, crossing, overlap=self.backends.config.executor == "parallel")


def follow_fastest(graph: Graph, backends: Backends) -> Graph:
    """Advice for nodes that run one by one, and so are not worth timing."""
    if not backends.fastest:
        return graph
    _, id = backends.fastest
    advice = Placement(id, MappingProxyType({id: "it was the fastest when the model was timed with other shapes"}))
    return _advised(graph, dict.fromkeys(graph.nodes, advice))


def _advised(graph: Graph, advice: Mapping[Node, Placement]) -> Graph:
    return Graph(graph.inputs, tuple([node.but(placement=advice.get(node)) for node in graph.nodes]), graph.outputs)


def _asking(graph: Graph, firsts: Sequence[str]) -> Graph:
    """The graph with each node tagged, so that steps lead back to it, and advised to ask that backend first."""
    nodes = tuple(
        node.but(sources=(*node.sources, f"{TAG}{index}"), placement=Placement(first, {}))
        for index, (node, first) in enumerate(zip(graph.nodes, firsts))
    )
    return Graph(graph.inputs, nodes, graph.outputs)


def _members(step: Node) -> list[int]:
    return [] if step.op == "transfer" else [int(name[1:]) for name in step.sources if name.startswith(TAG)]


def _group(count: int, plans: Sequence[Graph]) -> list[int]:
    """For each node its task, numbered in the order of the tasks' last nodes."""
    later = list(range(count))

    def last(node: int) -> int:
        while later[node] != node:
            later[node] = node = later[later[node]]
        return node

    for plan in plans:
        for step in plan.nodes:
            lasts = list(map(last, _members(step)))
            for node in lasts:
                later[node] = max(lasts)
    numbers = {node: task for task, node in enumerate(node for node in range(count) if later[node] == node)}
    return [numbers[last(node)] for node in range(count)]


def _task_seconds(times: Times, trials: dict[str, Trial]) -> list[dict[str, float]]:
    """A task counts for the backend that did most of its work in a trial, which may be a fallback."""
    seconds: list[dict[str, float]] = [{} for _ in range(max(times.tasks) + 1)]
    for first, trial in trials.items():
        steps = trial.steps()
        overhead = max(times.totals[first] - sum(steps), 0) / max(len(steps), 1)  # launches and waits
        shares: list[dict[str, float]] = [{} for _ in seconds]
        for step, time in zip(trial.plan.stage.graph.nodes, steps):
            for node in _members(step)[:1]:
                share, id = shares[times.tasks[node]], str(step.backend)
                share[id] = share.get(id, 0) + time + overhead
        for known, share in zip(seconds, shares):
            home = max(share, key=share.__getitem__, default=first)
            if home == first or home not in known:
                known[home] = sum(share.values())
    return seconds


def _advice(times: Times, task: int) -> Placement:
    winner = times.winner
    first = times.mixed[task] if winner == MIXED else winner
    why = {id: f"predicted {_ms(time)}" for id, time in times.seconds[task].items()}
    totals = ", ".join(f"{name} {_ms(time)}" for name, time in sorted(times.totals.items(), key=lambda pair: pair[1]))
    verdict = "it finishes earliest here, transfers counted" if winner == MIXED else "the plan that prefers it won"
    why[first] = f"{why.get(first, 'it shares a step')}, and {verdict} (whole plans: {totals})"
    return Placement(first, MappingProxyType(why | times.failures))


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"
