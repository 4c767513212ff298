"""Loops that reduce a run of rows whose length changes with each turn, which is how torch exports an `EmbeddingBag`.

What such a turn does to each row by itself is done to all the rows instead, and so only once, ahead of the loop. The
reduction then takes the bounds as operands. No shape changes any more, and one plan serves every turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnkit.frontends.onnx.ops.slicing import within
from nnkit.frontends.source import Body, Datum, SourceGraph, SourceNode, apply, inline
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32

_KINDS = {"ReduceSum": "sum", "ReduceMean": "sum", "ReduceMax": "max", "ReduceMin": "min"}
_ROW_BY_ROW = {"Gather", "Unsqueeze", "Mul", "Cast", "Identity"}
_CHEAP = {*_KINDS, *_ROW_BY_ROW, "Slice", "If", "CastLike", "Add", "Sub", "Div", "Equal", "Greater", "Less"}
"""A turn may take both ways of a branch that has only these."""

type Chains = Mapping[str, tuple[SourceNode, ...]]
"""For each tensor that is a run of rows, the nodes from the slices to it."""


def span_substitutes(graph: SourceGraph) -> dict[SourceNode, SourceNode | None]:
    """For the nodes of a loop's body."""
    changing = {*graph.inputs, *(name for node in graph.walk() for name in node.outputs)}
    return _substitutes(graph, {}, changing)


def _substitutes(graph: SourceGraph, outer: Chains, changing: set[str]) -> dict[SourceNode, SourceNode | None]:
    chains, branches = dict(outer), dict[str, SourceNode]()
    found = dict[SourceNode, SourceNode | None]()

    def try_branch(node: SourceNode, branch: SourceNode) -> None:
        changes = {key: _substitutes(way, chains, changing) for key, way in branch.subgraphs.items()}
        if any(changes.values()):
            ways = {key: way.with_substitutes(changes[key]) for key, way in branch.subgraphs.items()}
            found[node] = replace(branch, attrs=ways, function=_both_ways)

    for node in (node for node in graph.nodes if node.inputs and node.outputs):
        before = tuple(dict.fromkeys(link for name in node.inputs for link in chains.get(name, ())))
        if node.op_type == "Slice" and len(node.inputs) > 2 and not changing.isdisjoint(node.inputs[1:3]):
            chains[node.outputs[0]] = (node,)
        elif node.op_type in _ROW_BY_ROW and before:
            sliced = [link.inputs[0] for link in before if link.op_type == "Slice"]
            if changing.isdisjoint([*sliced, *(name for name in node.inputs if name not in chains)]):
                chains[node.outputs[0]] = (*before, node)
        elif node.op_type in _KINDS and node.inputs[0] in chains:
            chain = SourceGraph((), (*chains[node.inputs[0]], node), node.outputs, {})
            found[node] = replace(node, inputs=chain.captures, attrs={}, function=partial(_reduced, chain))
        elif node.op_type in _KINDS and node.inputs[0] in branches:
            try_branch(node, _ending_in(branches[node.inputs[0]], node))
        elif node.op_type == "If" and all(inner.op_type in _CHEAP for inner in node.walk()):
            branches.update({node.outputs[0]: node} if len(node.outputs) == 1 else {})
            try_branch(node, node)
    needed, spare = set(graph.outputs), {*chains, *branches}
    for node in reversed(graph.nodes if found else ()):
        if not spare.isdisjoint(node.outputs) and needed.isdisjoint(node.outputs):
            found[node] = None
        else:
            needed.update((found.get(node) or node).reads)
    return found


def _ending_in(branch: SourceNode, reduction: SourceNode) -> SourceNode:
    """The branch, with the reduction of its result moved into each of its ways."""

    def longer(way: SourceGraph) -> SourceGraph:
        last = replace(reduction, inputs=(way.outputs[0], *reduction.inputs[1:]))
        return replace(way, nodes=(*way.nodes, last), outputs=last.outputs)

    return replace(branch, outputs=reduction.outputs, attrs={k: longer(way) for k, way in branch.subgraphs.items()})


def _both_ways(g: Builder, condition: Value, *, then_branch: Body, else_branch: Body) -> tuple[Datum, ...]:
    def either(yes: Datum, no: Datum) -> Datum:
        if isinstance(yes, Value) and isinstance(no, Value) and (yes.dtype, yes.shape) == (no.dtype, no.shape):
            return g.where(g.reshape(condition, ()), yes, no)
        return yes if g.item(condition) else no

    return tuple(map(either, then_branch(), else_branch()))


def _reduced(chain: SourceGraph, g: Builder, *inputs: Value) -> Datum:
    scope = dict(zip(chain.captures, inputs))
    *links, reduction = chain.nodes
    listed = reduction.inputs[1:]
    axes = g.ints(scope[listed[0]]) if listed else reduction.attrs.get("axes", ())
    x = _for_all_rows(g, links, dict(scope))
    if not x or not x.size or x.dtype != FLOAT32 or g.axes(axes, x.rank) != (0,):
        return inline(g)(chain, dict(scope))[0]
    start, end = (within(g, scope[name], x.shape[:1]) for name in links[0].inputs[1:3])
    y = g.emit("reduce_span", x, start, end, kind=_KINDS[reduction.op_type])
    if reduction.op_type == "ReduceMean":
        y /= g.cast(g.map("max", end - start, 1), FLOAT32)
    return y if reduction.attrs.get("keepdims", 1) else g.reshape(y, y.shape[1:])


def _for_all_rows(g: Builder, links: Sequence[SourceNode], scope: dict[str, Any]) -> Value | None:
    """What the last link would give if the slices kept every row, or `None` if that is not the same row for row."""
    first, runs = links[0].inputs, set[str]()
    rows = scope[first[0]].shape[:1]

    def keeps_rows_apart(node: SourceNode) -> bool:
        match node.op_type:
            case "Slice":
                along = all(not name or g.ints(scope[name]) == [plain] for name, plain in zip(node.inputs[3:], (0, 1)))
                return along and node.inputs[1:3] == first[1:3] and scope[first[1]].size == 1
            case "Gather":
                return not node.attrs.get("axis") and node.inputs[0] not in runs
            case "Mul":
                return _line_up([(name in runs, scope[name]) for name in node.inputs])
        return runs.isdisjoint(node.inputs[1:])

    for node in links:
        if rows <= (1,) or not keeps_rows_apart(node):
            return None
        (y,) = [scope[node.inputs[0]]] if node.op_type == "Slice" else apply(g, node, scope, inline(g))
        if not isinstance(y, Value) or y.shape[:1] != rows:
            return None
        scope[node.outputs[0]] = y
        runs.add(node.outputs[0])
    return scope[links[-1].outputs[0]]  # type: ignore[no-any-return]


def _line_up(operands: Sequence[tuple[bool, Value]]) -> bool:
    """Whether broadcasting pairs each row of a run only with the same row of another, or with what all rows share."""
    rank = max(x.rank for _, x in operands)
    return all(x.rank == rank if is_run else x.rank < rank or x.shape[0] == 1 for is_run, x in operands)
