"""Evaluating nodes on numpy. This is what the IR means; every backend is held to it."""

from collections.abc import Sequence

import numpy as np

from nnkit.errors import ModelError
from nnkit.ir.dtypes import Array
from nnkit.ir.graph import SMALL, Graph, Node, Value
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.scalar_ops import evaluate_formula


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs. They may be views of the inputs."""
    primitive = PRIMITIVES[node.op]
    count = len(node.operands)
    if primitive.evaluate is None:
        from nnkit.ir.recorder import decomposition

        return evaluate_graph(decomposition(node), [array for array, v in zip(inputs, node.inputs) if not v.constant])
    with np.errstate(all="ignore"):  # overflow and NaN are results like any other
        result = primitive.evaluate(*inputs[:count], **node.attrs)
        if node.epilogue is not None:
            own = next(term.dtype for term in node.epilogue.terms if term.op == "arg" and term.value == 0)
            result = evaluate_formula(node.epilogue, [np.asarray(result).astype(own, copy=False), *inputs[count:]])
        results = result if isinstance(result, list | tuple) else [result]
        arrays = [np.asarray(array).astype(value.dtype, copy=False) for array, value in zip(results, node.outputs)]
    for array, value in zip(arrays, node.outputs, strict=True):
        if array.shape != value.shape:
            raise ModelError(f"{node.op} gave shape {array.shape} where {value.shape} was expected")
    return arrays


def evaluate_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = evaluate(node, [value.data if value.constant else arrays[value] for value in node.inputs])
        arrays.update(zip(node.outputs, results))
        for value in node.inputs:
            if graph.consumers[value][-1] is node and value not in graph.outputs:
                arrays.pop(value, None)
    return [value.data if value.constant else arrays[value] for value in graph.outputs]


def fold(node: Node) -> tuple[Value, ...]:
    """The outputs of a pure node with constant inputs, as constants. Those made from a weight are made once."""

    def compute() -> tuple[Value, ...]:
        arrays = evaluate(node, [value.data for value in node.inputs])
        return tuple(Value.of(array, value.name or weight.name) for array, value in zip(arrays, node.outputs))

    weight = max(node.inputs, key=lambda value: value.size, default=node.output)
    if weight.size <= SMALL or not weight.constant:
        return compute()
    return weight.derive((node.key, *[None if value is weight else value.key for value in node.inputs]), compute)
