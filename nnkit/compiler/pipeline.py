"""The compiler's stages in order, from a traced graph to a program that an executor can run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from nnkit.backends.pool import Backends
from nnkit.compiler.placement import place, refusal
from nnkit.compiler.program import BackendFailedError, History, Program, prepare
from nnkit.compiler.subgraphs import group_subgraphs
from nnkit.compiler.transfers import insert_transfers
from nnkit.compiler.trials import Runnable
from nnkit.config import Config
from nnkit.errors import ConfigError, Error, suggest
from nnkit.frontends.source import Datum
from nnkit.ir import Graph, Node
from nnkit.ir.rewrite import Pass
from nnkit.ir.verify import verify
from nnkit.passes import PASSES, fusion_passes

_registered: dict[str, Pass] = {}


def register_pass(step: Pass) -> None:
    """Adds a pass to all later compiles, just before placement. It replaces one registered under the same name."""
    if not isinstance(step, Pass):
        raise ConfigError("register_pass takes a Pass(name, function from graph to graph)")
    if step.name not in _registered and step.name in [known.name for known in all_passes()]:
        raise ConfigError(f'"{step.name}" is the name of a built-in pass; choose another')
    _registered[step.name] = _checked(step)


def deregister_pass(name: str) -> None:
    if _registered.pop(name, None) is None:
        raise ConfigError(f'no pass "{name}" is registered. {suggest(name, _registered)}')


def _checked(step: Pass) -> Pass:
    """A user's pass, whose faults are reported under its name before they reach a kernel."""

    def run(graph: Graph) -> Graph:
        try:
            result = step.run(graph)
            verify(result)
            before, after = ([(v.dtype, v.shape) for v in each.outputs] for each in (graph, result))
            if result.inputs != graph.inputs or before != after:
                raise Error("it changed the graph's inputs, or the types of its outputs")
        except Exception as error:
            raise Error(f'pass "{step.name}" failed: {error!r}') from error
        return result

    return replace(step, run=run)


def late_passes(backends: Backends | None) -> list[Pass]:
    """Those that follow placement: fusion, within a backend that accepts the result, then the backends' own."""

    def accepts(node: Node) -> bool:
        assert backends
        return backends[node.backend].fuses and not refusal(backends[node.backend], node)

    own = [step for lease in backends.leases.values() for step in lease.backend.passes] if backends else []
    return [*fusion_passes(accepts), *own]


def all_passes(backends: Backends | None = None) -> list[Pass]:
    """Every pass that `disabled_passes` can name, in order."""
    return [*PASSES, *_registered.values(), *late_passes(backends)]


def check_passes(config: Config, backends: Backends) -> None:
    names = [step.name for step in all_passes(backends)]
    for name in config.disabled_passes:
        if name not in names:
            raise ConfigError(f'option disabled_passes: there is no pass "{name}". {suggest(name, names)}')


def compile_graph(
    graph: Graph,
    tensors: Mapping[str, Datum],
    backends: Backends,
    *,
    optimise: bool = True,
    execute: Callable[[Program], Runnable] | None = None,
) -> Program:
    """Only with `execute` can the measured scheduler time anything.

    If a backend fails as it is given its nodes or asked for memory, they are placed again without it.
    """
    history = _run([*PASSES, *_registered.values()] if optimise else (), (("trace", graph),), backends.config)
    while True:
        try:
            graph = history[-1][1]
            if backends.config.scheduler == "measured":
                graph = _measure(graph, backends, execute)
            program = prepare(history + _lower(graph, backends, optimise), tensors, backends)
        except BackendFailedError as failure:
            backends.drop(failure.id, failure.cause)
        else:
            backends.used.update({str(node.backend): None for node in program.stage.graph.nodes})
            return program


def _run(passes: Iterable[Pass], history: History, config: Config) -> History:
    for step in passes:
        if step.name not in config.disabled_passes:
            history += ((step.name, step.run(history[-1][1])),)
    return history


def _lower(graph: Graph, backends: Backends, optimise: bool = True) -> History:
    """Placement, and all that depends on it."""
    history: History = (("placement", place(graph, backends)),)
    history = _run(late_passes(backends) if optimise else (), history, backends.config)
    for name, lower in (("subgraphs", group_subgraphs), ("transfers", insert_transfers)):
        if (graph := lower(history[-1][1], backends)) is not history[-1][1]:
            history += ((name, graph),)
    return history


def _measure(graph: Graph, backends: Backends, execute: Callable[[Program], Runnable] | None) -> Graph:
    from nnkit.compiler.measured import Scheduler, follow_fastest

    if execute is None:
        return follow_fastest(graph, backends)
    return Scheduler(
        backends,
        compile=lambda trial: execute(prepare(_lower(trial, backends), {}, backends)),
        prepare=lambda trial: execute(prepare((("transfers", trial),), {}, backends)),
    ).advise(graph)
