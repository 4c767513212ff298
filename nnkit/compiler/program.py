"""`Program`: a placed graph with its memory planned and its partitions prepared, which an executor can run."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from nnkit.backends.base import Executable, Partition
from nnkit.backends.memory import Frame, MemoryPlan
from nnkit.backends.pool import Backends
from nnkit.compiler.jobs import Job, cut_into_jobs, horizons
from nnkit.compiler.plan import Stage
from nnkit.compiler.planners import plan_memory
from nnkit.errors import BackendUnavailableError, Error
from nnkit.frontends.source import Datum
from nnkit.ir import Graph
from nnkit.ir.verify import verify

History = tuple[tuple[str, Graph], ...]


class BackendFailedError(BackendUnavailableError):
    """A backend that had started could not prepare a partition, or had no room."""

    def __init__(self, id: str, cause: str) -> None:
        super().__init__(id, cause)
        self.id, self.cause = id, cause

    def __str__(self) -> str:
        return f'backend "{self.id}" failed: {self.cause}'


@dataclass(frozen=True, eq=False)
class Program:
    stage: Stage
    memory: MemoryPlan
    executables: tuple[Executable, ...]
    """One for each job, or else for each run of consecutive nodes on one backend."""
    jobs: tuple[Job, ...]
    """Empty for the linear executor. The plan's own order is always one of those that the jobs allow."""
    backends: Backends
    """Keeps them set up."""
    frames: list[Frame] = field(default_factory=list)
    """Those that were made ahead of the first run."""

    def new_frame(self) -> Frame:
        frame = Frame(self.memory)
        for id, memory in self.memory.devices.items():
            frame.devices[id] = _ask(self.backends, id, self.backends[id].allocate, memory)
        return frame


def prepare(history: History, tensors: Mapping[str, Datum], backends: Backends) -> Program:
    """The program of the last graph, which is placed and has its transfers."""
    graph = history[-1][1]
    verify(graph)
    jobs: tuple[Job, ...] = ()
    if backends.config.executor == "linear":
        partitions = [tuple(nodes) for _, nodes in itertools.groupby(graph.nodes, lambda node: node.backend)]
    else:
        graph, jobs = cut_into_jobs(graph)
        history += (("jobs", graph),)
        partitions = [graph.nodes[job.start : job.stop] for job in jobs]
    memory = plan_memory(graph, backends, horizons(jobs) if jobs else range(len(graph.nodes)))
    executables = tuple(
        _ask(backends, str(nodes[0].backend), backends[nodes[0].backend].prepare, Partition(nodes, memory, graph))
        for nodes in partitions
    )
    stage = Stage(history, tensors, memory, partial(_describe, executables))
    program = Program(stage, memory, executables, jobs, backends)
    if memory.devices:  # so that a device without room is found now, when its nodes can still go elsewhere
        program.frames.append(program.new_frame())
    return program


def _ask[A, T](backends: Backends, id: str, method: Callable[[A], T], argument: A) -> T:
    try:
        return backends.lease(id).in_turn(method)(argument)
    except BackendUnavailableError as error:
        raise BackendFailedError(id, str(error)) from error
    except Error, MemoryError:
        raise
    except Exception as error:
        raise Error(f'backend "{id}" failed in {method.__name__}: {error!r}') from error


def _describe(executables: Iterable[Executable], index: int) -> str:
    for executable in executables:
        if index < len(executable.partition.nodes):
            break
        index -= len(executable.partition.nodes)
    return executable.describe(index)
