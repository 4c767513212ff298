"""Recording source nodes as a graph, for inputs of known shape."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence

from nnkit.compiler.directives import Directives
from nnkit.frontends.source import Datum, Scope, SourceGraph, SourceNode, build, leaves, map_leaves
from nnkit.ir import Graph, Value
from nnkit.ir.recorder import Recorder, TraceBreak


class Trace:
    """The graph of as many of `nodes` as can be recorded; `length` says how many that is.

    `incoming` is what they read from earlier nodes: its constants are taken as such, and the rest become the graph's
    inputs. The tensors named in `given` are among them, and no node's result takes their place.
    """

    def __init__(
        self,
        nodes: Sequence[SourceNode],
        incoming: Mapping[str, Datum],
        initializers: Mapping[str, Value],
        given: Collection[str],
        directives: Directives,
    ) -> None:
        self._g = Recorder()
        self._directives = directives
        self._given = given
        self.incoming = {name: _placeholders(datum, name) for name, datum in incoming.items()}
        self._scope: dict[str, Datum] = {**initializers, **self.incoming}
        self.tensors: dict[str, Datum] = {}
        """All that the nodes compute, those of inlined subgraphs included."""
        self.length = 0
        with self._g:
            for node in nodes:
                recorded, named = len(self._g.nodes), len(self.tensors)
                try:
                    self._record(node, self._scope)
                except TraceBreak:
                    del self._g.nodes[recorded:]
                    while len(self.tensors) > named:
                        self.tensors.popitem()
                    break
                self.length += 1

    def _record(self, node: SourceNode, scope: Scope) -> None:
        self._directives.stamp(self._g, node)
        for name, datum in zip(node.outputs, build(self._g, node, scope, self._inline)):
            if name and name not in self._given:
                scope[name] = self.tensors[name] = datum

    def _inline(self, graph: SourceGraph, arguments: Scope) -> list[Datum]:
        scope: Scope = ChainMap(arguments, dict(graph.initializers))
        for node in graph.nodes:
            self._record(node, scope)
        return [scope[name] for name in graph.outputs]

    def close(self, reads: Iterable[str], results: Iterable[str]) -> tuple[Graph, dict[str, Datum]]:
        """The graph from the tensors in `reads` to those in `results`, and the data that the latter stand for.

        A result that is known already is a constant there, and no output of the graph.
        """
        g = self._g
        inputs = [value for name in reads for value in leaves(self.incoming[name]) if not value.constant]
        outgoing = {name: map_leaves(lambda v: g.folded(v) if g.known(v) else v, self._scope[name]) for name in results}
        outputs = dict.fromkeys(value for datum in outgoing.values() for value in leaves(datum) if not value.constant)
        return g.graph(inputs, outputs), outgoing


def _placeholders(datum: Datum, name: str) -> Datum:
    result: Datum = map_leaves(lambda v: v if v.constant else Value(v.dtype, v.shape, name), datum)
    return result
