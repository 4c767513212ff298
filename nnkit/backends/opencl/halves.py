"""Which float32 tensors are stored as halves, under `precision="float16"`. Kernels always compute in float32."""

from weakref import WeakKeyDictionary

from nnkit.backends.memory import MemoryPlan
from nnkit.ir import Graph, Node, Value
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.primitives.products import WEIGHTED

_MOVES = VIEWS | {"concat", "pad"}

_found: WeakKeyDictionary[Graph, frozenset[Value]] = WeakKeyDictionary()


def _is_half(node: Node) -> bool:
    return node.op in WEIGHTED and node.attrs["precision"] == "float16"


def halves(graph: Graph, memory: MemoryPlan) -> frozenset[Value]:
    """The buffers that a float16 product reads, and so would round anyway, and those that one writes.

    Full precision stays for whatever leaves the device or goes into a float32 product, and for the inputs of softmax
    and normalisation, which may hold a mask or a residual sum beyond float16's range.
    """
    if graph not in _found:
        wanted: set[Value] = set()
        barred: set[Value] = set()

        def roots(values: tuple[Value, ...]) -> set[Value]:
            return {memory.locate(value).root for value in values if value.dtype == FLOAT32 and not value.constant}

        for node in reversed(graph.nodes):
            if _is_half(node):
                wanted |= roots((*node.operands, node.output))
            elif node.op == "transfer":
                barred |= roots((*node.inputs, node.output))
            elif node.op in (*WEIGHTED, "softmax", "normalize", "recurrent"):
                barred |= roots(node.operands)
            elif node.op == "attention":
                barred |= roots(node.operands[3:])
            elif node.op in _MOVES and roots(node.outputs) & barred:
                barred |= roots(node.operands)
        _found[graph] = frozenset(wanted - barred)
    return _found[graph]
