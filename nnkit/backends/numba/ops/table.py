"""The table of ops that the backend runs, and the conditions that many of them share."""

from collections.abc import Callable
from typing import NamedTuple

from nnkit.backends.numba.schedule import Schedule
from nnkit.ir import Node, Shape, Value
from nnkit.ir.dtypes import FLOAT32

Lower = Callable[[Schedule, Node], str]


class Lowering(NamedTuple):
    lower: Lower
    refuses: Callable[[Node], str | None]
    takes_strides: Callable[[Node, Value, Shape], bool]
    has_epilogue: bool


LOWERINGS: dict[str, Lowering] = {}


def only_float32(node: Node) -> str | None:
    x = node.inputs[0]
    if x.dtype != FLOAT32:
        return f"its {node.op} takes only float32, not {x.dtype}"
    return None if all(value.size for value in node.operands) else f"its {node.op} takes no empty operand"


def only_dense(node: Node, value: Value, strides: Shape) -> bool:
    return False


def any_strides(node: Node, value: Value, strides: Shape) -> bool:
    return True


def adjacent_columns(node: Node, value: Value, strides: Shape) -> bool:
    """Rows may lie anywhere, since a table finds them."""
    return strides[-1] == 1 or value.shape[-1] == 1


def lowers[L: Lower](
    *ops: str,
    refuses: Callable[[Node], str | None] = only_float32,
    strides: Callable[[Node, Value, Shape], bool] = adjacent_columns,
    epilogue: bool = False,
) -> Callable[[L], L]:
    def declare(lower: L) -> L:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(lower, refuses, strides, epilogue)))
        return lower

    return declare
