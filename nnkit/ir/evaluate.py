"""Evaluating nodes on numpy. This is what the IR means; every backend is held to it."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from nnkit.errors import ModelError
from nnkit.ir.dtypes import Array, Shape
from nnkit.ir.graph import SMALL, Graph, Node, Value
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import PRIMITIVES
from nnkit.ir.scalar_ops import evaluate_formula

_ALWAYS_FOLDED = 1 << 20
_FOLDED_GROWTH = 8
"""Enough to unpack weights that are stored several to a byte."""


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs. They may be views of the inputs."""
    primitive = PRIMITIVES[node.op]
    count = len(node.operands)
    if node.op not in ("broadcast", "slice", "transpose") or node.output.nbytes > sys.maxsize:  # views take nothing
        require_memory(node.output.nbytes, node.output)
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


def stored_shape(value: Value) -> Shape:
    """A constant's shape, with 1 for each axis along which it is only broadcast."""
    strides = value.data.strides
    if 0 not in strides or not value.size:
        return value.shape
    return tuple([size if stride else 1 for size, stride in zip(value.shape, strides)])


def worth_folding(node: Node) -> bool:
    """Whether the node is pure, reads only constants, and does not blow them up into a huge one."""
    for value in node.inputs:
        if not value.constant:
            return False
    size = sum([value.size for value in node.outputs])
    return PRIMITIVES[node.op].pure and (
        size <= _ALWAYS_FOLDED or size <= _FOLDED_GROWTH * sum(math.prod(stored_shape(value)) for value in node.inputs)
    )


def fold(node: Node) -> tuple[Value, ...]:
    """The outputs of a pure node with constant inputs, as constants. Those made from a weight are made once."""

    def compute() -> tuple[Value, ...]:
        arrays = evaluate(node, [value.data for value in node.inputs])
        return tuple(Value.of(array, value.name or weight.name) for array, value in zip(arrays, node.outputs))

    weight = max(node.inputs, key=lambda value: value.size, default=node.output)
    if weight.size <= SMALL or not weight.constant:
        return compute()
    return weight.derive((node.key, *[None if value is weight else value.key for value in node.inputs]), compute)
