"""From a traced graph to a program that an executor can run."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from nnkit.backends.base import Executable, Partition
from nnkit.backends.memory import MemoryPlan
from nnkit.backends.pool import Backends
from nnkit.compiler.placement import place, refusal
from nnkit.compiler.plan import Stage
from nnkit.compiler.planners import plan_memory
from nnkit.config import Config
from nnkit.errors import ConfigError, suggest
from nnkit.frontends.source import Datum
from nnkit.ir import Graph, Node
from nnkit.ir.rewrite import Pass
from nnkit.ir.verify import verify
from nnkit.passes import PASSES, fusion_passes


@dataclass(frozen=True, eq=False)
class Program:
    stage: Stage
    memory: MemoryPlan
    executables: tuple[Executable, ...]
    """One for each run of consecutive nodes on one backend."""
    backends: Backends
    """Keeps them set up."""


def late_passes(backends: Backends | None) -> list[Pass]:
    """Those that follow placement: fusion, within a backend that accepts the result, then the backends' own."""

    def accepts(node: Node) -> bool:
        assert backends
        return backends[node.backend].fuses and not refusal(backends[node.backend], node)

    own = [step for lease in backends.leases.values() for step in lease.backend.passes] if backends else []
    return [*fusion_passes(accepts), *own]


def all_passes(backends: Backends | None = None) -> list[Pass]:
    """Every pass that `disabled_passes` can name, in order."""
    return [*PASSES, *late_passes(backends)]


def check_passes(config: Config, backends: Backends) -> None:
    names = [step.name for step in all_passes(backends)]
    for name in config.disabled_passes:
        if name not in names:
            raise ConfigError(f'option disabled_passes: there is no pass "{name}". {suggest(name, names)}')


def compile_graph(graph: Graph, tensors: Mapping[str, Datum], backends: Backends, *, optimise: bool = True) -> Program:
    history = [("trace", graph)]

    def run(passes: Iterable[Pass]) -> None:
        for step in passes:
            if optimise and step.name not in backends.config.disabled_passes:
                history.append((step.name, step.run(history[-1][1])))

    run(PASSES)
    history.append(("placement", place(history[-1][1], backends)))
    run(late_passes(backends) if optimise else ())
    graph = history[-1][1]
    verify(graph)
    memory = plan_memory(graph, backends)
    executables = tuple(
        backends[id].prepare(Partition(tuple(nodes), memory))
        for id, nodes in itertools.groupby(graph.nodes, lambda node: node.backend)
    )
    return Program(
        Stage(tuple(history), tensors, memory, partial(_describe, executables)), memory, executables, backends
    )


def _describe(executables: Iterable[Executable], index: int) -> str:
    for executable in executables:
        if index < len(executable.partition.nodes):
            break
        index -= len(executable.partition.nodes)
    return executable.describe(index)
