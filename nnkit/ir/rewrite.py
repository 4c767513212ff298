"""Rewriting a graph in one sweep, by a rule that looks at a node and at what produces its inputs."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from nnkit.ir.evaluate import fold, worth_folding
from nnkit.ir.graph import Graph, Node, Value
from nnkit.ir.recorder import Recorder

MAX_SOURCES = 128

Rule = Callable[["Rewriter", Node], Value | Sequence[Value] | None]
"""Builds values equal to the node's outputs and returns them, or returns `None` to keep the node."""


@dataclass(frozen=True)
class Pass:
    """A pure function from graph to graph, under the name that `disabled_passes` knows it by."""

    name: str
    run: Callable[[Graph], Graph]
    help: str = ""


class Rewriter(Recorder):
    """The builder that a rule gets. What it emits inherits the sources, pin and placement of the node in hand.

    What it emits on constants alone is folded at once, so that a rule may compute new weights as it would anything.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.original = graph
        self.producers: dict[Value, Node] = {}
        self.moved: dict[Value, Value] = {}
        self._uses = dict(graph.uses)

    def add(self, node: Node) -> tuple[Value, ...]:
        if worth_folding(node) and node.op != "dequantize":  # a product may yet take those weights as integers
            return fold(node)
        uses = self._uses
        for value in node.inputs:
            uses[value] = uses.get(value, 0) + 1
        self.nodes.append(node)
        for value in node.outputs:
            self.producers[value] = node
        return node.outputs

    def producer(self, value: Value, op: str | None = None, *, only_use: bool = False) -> Node | None:
        """The node that computes a value, if it is this op and may be merged with the node in hand.

        It may if both have one pin and one backend, and it has no epilogue. `only_use` also asks that nothing else
        reads the value, so that merging leaves no work to be done twice.
        """
        node = self.producers.get(value)
        if node is None or node.epilogue or (op and node.op != op) or not self.may_merge(node):
            return None
        return None if only_use and self._uses.get(value, 0) > 1 else node

    def may_merge(self, node: Node) -> bool:
        return node.pin == self.pin and node.backend == (self.placement.backend if self.placement else None)

    def uses(self, value: Value) -> int:
        """How many node inputs and graph outputs are this value."""
        return self._uses.get(value, 0)

    def absorb(self, *nodes: Node) -> None:
        """Credits the sources of these nodes in whatever is emitted next."""
        self.sources = joined_sources(*[node.sources for node in nodes], self.sources)

    def like(self, node: Node, *inputs: Value, **attrs: object) -> Value:
        """Emits the node's primitive on other inputs, with some attributes changed."""
        return self.emit(node.op, *inputs, **{**node.attrs, **attrs})

    def sweep(self, rule: Rule, ops: Collection[str] | None) -> Graph:
        moved, producers, keep = self.moved, self.producers, self.nodes.append
        untouched = moved.keys().isdisjoint
        for node in self.original.nodes:
            if not untouched(node.inputs):
                node = node.reading(tuple([moved.get(value, value) for value in node.inputs]))
            if ops is None or node.op in ops:
                self.sources, self.pin, self.placement = node.sources, node.pin, node.placement
                if (result := rule(self, node)) is not None:
                    for old, new in zip(node.outputs, [result] if isinstance(result, Value) else result, strict=True):
                        self._replace(old, new)
                    self._release(node)
                    continue
            keep(node)
            for value in node.outputs:
                producers[value] = node
        if not moved:
            return self.original
        outputs = tuple([moved.get(value, value) for value in self.original.outputs])
        # Only what this sweep made useless goes: what was dead before is another pass's business.
        dead = [moved.get(node.output, node.output) for node in self.original.unread]
        graph = without_unused(self.original.inputs, self.nodes, outputs, dead)
        return Graph(graph.inputs, graph.nodes, outputs, {**graph.lineage, **moved})

    def _replace(self, old: Value, new: Value) -> None:
        assert old.shape == new.shape and old.dtype == new.dtype, f"{new} cannot stand for {old}"
        self.moved[old] = new
        self._uses[new] = self._uses.get(new, 0) + self._uses.get(old, 0)
        if new.name is None and old.name is not None and not new.constant:
            new.name, new.axes = old.name, old.axes
            if (turn := self.producers.get(new)) and turn.op == "transpose":
                name_input(turn)

    def _release(self, node: Node) -> None:
        """Forgets a replaced node's uses of its inputs, and those of the nodes that only it needed."""
        pending = [node]
        while pending:
            for value in pending.pop().inputs:
                self._uses[value] -= 1
                if not self._uses[value] and (source := self.producers.get(value)) and len(source.outputs) == 1:
                    pending.append(source)


def joined_sources(*groups: tuple[str, ...]) -> tuple[str, ...]:
    """The sources of a node that stands for several. Of an endless chain of merges, only the ends are kept."""
    names = tuple(dict.fromkeys(itertools.chain(*groups)))
    return names if len(names) <= MAX_SOURCES else names[: MAX_SOURCES // 2] + names[-MAX_SOURCES // 2 :]


def name_input(turn: Node) -> None:
    """Names a transpose's input after its output, so that the source tensor can be found if the transpose goes."""
    source, result = turn.inputs[0], turn.output
    if source.name is None and result.name is not None and not source.constant:
        perm = turn.attrs["perm"]
        source.name, source.axes = result.name, tuple([perm[axis] for axis in result.axes]) if result.axes else perm


def rewrite(graph: Graph, rule: Rule, ops: Collection[str] | None = None) -> Graph:
    """Offers the rule each node (of the given ops) in order. Returns the same graph if nothing changed."""
    if ops is not None and graph.ops.isdisjoint(ops):
        return graph
    with Rewriter(graph) as g:
        return g.sweep(rule, ops)


def in_turn(graph: Graph, *sweeps: Callable[[Graph], Graph]) -> Graph:
    """Several sweeps as one pass: the result has the lineage of them all."""
    lineage: dict[Value, Value | Node] = {}
    result = graph
    for sweep in sweeps:
        before, result = result, sweep(result)
        if result is not before:
            lineage.update(result.lineage)
    return graph if result is graph else Graph(result.inputs, result.nodes, result.outputs, lineage)


def without_unused(
    inputs: tuple[Value, ...], nodes: Sequence[Node], outputs: tuple[Value, ...], also: Iterable[Value] = ()
) -> Graph:
    """The graph of those nodes that the outputs, or the values in `also`, need."""
    needed = {*outputs, *also}
    kept: list[Node] = []
    lineage: dict[Value, Value | Node] = {}
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            for value in node.outputs:
                lineage[value] = node
        else:
            needed.update(node.inputs)
            kept.append(node)
    return Graph(inputs, tuple(reversed(kept)), outputs, lineage)
