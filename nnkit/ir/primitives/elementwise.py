"""The one elementwise primitive."""

from nnkit.ir.dtypes import Array, DType
from nnkit.ir.formula import Formula, arg, cast
from nnkit.ir.graph import Node, Value
from nnkit.ir.primitive import Type, broadcast_shapes, primitive
from nnkit.ir.scalar_ops import evaluate_formula


def _type(*args: Value, formula: Formula) -> Type:
    return formula.dtype, broadcast_shapes(*[value.shape for value in args])


@primitive(_type)
def elementwise(*args: Array, formula: Formula) -> Array:
    """A formula of operands that have one rank and broadcast together. It reads every one of them."""
    return evaluate_formula(formula, args)


def is_cast(node: Node, source: DType, target: DType) -> bool:
    """Whether the node does nothing but convert between these dtypes."""
    return node.attrs.get("formula") is cast(arg(0, source), target)
