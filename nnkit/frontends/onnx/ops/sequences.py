"""Sequences, which are Python lists of tensors, and optionals, which are `None` when empty. Neither costs a step."""

from typing import Any

from nnkit.errors import InputError
from nnkit.frontends.onnx.table import onnx_op
from nnkit.frontends.source import Body, Datum
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import BOOL, INT64
from nnkit.ir.primitive import require


def _position(g: Builder, position: Value, length: int, *, or_end: bool = False) -> int:
    index = int(g.item(position))
    if not -length <= index < length + or_end:
        raise InputError(f"position {index} is out of range for a sequence of {length}")
    return index + length * (index < 0)


@onnx_op("SequenceEmpty")
def sequence_empty(g: Builder, *, dtype: int = 1) -> list[Value]:
    return []


@onnx_op("SequenceConstruct")
def sequence_construct(g: Builder, *items: Value) -> list[Value]:
    return list(items)


@onnx_op("SequenceLength")
def sequence_length(g: Builder, items: list[Value]) -> Value:
    return g.constant(len(items), INT64)


@onnx_op("SequenceAt")
def sequence_at(g: Builder, items: list[Value], position: Value) -> Value:
    if g.varies(position) and len({(x.dtype, x.shape) for x in items}) == 1:
        rows = g.concat(items if items[0].rank else [g.reshape(x, [1]) for x in items], 0)
        return g.gather(g.reshape(rows, (len(items), *items[0].shape)), g.reshape(position, ()), 0)
    return items[_position(g, position, len(items))]


@onnx_op("SequenceInsert")
def sequence_insert(g: Builder, items: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    require(not items or items[0].dtype == x.dtype, "{} does not have the dtype of the sequence", x)
    index = _position(g, position, len(items), or_end=True) if position else len(items)
    return [*items[:index], x, *items[index:]]


@onnx_op("SequenceErase")
def sequence_erase(g: Builder, items: list[Value], position: Value | None = None) -> list[Value]:
    index = _position(g, position or g.constant(-1), len(items))
    return items[:index] + items[index + 1 :]


@onnx_op("SplitToSequence")
def split_to_sequence(
    g: Builder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    axis = g.axis(axis, x.rank)
    if split and split.rank:
        return g.split(x, g.ints(split), axis)
    step = g.item(split) if split else 1
    require(step > 0, "parts cannot have size {}", step)
    parts = [g.slice(x, {axis: slice(start, start + step)}) for start in range(0, x.shape[axis], step)]
    # The specification ignores `keepdims` beside a size, but torch exports `unbind` so, and ONNX Runtime heeds it.
    return parts if step > 1 or keepdims else [g.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


@onnx_op("ConcatFromSequence")
def concat_from_sequence(g: Builder, items: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    if new_axis and items:
        axis = g.axis(axis, items[0].rank + 1)
        items = [g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    return g.concat(items, axis)


@onnx_op("SequenceMap")
def sequence_map(g: Builder, items: list[Value], *others: Datum, body: Body) -> tuple[list[Datum], ...]:
    """An input that is a tensor goes to every call whole."""
    columns = [other if isinstance(other, list) else [other] * len(items) for other in (items, *others)]
    require(all(len(column) == len(items) for column in columns), "its sequences differ in length")
    rows = [body(*arguments) for arguments in zip(*columns)]
    return tuple([row[index] for row in rows] for index in range(len(body.graph.outputs)))


@onnx_op("Optional")
def optional(g: Builder, x: Datum = None, *, type: Any = None) -> Datum:
    return x


@onnx_op("OptionalHasElement")
def optional_has_element(g: Builder, x: Datum = None) -> Value:
    return g.constant(x is not None, BOOL)


@onnx_op("OptionalGetElement")
def optional_get_element(g: Builder, x: Datum) -> Datum:
    if x is None:
        raise InputError("its optional is empty")
    return x
