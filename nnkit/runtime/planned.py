"""A stretch, compiled for one set of shapes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nnkit.backends.pool import Backends
from nnkit.compiler.pipeline import compile_graph
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.trace import Trace
from nnkit.frontends.source import Datum, leaves, map_leaves
from nnkit.ir import Array, Node, Value
from nnkit.ir.dtypes import is_float
from nnkit.ir.limits import require_memory
from nnkit.ir.primitives.movement import VIEWS
from nnkit.runtime.executor import Executor
from nnkit.runtime.fetch import Recipe
from nnkit.runtime.record import Record
from nnkit.runtime.shortcut import Shortcut, shortcut
from nnkit.runtime.state import State

_BYTES_A_NODE = 4096
"""What a plan's Python objects weigh, which for a large model is more than its arena."""

_NEVER_ROUND = VIEWS | {"concat", "gather", "pad", "host", "random", "where", "cast", "max", "min", "eq", "lt", "le"}


class Planned:
    """It takes and gives data by position, so that a twin of its stretch can run it too."""

    def __init__(self, stretch: Stretch, trace: Trace, backends: Backends) -> None:
        self.stretch = stretch
        self.incoming = [trace.incoming[name] for name in stretch.reads]
        graph, self._outgoing = trace.close(stretch.reads, stretch.results)
        program = compile_graph(graph, trace.tensors, backends, execute=Executor)
        fresh = program.memory.external[len(graph.inputs) :]
        require_memory(program.memory.size + sum([value.nbytes for value in fresh]), "a run with these shapes")
        self.executor, self.stage = Executor(program), program.stage
        self.nbytes = program.memory.size + _BYTES_A_NODE * len(graph.nodes)
        self._outputs = graph.outputs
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
            stretch, final = self.stretch, dict(zip(self._outputs, self.stage.graph.outputs))
            results = dict(zip(stretch.results, map_leaves(lambda value: final.get(value, value), self._outgoing)))
            ends = [(name, results.get(name)) for name in outputs]
            self._shortcut = shortcut(self.executor, dict(zip(stretch.reads, self.incoming)), ends, state)
        return self._shortcut

    def run(self, incoming: Sequence[Any], record: Record) -> list[Datum]:
        places = self._places
        tensors = incoming if places is not None else [value for datum in incoming for value in leaves(datum)]
        inputs = [value.data for value in tensors if not value.constant]
        outputs = self._observed(inputs, record) if record.is_watched else self.executor.run(inputs)
        if places is None:
            results = {value: value.holding(array) for value, array in zip(self._outputs, outputs)}
            return [map_leaves(lambda value: results.get(value, value), datum) for datum in self._outgoing]
        outgoing = self._outgoing.copy()
        for at, value, place in places:
            outgoing[at] = value.holding(outputs[place])
        return outgoing

    def _observed(self, inputs: Sequence[Array], record: Record) -> list[Array]:
        stage = self.stage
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
        return outputs


def _is_exact(node: Node) -> bool:
    op = node.attrs["formula"].op if node.op == "elementwise" else node.attrs.get("kind", node.op)
    if node.op == "elementwise" and len(node.attrs["formula"].ops) > 1:
        return False
    return op in _NEVER_ROUND or not any(is_float(value.dtype) for value in (*node.inputs, *node.outputs))
