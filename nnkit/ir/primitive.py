"""What a primitive is, and the table of them. They are defined in `nnkit.ir.primitives`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nnkit.errors import ModelError
from nnkit.ir.dtypes import DType, Shape
from nnkit.ir.graph import Node, Value

Type = tuple[DType, Shape]


@dataclass(frozen=True)
class Primitive:
    """Each function takes the operands, then the node's attributes (which must be hashable) as keywords."""

    name: str
    infer: Callable[..., Type | list[Type]]
    """From values to the type of the output, or a list of types. Raises `ModelError` on operands that do not fit."""
    evaluate: Callable[..., Any] | None = None
    """From arrays to an array or a list of them, which may be views and of a wider dtype."""
    decompose: Callable[..., Value | Sequence[Value]] | None = None
    """For a composite: from a builder and values to the same result in simpler primitives."""
    multiply_adds: Callable[[Node], int] | None = None
    pure: bool = True
    """Whether the same inputs give the same outputs. Only then may a node be folded, merged or recomputed."""


PRIMITIVES: dict[str, Primitive] = {}


def primitive[F: Callable[..., Any]](infer: Callable[..., Type | list[Type]], **more: Any) -> Callable[[F], F]:
    """Declares the decorated numpy function as the meaning of the primitive of its name."""

    def declare(evaluate: F) -> F:
        name = evaluate.__name__.strip("_")
        PRIMITIVES[name] = Primitive(name, infer, evaluate, **more)
        return evaluate

    return declare


def composite[F: Callable[..., Any]](infer: Callable[..., Type | list[Type]], **more: Any) -> Callable[[F], F]:
    """Declares the decorated builder function as the meaning of a primitive, which a backend may also run whole."""

    def declare(decompose: F) -> F:
        PRIMITIVES[decompose.__name__] = Primitive(decompose.__name__, infer, decompose=decompose, **more)
        return decompose

    return declare


def like_first(x: Value, *others: Value, **attrs: Any) -> Type:
    return x.dtype, x.shape


def require(condition: object, complaint: str, *details: object) -> None:
    """Raises a `ModelError` unless the condition holds. The details fill the complaint's braces only then."""
    if not condition:
        raise ModelError(complaint.format(*details))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len)
    for shape in shapes:
        if shape != result:
            pairs = list(zip(result, (1,) * (len(result) - len(shape)) + shape))
            require(all(a == b or 1 in (a, b) for a, b in pairs), "shapes {} do not broadcast together", shapes)
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def multiply_adds(node: Node) -> int:
    count = PRIMITIVES[node.op].multiply_adds
    return count(node) if count else 0
