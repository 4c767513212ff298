"""Checks that a graph is well formed. Native kernels trust their operands' types, so every plan passes through here."""

from nnkit.errors import Error
from nnkit.ir.graph import Graph, Node
from nnkit.ir.primitive import PRIMITIVES, broadcast_shapes


def verify(graph: Graph) -> None:
    defined = set(graph.inputs)
    for node in graph.nodes:
        if not all(value.constant or value in defined for value in node.inputs):
            raise _fault(node, "reads a value before it is computed")
        if not defined.isdisjoint(node.outputs):
            raise _fault(node, "computes a value for the second time")
        defined.update(node.outputs)
        inferred = PRIMITIVES[node.op].infer(*node.operands, **node.attrs)
        types = inferred if isinstance(inferred, list) else [inferred]
        if node.epilogue is not None:
            shape = types[0][1]
            if any(extra.rank != len(shape) or broadcast_shapes(extra.shape, shape) != shape for extra in node.extras):
                raise _fault(node, "has an epilogue operand that does not broadcast to its result")
            types = [(node.epilogue.dtype, shape)]
        if types != [(value.dtype, value.shape) for value in node.outputs]:
            raise _fault(node, f"declares outputs {node.outputs}, but gives {types}")
    if not all(value.constant or value in defined for value in graph.outputs):
        raise Error("the compiled graph is malformed: nothing computes one of its outputs")


def _fault(node: Node, complaint: str) -> Error:
    return Error(f"the compiled graph is malformed: {node.op} of {', '.join(node.sources)} {complaint}")
