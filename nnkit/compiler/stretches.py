"""Stretches: the sets of source nodes that are compiled as one graph, and how one is cut round its breaks."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain

from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.ir import Value

_LONGEST_REST = 4096
"""Each break has all that waits for it traced again. With this bound, a chain of breaks still takes linear time."""


class Stretch:
    """Nodes in an order that can be run, and the names that cross their border.

    `kept` are the tensors that something after them needs. `given` are those that the caller supplies, so that no
    node's result takes their place.
    """

    def __init__(
        self,
        nodes: Iterable[SourceNode],
        initializers: Mapping[str, Value],
        kept: Container[str],
        given: frozenset[str],
    ) -> None:
        self.nodes, self.given = tuple(nodes), given
        made = dict.fromkeys([name for node in self.nodes for name in node.outputs if name and name not in given])
        read = [name for name in dict.fromkeys(chain(*[node.reads for node in self.nodes])) if name not in made]
        self.initializers = {name: initializers[name] for name in read if name in initializers}
        self.reads = tuple([name for name in read if name not in initializers])
        """What it takes from the graph's inputs and from earlier nodes."""
        self.results = tuple([name for name in made if name in kept])
        self.spent = tuple([name for name in self.reads if name not in kept])
        """The reads that nothing later needs."""

    @staticmethod
    def whole(graph: SourceGraph, given: frozenset[str]) -> Stretch:
        """Its results are in the order of the graph's outputs."""
        initializers = {name: value for name, value in graph.initializers.items() if name not in given}
        stretch = Stretch(graph.nodes, initializers, set(graph.outputs), given)
        results = set(stretch.results)
        stretch.results = tuple([name for name in dict.fromkeys(graph.outputs) if name in results])
        return stretch

    @staticmethod
    def turn(graph: SourceGraph) -> Stretch:
        """A loop's body. It reads all its inputs and then all its captures, since any of them may be an output."""
        stretch = Stretch.whole(graph, frozenset())
        stretch.reads, stretch.initializers = (*graph.inputs, *graph.captures), dict(graph.initializers)
        return stretch

    def cut(self, groups: Sequence[Iterable[SourceNode]]) -> list[Stretch]:
        """A stretch for each group of its nodes. One after another, they do what this one does."""
        kept = {*self.reads, *self.results}.difference(self.spent)
        parts = []
        for nodes in reversed(groups):
            parts.append(Stretch(nodes, self.initializers, kept, self.given))
            kept.update(parts[-1].reads)
        return parts[::-1]

    def on_weights_alone(self) -> set[SourceNode]:
        """The nodes that read only initializers and each other. Cut off from their reader, they would be folded to
        floats before a pass could see that the weights are quantised."""
        fixed, found = set(self.initializers), set()
        for node in self.nodes:
            if node.reads and fixed.issuperset(node.reads):
                found.add(node)
                fixed.update(name for name in node.outputs if name not in self.given)
        return found

    def cut_round(self, recorded: Sequence[SourceNode], breaks: Sequence[SourceNode]) -> list[Stretch]:
        """What comes before the breaks, the breaks, and then the stretches that wait for them."""
        movable = self.on_weights_alone()
        needed = {*self.results, *(name for node in breaks for name in node.reads)}
        before = []
        for node in reversed(recorded):
            if node not in movable or not needed.isdisjoint(node.outputs):
                before.append(node)
                needed.update(node.reads)
        done = {*before, *breaks}
        rest = [node for node in self.nodes if node not in done]
        chunks = [rest[start : start + _LONGEST_REST] for start in range(0, len(rest), _LONGEST_REST)]
        return self.cut([before[::-1], breaks, *chunks])
