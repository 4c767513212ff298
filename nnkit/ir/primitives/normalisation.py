"""Softmax, normalisation and attention: composites that a backend gains most by running whole."""

from typing import TYPE_CHECKING

from nnkit.ir.dtypes import accumulator
from nnkit.ir.graph import Node, Value
from nnkit.ir.primitive import Type, broadcast_shapes, composite, like_first, require

if TYPE_CHECKING:
    from nnkit.ir.builder import Builder

ALONG_ROWS = frozenset({"softmax", "log_softmax", "normalize"})
"""Each result depends on a whole row of the input, and on no other."""


@composite(like_first)
def softmax(g: Builder, x: Value, *, axis: int) -> Value:
    wide = g.cast(x, accumulator(x.dtype))
    powers = g.map("exp", wide - g.reduce("max", wide, [axis]))
    return g.cast(powers / g.reduce("sum", powers, [axis]), x.dtype)


@composite(like_first)
def log_softmax(g: Builder, x: Value, *, axis: int) -> Value:
    wide = g.cast(x, accumulator(x.dtype))
    shifted = wide - g.reduce("max", wide, [axis])
    # The largest element adds exactly 1 to the sum. Kept out of it, it does not swallow the digits of the others.
    largest = g.map("eq", shifted, 0)
    others = g.reduce("sum", g.where(largest, 0, g.map("exp", shifted)), [axis])
    ties = g.reduce("sum", g.cast(largest, wide.dtype), [axis]) - 1
    return g.cast(shifted - g.map("log1p", others + ties), x.dtype)


@composite(like_first)
def normalize(g: Builder, x: Value, *, axes: tuple[int, ...], epsilon: float, center: bool) -> Value:
    """Divides by the root mean square over `axes`, after taking the mean away if `center` is set."""
    wide = g.cast(x, accumulator(x.dtype))
    if center:
        wide = wide - g.reduce("mean", wide, axes)
    return g.cast(wide / g.map("sqrt", g.reduce("mean", wide * wide, axes) + epsilon), x.dtype)


def _attention_type(q: Value, k: Value, v: Value, *mask: Value, **attrs: object) -> Type:
    fits = (
        q.rank == k.rank == v.rank == 4
        and q.dtype == k.dtype == v.dtype
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and k.shape[1] > 0
        and q.shape[1] % k.shape[1] == 0
    )
    require(fits, "queries {}, keys {} and values {} do not fit together", q, k, v)
    scores = (*q.shape[:3], k.shape[2])
    for bias in mask:
        fits = bias.rank == 4 and bias.dtype == q.dtype and broadcast_shapes(bias.shape, scores) == scores
        require(fits, "mask {} does not fit scores of shape {}", bias, scores)
    return q.dtype, (*q.shape[:3], v.shape[3])


def _attention_cost(node: Node) -> int:
    q, k = node.inputs[:2]
    return (q.size + node.output.size) * k.shape[2]


@composite(_attention_type, multiply_adds=_attention_cost)
def attention(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    *mask: Value,
    scale: float,
    nan_to_zero: bool,
    floor: float | None,
    precision: str,
) -> Value:
    """softmax(scale * q @ k.T + mask) @ v on [batch, heads, length, depth].

    Consecutive query heads may share a head of keys and values. With `nan_to_zero`, a row whose softmax is NaN, as
    that of a wholly masked row is, gets weights of zero. With a `floor`, an entry of the mask that is at or below it
    replaces the score, whatever that is, instead of being added to it. `precision` is that of both products.
    """
    g.precision = precision
    dtype, (batch, heads, length, depth), (_, shared, keys, _) = q.dtype, q.shape, k.shape
    q, k, v, *biases = (g.cast(value, accumulator(dtype)) for value in (q, k, v, *mask))
    stacked = (batch, shared, heads // shared * length)
    scores = g.reshape(q, (*stacked, depth)) @ g.transpose(k, (0, 1, 3, 2))
    scores = g.reshape(scores, (batch, heads, length, keys)) * scale
    for bias in biases:
        scores = scores + bias if floor is None else g.where(bias <= floor, bias, scores + bias)
    weights = g.softmax(scores, 3)
    if nan_to_zero:
        weights = g.where(g.map("isnan", weights), 0, weights)
    return g.cast(g.reshape(g.reshape(weights, (*stacked, keys)) @ v, (batch, heads, length, v.shape[3])), dtype)
