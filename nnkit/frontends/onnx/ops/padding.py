"""Ops that add to the edges of a tensor, or take from them."""

from collections.abc import Sequence

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice, distinct_axes, sizes_in
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL, STRING
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require, with_size
from nnkit.ir.windows import halves

Pairs = Sequence[Sequence[int]]


def _picked(g: Builder, x: Value, places: Array, axis: int) -> Value:
    """A gather of known places. A border narrower than the tensor is always one that a view can give."""
    steps = set(np.diff(places).tolist()) or {0}
    first, last = int(places[0]), int(places[-1])
    if steps == {0}:
        return g.broadcast(g.slice(x, {axis: slice(first, first + 1)}), with_size(x.shape, axis, len(places)))
    if steps == {1}:
        return g.slice(x, {axis: slice(first, last + 1)})
    if steps == {-1}:
        return g.slice(x, {axis: slice(first, last - 1 if last else None, -1)})
    return g.gather(x, Value.of(places), axis)


def _check_pads(x: Value, pads: Pairs) -> None:
    require(len(pads) == x.rank, "pads {} do not have a pair for each axis of {}", pads, x)
    fits = all(size + low + high >= 0 for size, (low, high) in zip(x.shape, pads))
    require(fits, "pads {} take away more than there is of {}", pads, x)


def pad_with_copies(g: Builder, x: Value, pads: Pairs, mode: str) -> Value:
    """Makes the borders from the tensor's own elements, in one of numpy's modes. Negative pads crop first."""
    _check_pads(x, pads)
    x = g.pad(x, [(min(low, 0), min(high, 0)) for low, high in pads])
    for axis, pair in enumerate(pads):
        size, (low, high) = x.shape[axis], (max(amount, 0) for amount in pair)
        if low or high:
            require(size, 'axis {} is empty, so mode "{}" has nothing to pad it with', axis, mode)
            require_memory(8 * (low + size + high), f"padding by {pads}")
            places = np.pad(np.arange(size), (low, high), mode)  # type: ignore[call-overload]
            before = [_picked(g, x, places[:low], axis)] if low else []
            after = [_picked(g, x, places[-high:], axis)] if high else []
            x = g.concat([*before, x, *after], axis)
    return x


def pad_with_value(g: Builder, x: Value, pads: Pairs, value: Value | None = None) -> Value:
    _check_pads(x, pads)
    blank = "" if x.dtype == STRING else 0
    if value is None or not value.size:
        return g.pad(x, pads, blank)
    if g.known(value):
        return g.pad(x, pads, g.item(value))
    return g.where(g.pad(g.full(x.shape, True, BOOL), pads, False), g.pad(x, pads, blank), g.reshape(value, ()))


def _pad(g: Builder, x: Value, pads: Sequence[int], axes: Sequence[int], mode: str, value: Value | None) -> Value:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    require(len(pads) == 2 * len(axes), "pads {} do not have two numbers for each of {} axes", pads, len(axes))
    listed = dict(zip(distinct_axes(g, axes, x.rank), zip(pads, pads[len(axes) :])))
    pairs = [listed.get(axis, (0, 0)) for axis in range(x.rank)]
    return pad_with_value(g, x, pairs, value) if mode == "constant" else pad_with_copies(g, x, pairs, mode)


@onnx_op("Pad", since=2)
def pad_2(g: Builder, x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0) -> Value:
    return _pad(g, x, pads, range(x.rank), mode, g.constant(value, x.dtype))


@onnx_op("Pad", since=11)
def pad(
    g: Builder, x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    return _pad(g, x, g.ints(pads), g.ints(axes) if axes else range(x.rank), mode, value)


@onnx_op("CenterCropPad")
def center_crop_pad(g: Builder, x: Value, shape: Value, *, axes: Sequence[int] = ()) -> Value:
    sizes, axes = sizes_in(g, shape), distinct_axes(g, axes or range(x.rank), x.rank)
    require(len(sizes) == len(axes), "shape {} does not have one size for each of axes {}", sizes, axes)
    pairs = [[0, 0]] * x.rank
    for axis, size in zip(axes, sizes):
        growth = size - x.shape[axis]
        pairs[axis] = [half if growth > 0 else -half for half in halves(abs(growth))]
    return pad_with_value(g, x, pairs)
