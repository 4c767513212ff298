"""The builder: the one vocabulary in which source ops, decompositions and passes are written.

Each method checks and tidies its arguments, then emits primitives. What becomes of those is up to the subclass: a
`Recorder` makes a graph of them, and the interpreter evaluates them at once.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import Token
from functools import lru_cache
from typing import Any, Self

import numpy as np

from nnkit.errors import ModelError
from nnkit.ir import formula as formulas
from nnkit.ir.dtypes import FLOAT32, STRING, Array, DType, Shape
from nnkit.ir.formula import Formula
from nnkit.ir.graph import Node, Placement, Value, active_builder, constant
from nnkit.ir.primitive import PRIMITIVES, Type, require

Operand = Value | float

type Draws = dict[tuple[str, ...], int]
"""How often each source node has drawn random numbers. All the builders of a session share one."""


class Builder(ABC):
    """Use it in a `with` block, inside which the operators of `Value` (`+`, `*`, `@`, `<`, ...) add to it."""

    def __init__(self) -> None:
        # Stamped on whatever is emitted next.
        self.sources: tuple[str, ...] = ()
        self.pin: str | None = None
        self.placement: Placement | None = None
        self.precision = "float32"
        self.algorithm = "auto"
        self.draws: Draws = {}
        self._tokens: list[Token[Builder]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active_builder.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        active_builder.reset(self._tokens.pop())

    @abstractmethod
    def add(self, node: Node) -> tuple[Value, ...]:
        """Records or evaluates a node, and returns the values that stand for its outputs."""

    @abstractmethod
    def read(self, value: Value) -> Array:
        """The contents of a value, which the caller must not write to.

        While compiling, a value that only a run can give breaks the trace at this source node.
        """

    @abstractmethod
    def known(self, value: Value) -> bool:
        """Whether the value follows from the model and the shapes alone, so that `read` breaks no trace."""

    @abstractmethod
    def run_now(self) -> None:
        """Says that this source node cannot be recorded: while compiling, breaks the trace."""

    def varies(self, value: Value) -> bool:
        """Whether one graph is being recorded for many turns of a loop, in which the value may differ.

        An op should then compute with the value, and `read` only what is likely to stay the same, such as a length.
        """
        return False

    def emit_many(self, op: str, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
        types = PRIMITIVES[op].infer(*inputs, **attrs)
        outputs = tuple([Value(*kind) for kind in types]) if isinstance(types, list) else (Value(*types),)
        return self.add(Node(op, inputs, outputs, attrs, self.sources, self.pin, self.placement))

    def emit(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        return self.emit_many(op, *inputs, **attrs)[0]

    # Constants and small facts

    constant = staticmethod(constant)

    def full(self, shape: Iterable[int], fill: Any, dtype: DType) -> Value:
        return Value.of(np.broadcast_to(np.asarray(fill, dtype), _ints(shape)))

    def ints(self, value: Value) -> list[int]:
        return [int(item) for item in self.read(value).ravel().tolist()]

    def item(self, value: Value) -> Any:
        require(value.size == 1, "{} must have exactly one element", value)
        return self.read(value).item()

    @staticmethod
    def axis(axis: int, rank: int) -> int:
        """An axis that may count from the end, as one that counts from the start."""
        require(-rank <= axis < rank, "axis {} is out of range for a tensor of rank {}", axis, rank)
        return int(axis) % rank

    def axes(self, axes: Iterable[int], rank: int) -> tuple[int, ...]:
        return tuple(sorted({self.axis(axis, rank) for axis in axes}))

    # Elementwise

    def map(self, op: str, *operands: Operand) -> Value:
        """A scalar op (see `nnkit.ir.scalar_ops`), with broadcasting. Python numbers take the values' dtype."""
        typed = operands[1:] if op == "where" else operands
        dtypes = {operand.dtype for operand in typed if isinstance(operand, Value)}
        if len(dtypes) != 1:
            raise ModelError(f"the operands of {op} must have one dtype, but are {', '.join(map(repr, typed))}")
        dtype = dtypes.pop()
        values: list[Value] = []
        terms: list[object] = []
        tensors = [operand for operand in operands if isinstance(operand, Value)]
        inline = dtype != STRING and not all(value.constant and value.size == 1 for value in tensors)
        for operand in operands:
            if not isinstance(operand, Value):
                terms.append(_literal(operand, repr(operand), dtype))
            elif inline and operand.constant and operand.size == 1:
                item = operand.data.item()
                terms.append(_literal(item, repr(item), operand.dtype))
            else:
                if operand not in values:
                    values.append(operand)
                terms.append(_arg(values.index(operand), operand.dtype))
        rank = max([value.rank for value in tensors])
        return self.emit("elementwise", *[self.with_rank(value, rank) for value in values], formula=_apply(op, *terms))

    def elementwise(self, formula: Formula, *args: Value) -> Value:
        rank = max(value.rank for value in args)
        return self.emit("elementwise", *[self.with_rank(value, rank) for value in args], formula=formula)

    def cast(self, x: Value, dtype: Any) -> Value:
        """A numeric conversion. Floats round toward zero on the way to integers."""
        dtype = np.dtype(dtype)
        return x if x.dtype == dtype else self.emit("elementwise", x, formula=formulas.cast(_arg(0, x.dtype), dtype))

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        require(condition.dtype == np.bool_, "the condition must be bool, not {}", condition.dtype)
        return self.map("where", condition, a, b)

    def clip(self, x: Value, low: Operand | None, high: Operand | None) -> Value:
        x = x if low is None else self.map("max", x, low)
        return x if high is None else self.map("min", x, high)

    # Movement

    def reshape(self, x: Value, shape: Iterable[int]) -> Value:
        """One size may be -1, for whatever is left."""
        sizes = _ints(shape)
        if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0 and x.size % rest == 0:
            sizes = tuple([x.size // rest if size == -1 else size for size in sizes])
        return x if sizes == x.shape else self.emit("reshape", x, shape=sizes)

    def with_rank(self, x: Value, rank: int) -> Value:
        """Puts axes of size 1 in front, as broadcasting does."""
        return x if x.rank >= rank else self.emit("reshape", x, shape=(1,) * (rank - x.rank) + x.shape)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        order = _ints(perm)
        return x if order == tuple(range(x.rank)) else self.emit("transpose", x, perm=order)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = list(range(x.rank))
        order.insert(self.axis(target, x.rank), order.pop(self.axis(source, x.rank)))
        return self.transpose(x, order)

    def slice(self, x: Value, cuts: Mapping[int, slice]) -> Value:
        """Python's slicing, for the axes named."""
        whole = tuple([range(size) for size in x.shape])
        ranges = list(whole)
        for axis, cut in cuts.items():
            axis = self.axis(axis, x.rank)
            picked = ranges[axis][cut]
            ranges[axis] = picked if len(picked) > 1 else range(picked.start, picked.start + 1) if picked else range(0)
        return x if tuple(ranges) == whole else self.emit("slice", x, ranges=tuple(ranges))

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        fits = sum(sizes) == x.shape[self.axis(axis, x.rank)] and min(sizes, default=0) >= 0
        require(fits, "sizes {} do not add up to axis {} of shape {}", sizes, axis, x.shape)
        ends = np.cumsum(sizes).tolist()
        return [self.slice(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends)]

    def broadcast(self, x: Value, shape: Iterable[int]) -> Value:
        sizes = _ints(shape)
        x = self.with_rank(x, len(sizes))
        return x if sizes == x.shape else self.emit("broadcast", x, shape=sizes)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(parts, "there is nothing to join")
        axis = self.axis(axis, parts[0].rank)
        filled = [part for part in parts if part.size] or parts
        return filled[0] if len(filled) == 1 else self.emit("concat", *filled, axis=axis)

    def pad(self, x: Value, pads: Iterable[Sequence[int]], value: Any = 0) -> Value:
        """Adds so many elements before and after each axis; a negative number crops."""
        pairs = [_ints(pair) for pair in pads]
        require(len(pairs) == x.rank, "pads {} do not fit shape {}", pairs, x.shape)
        added = tuple((max(low, 0), max(high, 0)) for low, high in pairs)
        if any(map(any, added)):
            x = self.emit("pad", x, pads=added, value=value)
        crops = {axis: slice(max(-low, 0), high if high < 0 else None) for axis, (low, high) in enumerate(pairs)}
        return self.slice(x, crops)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        axis = self.axis(axis, x.rank)
        if indices.constant and indices.size == 1 and not x.constant:
            index, size = int(indices.data.item()), x.shape[axis]
            if -size <= index < size:  # a slice can be a view
                picked = self.slice(x, {axis: slice(index % size, index % size + 1)})
                return self.reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
        return self.emit("gather", x, indices, axis=axis)

    # Arithmetic over axes

    def reduce(self, kind: str, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        """The "sum", "mean", "prod", "max" or "min" over some axes, which stay with size 1 if `keep` is set."""
        reduced = self.axes(axes, x.rank)
        if any(x.shape[axis] != 1 for axis in reduced):
            x = self.emit("reduce", x, kind=kind, axes=reduced)
        return x if keep else self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in reduced])

    def matmul(self, a: Value, b: Value) -> Value:
        """As numpy's, vectors included."""
        require(a.rank and b.rank, "cannot multiply {} by {}", a, b)
        left, right = self.with_rank(a, 2), self.reshape(b, (b.size, 1)) if b.rank == 1 else b
        product = self.emit("matmul", left, right, precision=self.precision if a.dtype == FLOAT32 else "float32")
        *batch, rows, columns = product.shape
        return self.reshape(product, batch + [rows] * (a.rank > 1) + [columns] * (b.rank > 1))

    def conv(
        self,
        x: Value,
        w: Value,
        *,
        strides: Iterable[int] | None = None,
        dilations: Iterable[int] | None = None,
        pads: Iterable[Sequence[int]] | None = None,
        groups: int = 1,
    ) -> Value:
        """Input [N, *space, C] and weights [*kernel, C / groups, M] give [N, *space, M]."""
        precision = self.precision if x.dtype == FLOAT32 else "float32"
        sliding = _sliding(x, strides, dilations, pads)
        return self.emit("conv", x, w, **sliding, groups=int(groups), precision=precision, algorithm=self.algorithm)

    def pool(
        self,
        kind: str,
        x: Value,
        window: Iterable[int],
        *,
        strides: Iterable[int] | None = None,
        dilations: Iterable[int] | None = None,
        pads: Iterable[Sequence[int]] | None = None,
    ) -> Value:
        """The "max" or "sum" of each window of [N, *space, C]. The padding takes no part."""
        return self.emit("pool", x, kind=kind, window=_ints(window), **_sliding(x, strides, dilations, pads))

    def softmax(self, x: Value, axis: int) -> Value:
        return self.emit("softmax", x, axis=self.axis(axis, x.rank))

    def normalize(self, x: Value, axes: Iterable[int], epsilon: float, *, center: bool = True) -> Value:
        """Zero mean (if `center` is set) and unit mean square over some axes, with no scale or bias."""
        return self.emit("normalize", x, axes=self.axes(axes, x.rank), epsilon=float(epsilon), center=center)

    def attention(
        self,
        q: Value,
        k: Value,
        v: Value,
        mask: Value | None = None,
        *,
        scale: float,
        nan_to_zero: bool = False,
        floor: float | None = None,
    ) -> Value:
        """softmax(scale * q @ k.T + mask) @ v on [batch, heads, length, depth]."""
        masks = [] if mask is None else [self.with_rank(mask, 4)]
        precision = self.precision if q.dtype == FLOAT32 else "float32"
        attrs = {"scale": float(scale), "nan_to_zero": nan_to_zero, "floor": floor, "precision": precision}
        return self.emit("attention", q, k, v, *masks, **attrs)

    def host(
        self, function: Callable[..., Any], inputs: Sequence[Value], types: Sequence[Type], *, pure: bool = True
    ) -> tuple[Value, ...]:
        """A numpy function of the inputs, whose outputs have the given (dtype, shape). It must not write to them."""
        declared = tuple((np.dtype(dtype), _ints(shape)) for dtype, shape in types)
        return self.emit_many("host" if pure else "random", *inputs, function=function, types=declared)


def _ints(items: Iterable[int]) -> Shape:
    return tuple(map(int, items))


def _sliding(
    x: Value, strides: Iterable[int] | None, dilations: Iterable[int] | None, pads: Iterable[Sequence[int]] | None
) -> dict[str, Any]:
    ones = (1,) * (x.rank - 2)
    return {
        "strides": _ints(strides or ones),
        "dilations": _ints(dilations or ones),
        "pads": tuple(map(_ints, pads or [(0, 0)] * len(ones))),
    }


# The same few terms are built for every layer of a model.
_arg = lru_cache(maxsize=256)(formulas.arg)
_apply = lru_cache(maxsize=4096)(formulas.apply)


@lru_cache(maxsize=4096)
def _literal(value: Any, spelling: str, dtype: DType) -> Formula:
    """`spelling` keeps the cache from taking -0.0 for 0.0."""
    with np.errstate(all="ignore"):
        return formulas.literal(value, dtype)
