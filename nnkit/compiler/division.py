"""Dividing a stretch whose shapes keep changing, so that most of it keeps its plans.

When a model decodes text, each token meets a longer cache, but only the attention in each layer depends on that. Two
traces show which nodes do. The others form *steady* pieces, which are compiled once. The *varying* pieces between them
are small, and those of repeated layers are *twins*, which share one plan.

Each piece is still compiled for the shapes that it meets, so a poor division costs time, and is never wrong.
"""

from collections import Counter
from collections.abc import Hashable, Mapping

from nnkit.compiler.directives import Directives
from nnkit.compiler.stretches import Stretch
from nnkit.compiler.trace import signature
from nnkit.frontends.source import Datum, SourceNode
from nnkit.ir import Graph, Value
from nnkit.ir.primitive import multiply_adds


def divide(stretch: Stretch, before: Mapping[str, Datum], now: Mapping[str, Datum], graph: Graph) -> list[Stretch]:
    """The pieces in order, or none if most of the arithmetic varies. `graph` is the trace that `now` comes from."""
    changed = {name for name, datum in now.items() if not _alike(datum, before.get(name))}
    varying = {node for node in stretch.nodes if not changed.isdisjoint(node.reads)}
    work: Counter[str] = Counter()
    for step in graph.nodes:
        work[step.sources[0]] += multiply_adds(step)
    if 2 * sum(work[node.name] for node in stretch.nodes if node not in varying) <= work.total():
        return []

    groups: list[tuple[bool, list[SourceNode]]] = []
    for varies, nodes in _alternating(stretch, varying):
        varies = varies or not any(work[node.name] for node in nodes)  # too little to be worth two more borders
        if varies and groups and groups[-1][0]:
            groups[-1][1].extend(nodes)
        else:
            groups.append((varies, nodes))

    # What several varying pieces read, such as a mask, is set apart, or the piece that makes it would have no twin.
    pieces: list[list[SourceNode]] = []
    shared: set[str] = set()
    for varies, nodes in reversed(groups):
        own: list[SourceNode] = []
        common: list[SourceNode] = []
        for node in reversed(nodes):
            if varies and not shared.isdisjoint(node.outputs):
                common.append(node)
                shared.update(node.reads)
            else:
                own.append(node)
        shared.update(name for node in own if varies for name in node.reads if name in changed)
        pieces += [part[::-1] for part in (own, common) if part]
    return stretch.cut(pieces[::-1])


def _alike(a: Datum, b: Datum) -> bool:
    """Only a forecast: a large constant is a new object in each trace, so its type has to stand for it."""
    if isinstance(a, Value) and isinstance(b, Value) and a.key is a:
        return (a.dtype, a.shape) == (b.dtype, b.shape)
    return signature(a) == signature(b)


def _alternating(stretch: Stretch, varying: set[SourceNode]) -> list[tuple[bool, list[SourceNode]]]:
    """The fewest groups that are steady and varying by turns, with each node as late as its readers allow."""
    either = stretch.on_weights_alone()
    first_read: dict[str, int] = {}  # groups count from the end, and the odd ones vary
    groups: dict[int, list[SourceNode]] = {}
    for node in reversed(stretch.nodes):
        group = max([first_read.get(name, 0) for name in node.outputs], default=0)
        group += node not in either and group % 2 != (node in varying)
        groups.setdefault(group, []).append(node)
        for name in node.reads:
            first_read[name] = max(first_read.get(name, 0), group)
    return [(group % 2 == 1, groups[group][::-1]) for group in sorted(groups, reverse=True)]


def structure(stretch: Stretch, directives: Directives) -> Hashable:
    """Equal for twins: stretches that differ only in names, so that the same inputs give the same results."""
    places: dict[str, Hashable] = {"": None, **{name: value.key for name, value in stretch.initializers.items()}}
    places.update({name: place for place, name in enumerate(stretch.reads)})
    parts: list[Hashable] = []
    for node in stretch.nodes:
        parts.append((node.meaning, directives.of(node), *[places[name] for name in node.inputs]))
        for index, name in enumerate(node.outputs):
            if name and name not in stretch.given:
                places[name] = len(parts), index
    return *parts, tuple([places[name] for name in stretch.results])
