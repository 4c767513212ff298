"""Values, nodes and graphs. A pass builds a new graph that shares whatever it did not change."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnkit.ir.dtypes import STRING, Array, DType, Shape
from nnkit.ir.formula import Formula
from nnkit.locks import fork_safe_lock

if TYPE_CHECKING:
    from nnkit.ir.builder import Builder


SMALL = 64
"""A constant of at most this many elements is told from others by its contents, a larger one by its identity."""

_DERIVED_LIMIT = 8
_derived_lock = fork_safe_lock()

active_builder: ContextVar[Builder] = ContextVar("active_builder")
"""The builder that the operators of `Value` add to."""


def _operator(op: str, *, swap: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        builder = active_builder.get()
        return builder.map(op, other, self) if swap else builder.map(op, self, other)

    return method


class Value:
    """A tensor of known dtype and shape: a placeholder, a constant, or (while interpreting) a computed array.

    `name` is the source tensor that it stands for, which is this value transposed by `axes` if those are set.
    """

    __slots__ = ("_derived", "array", "axes", "constant", "dtype", "name", "shape", "size", "symbol")
    __array_ufunc__ = None  # so that a numpy scalar on the left defers to the operators below

    def __init__(self, dtype: DType, shape: Shape, name: str | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.name = name
        self.axes: tuple[int, ...] | None = None
        self.array: Array | None = None
        self.constant = False
        self.symbol: Value | None = None
        """For a computed array, the placeholder that stands for it in a plan, so that plans hold no results."""
        self._derived: dict[Hashable, Any] | None = None

    @staticmethod
    def of(array: Array, name: str | None = None) -> Value:
        """A constant."""
        value = Value(array.dtype, array.shape, name)
        value.array, value.constant = array, True
        return value

    def holding(self, array: Array) -> Value:
        """This placeholder's result in one run."""
        value = Value(self.dtype, self.shape, self.name)
        value.array, value.symbol = array, self
        return value

    @property
    def data(self) -> Array:
        """The contents of a value that is known to have them."""
        assert self.array is not None
        return self.array

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def key(self) -> Hashable:
        """Equal for two values that are known to be the same tensor."""
        if self.constant and self.size <= SMALL and self.dtype != STRING:
            return self.dtype, self.shape, self.data.tobytes()
        return self

    def derive[T](self, how: Hashable, make: Callable[[], T]) -> T:
        """Something made from this constant (folded, packed, uploaded), kept with it so that all plans share it.

        Only the latest few are kept, because `how` may depend on a shape that keeps changing.
        """
        with _derived_lock:
            derived = self._derived = self._derived or {}
            if how in derived:
                found: T = derived.pop(how)
                derived[how] = found
                return found
        made = make()
        with _derived_lock:
            derived = self._derived = self._derived or derived
            derived[how] = made
            if len(derived) > _DERIVED_LIMIT:
                del derived[next(iter(derived))]
        return made

    def __repr__(self) -> str:
        return f"{self.name + ': ' if self.name else ''}{self.dtype}{list(self.shape)}"

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        """What was derived from it is for this machine alone."""
        return None, {name: getattr(self, name) for name in self.__slots__} | {"_derived": None}

    def __bool__(self) -> bool:
        return True

    def __neg__(self) -> Value:
        return active_builder.get().map("neg", self)

    def __invert__(self) -> Value:
        return active_builder.get().map("not", self)

    def __matmul__(self, other: Value) -> Value:
        return active_builder.get().matmul(self, other)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")


class Placement(NamedTuple):
    backend: str
    why: Mapping[str, str]
    """For each listed backend, why it did or did not get the node."""


@dataclass(slots=True, eq=False)
class Node:
    """One primitive applied to values. Nodes are shared between graphs: change one only through `but`.

    With an `epilogue`, the output is that formula of the primitive's result (argument 0) and of the `extras`, which
    end `inputs`, have the result's rank and broadcast to its shape.
    """

    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    sources: tuple[str, ...] = ()
    """Names of the source nodes that it came from."""
    pin: str | None = None
    """The backend that the user demands."""
    placement: Placement | None = None
    epilogue: Formula | None = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> tuple[Value, ...]:
        """The primitive's own inputs."""
        return self.inputs if self.epilogue is None else self.inputs[: len(self.inputs) - self.epilogue.arity + 1]

    @property
    def extras(self) -> tuple[Value, ...]:
        return self.inputs[len(self.operands) :]

    @property
    def backend(self) -> str | None:
        return self.placement.backend if self.placement else None

    @property
    def key(self) -> Hashable:
        """Equal for two nodes that do the same to their inputs."""
        return self.op, tuple(self.attrs.items()), self.epilogue, repr(self.attrs.get("value"))  # -0.0 is not 0.0

    def reading(self, inputs: tuple[Value, ...]) -> Node:
        """This node on other inputs. Every pass does this to many nodes, and it takes half the time of `but`."""
        return Node(self.op, inputs, self.outputs, self.attrs, self.sources, self.pin, self.placement, self.epilogue)

    def but(self, **changes: Any) -> Node:
        copy = Node(
            self.op, self.inputs, self.outputs, self.attrs, self.sources, self.pin, self.placement, self.epilogue
        )
        for name, value in changes.items():
            setattr(copy, name, value)
        return copy


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that can be run. Constants are not listed: nodes simply refer to them."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    lineage: Mapping[Value, Value | Node] = field(default_factory=dict)
    """For each value that the latest pass removed: the equal value in its place, or the node that would compute it."""

    @cached_property
    def producers(self) -> Mapping[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[Value, list[Node]]:
        found: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                found.setdefault(value, []).append(node)
        return found

    @cached_property
    def uses(self) -> Mapping[Value, int]:
        """How many node inputs and graph outputs each value is. One that nothing reads is not listed."""
        return Counter(itertools.chain(self.outputs, *[node.inputs for node in self.nodes]))

    @cached_property
    def unread(self) -> tuple[Node, ...]:
        """The nodes whose results nothing reads."""
        unused = self.uses.keys().isdisjoint
        return tuple([node for node in self.nodes if unused(node.outputs)])

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset([node.op for node in self.nodes])

    def __str__(self) -> str:
        from nnkit.ir.text import to_text

        return to_text(self)


def constant(data: object, dtype: Any = None) -> Value:
    return Value.of(np.asarray(data, dtype))
