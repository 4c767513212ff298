"""A stretch, compiled for one set of shapes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.backends.pool import Backends
from nnkit.compiler.pipeline import compile_graph
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.trace import Trace
from nnkit.frontends.source import Datum, leaves, map_leaves
from nnkit.ir import Array, Graph, Node, Value
from nnkit.ir.dtypes import is_float
from nnkit.ir.limits import require_memory
from nnkit.ir.primitives.movement import VIEWS
from nnkit.runtime.executor import Executor, dense
from nnkit.runtime.fetch import Recipe
from nnkit.runtime.record import Record
from nnkit.runtime.shortcut import Shortcut, shortcut
from nnkit.runtime.state import State

_BYTES_A_NODE = 4096
"""What a plan's Python objects weigh, which for a large model is more than its arena."""

# The least that a plan counts for in the cache, which so holds 128 of a whole graph, or many more of small parts.
WHOLE_PLAN_BYTES, PART_PLAN_BYTES = 2 << 20, 128 << 10

_NEVER_ROUND = VIEWS | {
    "concat",
    "gather",
    "set",
    "pad",
    "host",
    "random",
    "where",
    "cast",
    "max",
    "min",
    "eq",
    "lt",
    "le",
}


class Compiled:
    """A traced graph, ready to run. `tensors` are the source tensors in it."""

    def __init__(self, graph: Graph, tensors: Mapping[str, Datum], backends: Backends) -> None:
        program = compile_graph(graph, tensors, backends, execute=Executor)
        fresh = program.memory.external[len(graph.inputs) :]
        require_memory(program.memory.size + sum([value.nbytes for value in fresh]), "a run with these shapes")
        self.executor, self.stage = Executor(program), program.stage
        self.nbytes = program.memory.size + _BYTES_A_NODE * len(graph.nodes)
        self.inputs, self.outputs = graph.inputs, graph.outputs
        if folder := backends.config.graph_dot_dump:
            from nnkit.views.dot import dump_stage

            dump_stage(self.stage, folder)

    def execute(self, inputs: Sequence[Array], record: Record) -> list[Array]:
        if not record.is_watched:
            return self.executor.run(inputs)
        self.watch(record, external := [*map(dense, inputs), *self.executor.fresh()])
        return self.executor.results(external)

    def watch(self, record: Record, external: Sequence[Array]) -> None:
        """`Executor.fill`, with the times and tensors that the record asks for."""
        stage = self.stage
        stamps = None if record.timings is None else np.zeros((len(stage.graph.nodes), 2), np.int64)
        if wanted := {name: stage.tensors[name] for name in record.wanted if name in stage.tensors}:
            recipe = Recipe(stage, [value for datum in wanted.values() for value in leaves(datum)])
            copies: dict[Value, Any] = dict.fromkeys(recipe.survivors)
            self.executor.fill(external, copies, stamps)
            arrays = recipe.complete(copies)
            for name, datum in wanted.items():
                record.fetched[name] = map_leaves(lambda v: v.data if v.constant else arrays[v], datum)
                if not recipe.recomputed.isdisjoint(leaves(datum)):
                    record.recomputed.add(name)
        else:
            self.executor.fill(external, None, stamps)
        if record.timings is not None and stamps is not None:
            record.timings.add(stage.steps, stamps)


class Planned(Compiled):
    """It takes and gives data by position, so that a twin of its stretch can run it too."""

    def __init__(self, stretch: Stretch, trace: Trace, backends: Backends) -> None:
        self.stretch = stretch
        self.incoming = [trace.incoming[name] for name in stretch.reads]
        graph, self._outgoing = trace.close(stretch.reads, stretch.results)
        super().__init__(graph, trace.tensors, backends)
        self._shortcut: Shortcut | None = None
        places = {value: place for place, value in enumerate(graph.outputs)}
        self._places: list[tuple[int, Value, int]] | None = None
        if all(isinstance(datum, Value) for datum in (*self.incoming, *self._outgoing)):
            self._places = [(at, v, places[v]) for at, v in enumerate(self._outgoing) if v in places]

    @cached_property
    def is_exact(self) -> bool:
        """Whether it only moves, compares and counts, so that every backend gives the same bits, fused or not."""
        return all(map(_is_exact, self.stage.history[0][1].nodes))

    def shortcut(self, outputs: Sequence[str], state: State | None) -> Shortcut:
        """For a plan of a whole model, which has these outputs."""
        if self._shortcut is None or state:
            stretch, final = self.stretch, dict(zip(self.outputs, self.stage.graph.outputs))
            results = dict(zip(stretch.results, map_leaves(lambda value: final.get(value, value), self._outgoing)))
            ends = [(name, results.get(name)) for name in outputs]
            self._shortcut = shortcut(self.executor, dict(zip(stretch.reads, self.incoming)), ends, state)
        return self._shortcut

    def run(self, incoming: Sequence[Any], record: Record) -> list[Datum]:
        places = self._places
        tensors = incoming if places is not None else [value for datum in incoming for value in leaves(datum)]
        inputs = [value.data for value in tensors if not value.constant]
        outputs = self.execute(inputs, record)
        if places is None:
            results = {value: value.holding(array) for value, array in zip(self.outputs, outputs)}
            return [map_leaves(lambda value: results.get(value, value), datum) for datum in self._outgoing]
        outgoing = self._outgoing.copy()
        for at, value, place in places:
            outgoing[at] = value.holding(outputs[place])
        return outgoing


def _is_exact(node: Node) -> bool:
    op = node.attrs["formula"].op if node.op == "elementwise" else node.attrs.get("kind", node.op)
    if node.op == "elementwise" and len(node.attrs["formula"].ops) > 1:
        return False
    return op in _NEVER_ROUND or not any(is_float(value.dtype) for value in (*node.inputs, *node.outputs))
