"""Primitives that wrap something else: a numpy function, or a whole graph."""

from collections.abc import Callable
from typing import Any

from nnkit.errors import ModelError
from nnkit.ir.dtypes import Array
from nnkit.ir.graph import Graph, Value
from nnkit.ir.primitive import Type, multiply_adds, primitive


def _declared(*inputs: Value, function: Callable[..., Any], types: tuple[Type, ...]) -> list[Type]:
    return list(types)


@primitive(_declared)
def host(*inputs: Array, function: Callable[..., Any], types: tuple[Type, ...]) -> Any:
    """A rare op, written as a numpy function whose output types are known ahead."""
    try:
        return function(*inputs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        given = ", ".join(f"{array.dtype}{list(array.shape)}" for array in inputs)
        raise ModelError(f"it cannot take {given}: {error!r}") from error


@primitive(_declared, pure=False)
def random(*inputs: Array, function: Callable[..., Any], types: tuple[Type, ...]) -> Any:
    """Like `host`, for a function that gives another result each time."""
    return function(*inputs)


def _group_type(*inputs: Value, kind: str, body: Graph) -> list[Type]:
    return [(value.dtype, value.shape) for value in body.outputs]


@primitive(_group_type, multiply_adds=lambda node: sum(map(multiply_adds, node.attrs["body"].nodes)))
def group(*inputs: Array, kind: str, body: Graph) -> list[Array]:
    """Nodes that a backend's own pass has claimed, to run as one step. `kind` says what the backend sees in them."""
    from nnkit.ir.evaluate import evaluate_graph

    return evaluate_graph(body, inputs)
