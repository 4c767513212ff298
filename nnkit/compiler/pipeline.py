"""From a traced graph to a program that an executor can run."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from nnkit.backends.base import Executable, Partition
from nnkit.backends.memory import Frame, MemoryPlan
from nnkit.backends.pool import Backends
from nnkit.compiler.placement import place, refusal
from nnkit.compiler.plan import Stage
from nnkit.compiler.planners import plan_memory
from nnkit.compiler.transfers import insert_transfers
from nnkit.config import Config
from nnkit.errors import BackendUnavailableError, ConfigError, suggest
from nnkit.frontends.source import Datum
from nnkit.ir import Graph, Node
from nnkit.ir.rewrite import Pass
from nnkit.ir.verify import verify
from nnkit.passes import PASSES, fusion_passes

History = tuple[tuple[str, Graph], ...]


class _Failed(BackendUnavailableError):
    def __init__(self, id: str, error: BackendUnavailableError) -> None:
        super().__init__(f'backend "{id}" failed: {error}')
        self.id, self.error = id, error


@contextmanager
def _blaming(id: str) -> Iterator[None]:
    try:
        yield
    except BackendUnavailableError as error:
        raise _Failed(id, error) from error


@dataclass(frozen=True, eq=False)
class Program:
    stage: Stage
    memory: MemoryPlan
    executables: tuple[Executable, ...]
    """One for each run of consecutive nodes on one backend."""
    backends: Backends
    """Keeps them set up."""
    frames: list[Frame] = field(default_factory=list)
    """Those that no run is using."""

    def new_frame(self) -> Frame:
        frame = Frame(self.memory)
        for id, memory in self.memory.devices.items():
            with _blaming(id):
                frame.devices[id] = self.backends[id].allocate(memory)
        return frame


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
    """If a backend fails as it is given its nodes or asked for memory, they are placed again without it."""
    early = _run(PASSES if optimise else (), (("trace", graph),), backends.config)
    while True:
        try:
            return _build(early, place(early[-1][1], backends), tensors, backends, optimise)
        except _Failed as failure:
            backends.drop(failure.id, failure.error)


def _run(passes: Iterable[Pass], history: History, config: Config) -> History:
    for step in passes:
        if step.name not in config.disabled_passes:
            history += ((step.name, step.run(history[-1][1])),)
    return history


def _build(early: History, placed: Graph, tensors: Mapping[str, Datum], backends: Backends, optimise: bool) -> Program:
    history = _run(late_passes(backends) if optimise else (), (*early, ("placement", placed)), backends.config)
    graph = insert_transfers(history[-1][1], backends)
    if graph is not history[-1][1]:
        history += (("transfers", graph),)
    verify(graph)
    memory = plan_memory(graph, backends)
    executables = []
    for id, nodes in itertools.groupby(graph.nodes, lambda node: str(node.backend)):
        with _blaming(id):
            executables.append(backends[id].prepare(Partition(tuple(nodes), memory)))
    stage = Stage(history, tensors, memory, partial(_describe, executables))
    program = Program(stage, memory, tuple(executables), backends)
    if memory.devices:  # so that a device without room is found now, when its nodes can still go elsewhere
        program.frames.append(program.new_frame())
    return program


def _describe(executables: Iterable[Executable], index: int) -> str:
    for executable in executables:
        if index < len(executable.partition.nodes):
            break
        index -= len(executable.partition.nodes)
    return executable.describe(index)
