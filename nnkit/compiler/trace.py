"""Recording source nodes as a graph, for inputs of known shape."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from nnkit.compiler.directives import Directives
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.turns import Assumer
from nnkit.frontends.source import Datum, Scope, SourceGraph, SourceNode, build, leaves, map_leaves
from nnkit.ir import Array, Graph, Value
from nnkit.ir.builder import Draws
from nnkit.ir.graph import SMALL
from nnkit.ir.recorder import Recorder, TraceBreak

_MOST_FOLDS = 8192


class Folds:
    """What nodes made of small constants. Half of an exported transformer is such arithmetic on shapes, and it repeats
    from layer to layer and from trace to trace."""

    def __init__(self, directives: Directives) -> None:
        self._directives = directives
        self._results: dict[Hashable, Sequence[Datum]] = {}

    def key(self, node: SourceNode, scope: Scope) -> Hashable:
        """`None` unless the node reads only small constants."""
        inputs: list[Any] = [scope.get(name) for name in node.inputs]
        if node.subgraphs or not all(map(_is_small_constant, inputs)):
            return None
        return node.meaning, self._directives.of(node), *[value.key for value in inputs]

    def recall(self, key: Hashable) -> Sequence[Datum] | None:
        return self._results.get(key)

    def note(self, key: Hashable, results: Sequence[Datum]) -> None:
        """Only a trace may note results, since it alone knows that they are the same in every run."""
        if key and all(map(_is_small_constant, results)):
            if len(self._results) >= _MOST_FOLDS:
                self._results.clear()
            self._results[key] = results


class Trace:
    """The graph of all those nodes of a stretch that can be recorded.

    `incoming` is what the stretch reads: its constants are taken as such, and the rest become the graph's inputs.
    When `assuming`, their contents answer what would else be a break (see `nnkit.compiler.turns`).
    """

    def __init__(
        self,
        stretch: Stretch,
        incoming: Sequence[Datum],
        directives: Directives,
        folds: Folds,
        draws: Draws,
        *,
        assuming: bool = False,
    ) -> None:
        self._directives, self._folds = directives, folds
        self.incoming = dict(zip(stretch.reads, map(_placeholders, incoming, stretch.reads)))
        self.assumed: dict[Value, Array] = {}
        given = dict(zip(stretch.reads, incoming))
        self._g = Assumer(contents(self.incoming, given), self.assumed) if assuming else Recorder()
        self._g.draws = draws
        self._scope: dict[str, Datum] = {**stretch.initializers, **self.incoming}
        self.tensors: dict[str, Datum] = {}
        """All that the nodes compute, those of inlined subgraphs included."""
        self.recorded: list[SourceNode] = []
        self.breaks: list[SourceNode] = []
        """The nodes that need a value which only a run of the recorded ones can give."""
        self.waiting: list[SourceNode] = []
        """The nodes that need the results of those."""
        with self._g:
            self._record_all(stretch.nodes, stretch.given)

    def _record_all(self, nodes: Iterable[SourceNode], given: Collection[str]) -> None:
        missing: set[str] = set()
        for node in nodes:
            if missing and not missing.isdisjoint(node.reads):
                self.waiting.append(node)
                missing.update(name for name in node.outputs if name not in given)
                continue
            emitted, named = len(self._g.nodes), len(self.tensors)
            try:
                self._record(node, self._scope, given)
            except TraceBreak:
                del self._g.nodes[emitted:]
                while len(self.tensors) > named:
                    self.tensors.popitem()
                self.breaks.append(node)
                missing.update(name for name in node.outputs if name not in given)
            else:
                self.recorded.append(node)

    def _record(self, node: SourceNode, scope: Scope, given: Collection[str]) -> None:
        for name, datum in zip(node.outputs, self._results(node, scope)):
            if name and name not in given:
                scope[name] = self.tensors[name] = datum

    def _results(self, node: SourceNode, scope: Scope) -> Sequence[Datum]:
        key = self._folds.key(node, scope)
        if folded := self._folds.recall(key):
            return folded
        self._directives.stamp(self._g, node)
        results = build(self._g, node, scope, self._inline)
        self._folds.note(key, results)
        return results

    def _inline(self, graph: SourceGraph, arguments: Scope) -> list[Datum]:
        scope: Scope = {**graph.initializers, **arguments}
        for node in graph.nodes:
            self._record(node, scope, ())
        return [scope[name] for name in graph.outputs]

    def close(self, reads: Iterable[str], results: Iterable[str]) -> tuple[Graph, list[Datum]]:
        """The graph from the tensors in `reads` to those in `results`, and the data that the latter stand for.

        A result that is known already is a constant there, and no output of the graph. What was assumed is one.
        """
        g = self._g
        inputs = [value for name in reads for value in leaves(self.incoming[name]) if not value.constant]
        outgoing = [map_leaves(lambda v: g.folded(v) if g.known(v) else v, self._scope[name]) for name in results]
        outputs = dict.fromkeys(value for datum in outgoing for value in leaves(datum) if not value.constant)
        return g.graph(inputs, outputs | dict.fromkeys(self.assumed)), outgoing


def _is_small_constant(datum: Datum) -> bool:
    return isinstance(datum, Value) and datum.constant and datum.size <= SMALL


def _placeholders(datum: Datum, name: str) -> Datum:
    result: Datum = map_leaves(lambda v: v if v.constant else Value(v.dtype, v.shape, name), datum)
    return result


def contents(placeholders: Mapping[str, Datum], data: Mapping[str, Datum]) -> dict[Value, Array]:
    """The array for each input of a trace."""
    pairs = zip(leaves([*placeholders.values()]), leaves([data[name] for name in placeholders]))
    return {placeholder: value.data for placeholder, value in pairs if not placeholder.constant}


def signature(datum: Datum) -> Hashable:
    """All of a datum that a trace can depend on."""
    if isinstance(datum, Value):
        return datum.key if datum.constant else (datum.dtype, datum.shape)
    return None if datum is None else tuple(map(signature, datum))
