"""Running a source graph as compiled stages, with the nodes that cannot be compiled evaluated between them.

A node whose function needs a value that only a run can give is a *break*. The nodes between two breaks are a *stretch*,
which is compiled once for each set of shapes that it meets.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnkit.backends.pool import Backends
from nnkit.compiler.directives import Directives
from nnkit.compiler.pipeline import check_passes, compile_graph
from nnkit.compiler.plan import Stage
from nnkit.compiler.trace import Trace
from nnkit.config import Config
from nnkit.frontends.source import Datum, Scope, SourceGraph, build, leaves, map_leaves
from nnkit.ir import Value
from nnkit.runtime.dispatch import Dispatcher
from nnkit.runtime.executor import Executor
from nnkit.runtime.fetch import Recipe
from nnkit.runtime.interpreter import Dispatch, Interpreter, computed, on_numpy
from nnkit.runtime.recent import Recent
from nnkit.runtime.record import Record

PLANS_AT_SIGHT = 4
"""A stretch is compiled for this many sets of shapes as soon as it meets them; after that, only for one that recurs."""

RECURRENCE_WINDOW = 16
"""Shapes recur if they are among this many that last had no plan."""

DISABLED = "disable_compile is set, so the interpreter runs the model as written"
CHANGING = "the shapes keep changing, so nodes are evaluated one by one until a shape recurs"


class Context:
    """What all the graphs of one session share."""

    def __init__(self, graph: SourceGraph, config: Config) -> None:
        self.config = config
        self.directives = Directives(graph, config)
        self.backends = None if config.disable_compile else Backends(config)
        self.dispatch: Dispatch = on_numpy
        if self.backends:
            check_passes(config, self.backends)
            self.dispatch = Dispatcher(self.backends)
        self.plans: Recent[Hashable, Planned] = Recent(512)
        self.lock = threading.RLock()


@dataclass(frozen=True, eq=False)
class Planned:
    """A stretch, compiled for one set of shapes."""

    executor: Executor
    reads: tuple[str, ...]
    outgoing: Mapping[str, Datum]
    stop: int

    def run(self, scope: Scope, record: Record) -> None:
        stage = self.executor.stage
        record.ran(stage)
        inputs = [value.data for name in self.reads for value in leaves(scope[name]) if not value.constant]
        stamps = None if record.timings is None else np.zeros((len(stage.graph.nodes), 2), np.int64)
        if wanted := {name: stage.tensors[name] for name in record.wanted if name in stage.tensors}:
            recipe = Recipe(stage, [value for datum in wanted.values() for value in leaves(datum)])
            copies: dict[Value, Any] = dict.fromkeys(recipe.survivors)
            outputs = self.executor.run(inputs, copies, stamps)
            arrays = recipe.complete(copies)
            for name, datum in wanted.items():
                record.fetched[name] = map_leaves(lambda v: v.data if v.constant else arrays[v], datum)
                if not recipe.recomputed.isdisjoint(leaves(datum)):
                    record.recomputed.add(name)
        else:
            outputs = self.executor.run(inputs, None, stamps)
        if record.timings is not None and stamps is not None:
            record.timings.add(stage.steps, stamps)
        results = {value: value.holding(array) for value, array in zip(stage.history[0][1].outputs, outputs)}
        for name, datum in self.outgoing.items():
            scope[name] = map_leaves(lambda value: results.get(value, value), datum)


@dataclass(eq=False)
class Stretch:
    start: int
    stop: int
    reads: tuple[str, ...]
    """What it takes from earlier nodes."""
    results: tuple[str, ...]
    """What later nodes take from it."""
    planned: int = 0
    unplanned: deque[Hashable] = field(default_factory=lambda: deque(maxlen=RECURRENCE_WINDOW))

    def deserves_plan(self, key: Hashable) -> bool:
        if self.planned < PLANS_AT_SIGHT or key in self.unplanned:
            self.planned += 1
            return True
        self.unplanned.append(key)
        return False


def signature(datum: Datum) -> Hashable:
    """All that a trace can depend on."""
    if isinstance(datum, Value):
        return datum.key if datum.constant else (datum.dtype, datum.shape)
    return None if datum is None else tuple(map(signature, datum))


class Runner:
    """`given` names the initializers and computed tensors that the caller supplies instead."""

    def __init__(self, graph: SourceGraph, context: Context, given: frozenset[str] = frozenset()) -> None:
        self.graph, self.context, self.given = graph, context, given
        self._initializers = {name: value for name, value in graph.initializers.items() if name not in given}
        self._last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.reads}
        self._last_read.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
        self._breaks: set[int] = set()
        self._stretches: dict[int, Stretch] = {}
        self._inner: dict[SourceGraph, Runner] = {}

    def run(self, arguments: Mapping[str, Datum], record: Record) -> list[Datum]:
        scope: Scope = {**self._initializers, **arguments}
        position, end = 0, len(self.graph.nodes)
        if self.context.backends is None:
            record.reasons[DISABLED] = None
            position = self._evaluate(0, end, scope, record)
        while position < end:
            if position in self._breaks:
                position = self._evaluate(position, position + 1, scope, record)
            elif planned := self.plan(position, scope):
                planned.run(scope, record)
                position = planned.stop
                for name in planned.reads:
                    if self._last_read[name] < position:
                        del scope[name]
            elif position not in self._breaks:
                record.reasons[CHANGING] = None
                position = self._evaluate(position, self._stretch(position).stop, scope, record)
        return [scope[name] for name in self.graph.outputs]

    def _stretch(self, start: int) -> Stretch:
        stretch = self._stretches.get(start)
        if stretch is None:
            end = len(self.graph.nodes)
            stop = next((index for index in range(start, end) if index in self._breaks), end)
            nodes = self.graph.nodes[start:stop]
            made = dict.fromkeys(name for node in nodes for name in node.outputs if name and name not in self.given)
            read = dict.fromkeys(name for node in nodes for name in node.reads)
            reads = tuple(name for name in read if name not in made and name not in self._initializers)
            results = tuple(name for name in made if self._last_read.get(name, -1) >= stop)
            stretch = self._stretches[start] = Stretch(start, stop, reads, results)
        return stretch

    def plan(self, start: int, scope: Mapping[str, Datum], *, insist: bool = False) -> Planned | None:
        """The compiled stretch from `start`, unless it starts with a break or is not worth compiling."""

        def key_of(stretch: Stretch) -> Hashable:
            return stretch, *[signature(scope[name]) for name in stretch.reads]

        context = self.context
        if planned := context.plans.get(key_of(self._stretch(start))):
            return planned
        with context.lock:
            stretch = self._stretch(start)
            if (planned := context.plans.get(key_of(stretch))) or not (
                insist or stretch.deserves_plan(key_of(stretch))
            ):
                return planned
            trace = self._trace(stretch, scope)
            if trace.length < stretch.stop - start:
                self._breaks.add(start + trace.length)
                del self._stretches[start]
                if not trace.length:
                    return None
                stretch = self._stretch(start)
            assert context.backends
            graph, outgoing = trace.close(stretch.reads, stretch.results)
            program = compile_graph(graph, trace.tensors, context.backends, execute=Executor)
            planned = Planned(Executor(program), stretch.reads, outgoing, stretch.stop)
            # A plan's Python objects weigh something too, and for a large model more than its arena.
            context.plans.put(key_of(stretch), planned, program.memory.size + 4096 * len(graph.nodes))
            self._dump(program.stage)
            return planned

    def _trace(self, stretch: Stretch, scope: Mapping[str, Datum]) -> Trace:
        nodes = self.graph.nodes[stretch.start : stretch.stop]
        incoming = {name: scope[name] for name in stretch.reads}
        return Trace(nodes, incoming, self._initializers, self.given, self.context.directives)

    def preview(self, scope: Mapping[str, Datum]) -> Trace:
        """The trace from the first node, without compiling it."""
        return self._trace(self._stretch(0), scope)

    def _dump(self, stage: Stage) -> None:
        if folder := self.context.config.graph_dot_dump:
            from nnkit.views.dot import dump_stage

            dump_stage(stage, folder)

    def _evaluate(self, start: int, stop: int, scope: Scope, record: Record) -> int:
        context = self.context

        def call(graph: SourceGraph, arguments: Scope) -> list[Datum]:
            if graph not in self._inner:
                self._inner[graph] = Runner(graph, context)
            # A loop's counter and first state are constants, but one plan must serve every turn.
            arguments.update({name: map_leaves(computed, arguments[name]) for name in graph.inputs})
            return self._inner[graph].run(arguments, record)

        with Interpreter(context.dispatch, record) as g:
            for position in range(start, stop):
                node = self.graph.nodes[position]
                context.directives.stamp(g, node)
                g.log, g.saw_data = record.log_for(node), False
                for name, datum in zip(node.outputs, build(g, node, scope, call)):
                    if name in record.wanted:
                        record.fetched[name] = map_leaves(lambda value: value.data, datum)
                    if name in self._last_read and name not in self.given:
                        scope[name] = map_leaves(computed, datum) if g.saw_data else datum
                for name in node.reads:
                    if self._last_read[name] == position:
                        del scope[name]
        return stop
