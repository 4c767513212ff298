"""A WHILE's two subgraphs as one turn: the body, and then the condition on what the body gave."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnkit.frontends.loops import Loop
from nnkit.frontends.onnx.ops.constants import iota
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.frontends.tflite.ops.shapes import slice_
from nnkit.ir import Builder, Value
from nnkit.ir.primitive import require


def while_loop(body: SourceGraph, condition: SourceGraph) -> Loop:
    counts = len(body.inputs), len(body.outputs)
    require(counts[0] == counts[1], "its body takes {} inputs, but gives {} outputs", *counts)
    names = dict(zip(condition.inputs, body.outputs))

    def renamed(tensors: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in tensors)

    *resources, flag = renamed(condition.outputs)
    state = (*resources, *body.outputs[len(resources) :])
    nodes = (*body.nodes, *(replace(node, inputs=renamed(node.inputs)) for node in condition.nodes))
    graph = SourceGraph(body.inputs, nodes, (*state, flag), {**body.initializers, **condition.initializers})
    return Loop.of(graph, dict(zip(body.inputs, state)), flag=flag, substitutes=dict(_splices(graph)))


def _splices(graph: SourceGraph) -> Iterator[tuple[SourceNode, SourceNode | None]]:
    """TensorFlow's converter writes `rows[i] = item` as the rows before, the item and the rows after, joined."""
    makers = {name: node for node in graph.nodes for name in node.outputs}
    reads = [*(name for node in graph.nodes for name in node.inputs), *graph.outputs]

    def is_plain(node: SourceNode | None, op_type: str) -> bool:
        if not node or node.op_type != op_type or len(node.inputs) != 3 or node.attrs.get("axis"):
            return False
        return bool(node.attrs["types"].share_one_scale and node.attrs.get("activation", "NONE") == "NONE")

    for node in graph.nodes:
        ends = node.inputs[::2] if is_plain(node, "CONCATENATION") else ()
        if ends and all(is_plain(makers.get(name), "SLICE") and reads.count(name) == 1 for name in ends):
            head, tail = (makers[name] for name in ends)
            if head.inputs[0] == tail.inputs[0]:
                inputs = head.inputs[0], node.inputs[1], *head.inputs[1:], *tail.inputs[1:]
                yield from [
                    (node, replace(node, inputs=inputs, attrs={}, function=_splice)),
                    (head, None),
                    (tail, None),
                ]


def _splice(g: Builder, x: Value, item: Value, *bounds: Value) -> Value:
    """`bounds` are the start and the size of the head, and those of the tail."""
    fits = x.size and (item.dtype, item.shape) == (x.dtype, (1, *x.shape[1:]))
    if fits and {(value.dtype, value.shape) for value in bounds} == {(bounds[0].dtype, (x.rank,))}:
        at = g.clip(g.slice(bounds[1], {0: slice(1)}), 0, x.shape[0] - 1)
        moving, fixed = np.zeros((4, x.rank), at.dtype), np.zeros((4, x.rank), at.dtype)
        moving[1:3, 0], fixed[1, 1:], fixed[2, 0], fixed[3] = 1, -1, 1, -1
        if g.ints(g.concat(bounds, 0) - at * Value.of(moving.ravel())) == fixed.ravel().tolist():
            return g.where(g.map("eq", iota(x.shape[0], 0, x.rank, at.dtype), at), item, x)
    return g.concat([slice_(g, x, *bounds[:2]), item, slice_(g, x, *bounds[2:])], 0)
