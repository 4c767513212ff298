"""What the attention ops share: splitting heads, masks, rotation by position, and attention with its variations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnkit.ir import Builder, DType, Value
from nnkit.ir.dtypes import BOOL, INT64
from nnkit.ir.limits import counting
from nnkit.ir.primitive import PRIMITIVES, require

Change = Callable[[Value], Value]


def split_heads(g: Builder, x: Value, heads: int) -> Value:
    """From [batch, length, heads * depth] to [batch, heads, length, depth], unless it is that already."""
    if x.rank == 4:
        return x
    require(x.rank == 3 and heads > 0 and x.shape[2] % heads == 0, "cannot split {} into {} heads", x, heads)
    return g.move_axis(g.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def join_heads(g: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return g.reshape(g.move_axis(x, 1, 2), (batch, length, heads * depth))


def numbered(size: int, axis: int) -> Value:
    """0, 1, 2, ... along one axis, counted from the end, of [batch, heads, queries, keys]."""
    return Value.of(counting(size, INT64).reshape(size, *[1] * (-1 - axis)))


def per_sequence(g: Builder, numbers: Value) -> Value:
    """One integer for each member of the batch, ready to meet `numbered`."""
    return g.reshape(g.cast(numbers, INT64), (numbers.size, 1, 1, 1))


def score_bias(g: Builder, masks: list[Value], dtype: DType, refused: float = -np.inf) -> Value | None:
    """One addend for the scores, from addends and from bool masks, which say where attention is allowed."""
    addends = [g.cast(mask, dtype) for mask in masks if mask.dtype != BOOL]
    bias = sum(addends[1:], addends[0]) if addends else None
    for mask in masks:
        if mask.dtype == BOOL:
            bias = g.where(mask, bias or g.constant(0, dtype), refused)
    return bias and g.with_rank(bias, 4)


class Stages(NamedTuple):
    """The steps of attention, in the order of the standard's `qk_matmul_output_mode`."""

    scores: Value
    changed: Value
    biased: Value
    weights: Value
    result: Value


def _unless_blind(g: Builder, y: Value, bias: Value | None) -> Value:
    """Zero for a query that may see no key. Unlike replacing every NaN, this lets a NaN in the inputs show."""
    if bias is None:
        return y
    blind = g.map("eq", g.reduce("max", bias, [3]), -np.inf)
    return y if g.known(blind) and not g.read(blind).any() else g.where(blind, 0, y)


def _scale(q: Value, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[3]) if scale is None else scale


def attend(g: Builder, q: Value, k: Value, v: Value, bias: Value | None, scale: float | None) -> Value:
    if not k.shape[2]:
        return g.full((*q.shape[:3], v.shape[3]), 0, q.dtype)
    return _unless_blind(g, g.attention(q, k, g.cast(v, q.dtype), bias, scale=_scale(q, scale)), bias)


def attend_in_stages(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    scale: float | None,
    *,
    change: Change | None = None,
    weigh: Change | None = None,
) -> Stages:
    """For what the primitive cannot do: to `change` the scores, to `weigh` them in another way, or to show them."""
    v = g.cast(v, q.dtype)
    PRIMITIVES["attention"].infer(q, k, v, *filter(None, [bias]))
    (batch, heads, length, _), shared = q.shape, k.shape[1]

    def by_group(x: Value, y: Value) -> Value:
        stacked = g.reshape(x, (batch, shared, heads // shared * length, x.shape[3]))
        return g.reshape(stacked @ y, (batch, heads, length, y.shape[3]))

    scores = by_group(q, g.move_axis(k, 2, 3)) * _scale(q, scale)
    changed = change(scores) if change else scores
    biased = changed + bias if bias else changed
    weights = _unless_blind(g, weigh(biased) if weigh else g.softmax(biased, 3), bias)
    return Stages(scores, changed, biased, weights, by_group(weights, v))


def soft_cap(g: Builder, cap: float) -> Change | None:
    return (lambda scores: cap * g.map("tanh", scores / cap)) if cap else None


def rotated(g: Builder, x: Value, cos: Value, sin: Value, interleaved: int, width: int = 0) -> Value:
    """Turns pairs of the first `width` features of [batch, heads, length, depth] by angles [batch, length, pairs]."""
    width = width or 2 * cos.shape[-1]
    pairs = width // 2
    fits = cos.shape == sin.shape and cos.shape[-1] == pairs and width <= x.shape[3] and width % 2 == 0
    require(fits, "cosines {} and sines {} cannot turn {} features of {}", cos, sin, width, x)
    # Working with the heads side by side, as they usually lie in memory, leaves no transpose to do.
    turned, rest = g.split(g.move_axis(x, 1, 2), [width, x.shape[3] - width], 3)
    axis, shape = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    real, imaginary = g.split(g.reshape(turned, (*turned.shape[:3], *shape)), [1, 1], axis)
    cos, sin = (g.reshape(g.cast(part, x.dtype), (*part.shape[:-1], 1, *real.shape[3:])) for part in (cos, sin))
    both = g.concat([cos * real - sin * imaginary, sin * real + cos * imaginary], axis)
    return g.move_axis(g.concat([g.reshape(both, turned.shape), rest], 3), 2, 1)
