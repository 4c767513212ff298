"""Normalisations."""

import math

from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Shape, Value
from nnkit.ir.dtypes import accumulator
from nnkit.ir.primitive import broadcast_shapes, require


def _wide(g: Builder, x: Value) -> Value:
    return g.cast(x, accumulator(x.dtype))


def _per_channel(g: Builder, vector: Value, x: Value) -> Value:
    """A vector in the dtype of `x`, laid along its axis 1."""
    require(vector.shape == (x.shape[1:2] or (1,)), "{} does not have one value for each channel of {}", vector, x)
    return g.reshape(g.cast(vector, x.dtype), [size if axis == 1 else 1 for axis, size in enumerate(x.shape)])


def _moments(g: Builder, x: Value, axes: Shape) -> tuple[Value, Value]:
    mean = g.reduce("mean", x, axes)
    deviation = x - mean
    return mean, g.reduce("mean", deviation * deviation, axes)


def _affine(g: Builder, y: Value, scale: Value, bias: Value | None) -> Value:
    for factor in filter(None, (scale, bias)):
        require(broadcast_shapes(y.shape, factor.shape) == y.shape, "{} does not fit shape {}", factor, y.shape)
    y = g.cast(y, scale.dtype) * scale
    return y + bias if bias else y


@onnx_op("BatchNormalization", since=14)
def batch_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Value, ...]:
    wide = _wide(g, x)
    scale, bias, center, spread = (_per_channel(g, vector, wide) for vector in (scale, bias, mean, variance))
    statistics = []
    if training_mode:
        center, spread = _moments(g, wide, tuple(axis for axis in range(x.rank) if axis != 1))
        seen = [g.cast(g.reshape(new, mean.shape), mean.dtype) for new in (center, spread)]
        statistics = [*(old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen)), *seen]
    return g.cast((wide - center) * (scale / g.map("sqrt", spread + epsilon)) + bias, x.dtype), *statistics


@onnx_op("BatchNormalization")
def batch_normalization_7(
    g: Builder,
    x: Value,
    *vectors: Value,
    outputs: tuple[str, ...] = (),
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
) -> tuple[Value, ...]:
    """More than one output means training. Without `spatial`, every element of a sample is a channel."""
    flat = x if spatial else g.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    flat_vectors = [g.reshape(vector, [vector.size]) for vector in vectors]
    y, *statistics = batch_normalization(
        g, flat, *flat_vectors, epsilon=epsilon, momentum=momentum, training_mode=any(outputs[1:])
    )
    return g.reshape(y, x.shape), *[g.reshape(statistic, vectors[0].shape) for statistic in statistics]


@onnx_op("InstanceNormalization")
def instance_normalization(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    require(x.rank > 2, "{} has no spatial axis", x)
    y = g.normalize(_wide(g, x), range(2, x.rank), epsilon)
    return g.cast(y * _per_channel(g, scale, y) + _per_channel(g, bias, y), x.dtype)


@onnx_op("GroupNormalization")
def group_normalization(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    require(x.rank > 1 and num_groups > 0 and x.shape[1] % num_groups == 0, "{} has no {} equal groups", x, num_groups)
    if scale.shape == bias.shape == (num_groups,):
        members = (num_groups, x.shape[1] // num_groups)
        scale, bias = (g.reshape(g.broadcast(g.reshape(v, (-1, 1)), members), [x.shape[1]]) for v in (scale, bias))
    groups = g.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    y = g.reshape(g.normalize(groups, [2], epsilon), x.shape)
    return y * _per_channel(g, scale, y) + _per_channel(g, bias, y)


@onnx_op("LayerNormalization")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    outputs: tuple[str, ...] = (),
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    axes = tuple(range(g.axis(axis, x.rank), x.rank))
    y = _affine(g, g.normalize(x, axes, epsilon), scale, bias)
    if not any(outputs[1:]):
        return (y,)
    mean, variance = _moments(g, _wide(g, x), axes)
    return y, *[g.cast(value, dtype_of(stash_type)) for value in (mean, 1 / g.map("sqrt", variance + epsilon))]


@onnx_op("RMSNormalization")
@onnx_op("SimplifiedLayerNormalization")  # ONNX Runtime's name, which it puts in the default domain
def rms_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    outputs: tuple[str, ...] = (),
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, ...]:
    axes = range(g.axis(axis, x.rank), x.rank)
    y = _affine(g, g.normalize(x, axes, epsilon, center=False), scale, None)
    if not any(outputs[1:]):
        return (y,)
    wide = _wide(g, x)
    return y, g.cast(1 / g.map("sqrt", g.reduce("mean", wide * wide, axes) + epsilon), dtype_of(stash_type))


@onnx_op("MeanVarianceNormalization")
def mean_variance_normalization(g: Builder, x: Value, *, axes: Shape = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    wide = _wide(g, x)
    mean, variance = _moments(g, wide, axes or tuple(range(x.rank)))
    return g.cast((wide - mean) / (g.map("sqrt", variance) + epsilon), x.dtype)


@onnx_op("LpNormalization")
def lp_normalization(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require(p in (1, 2), "p must be 1 or 2, not {}", p)
    wide = _wide(g, x)
    total = g.reduce("sum", g.map("abs", wide) if p == 1 else wide * wide, [axis])
    norm = total if p == 1 else g.map("sqrt", total)
    return g.cast(g.where(g.map("eq", norm, 0), 0, wide / norm), x.dtype)


@onnx_op("LRN")
def lrn(g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Value:
    require(x.rank > 1 and size > 0, "cannot normalise {} over {} channels", x, size)
    wide = _wide(g, x)
    squares = g.reshape(wide * wide, (*x.shape[:2], math.prod(x.shape[2:])))
    sums = g.reshape(g.pool("sum", squares, [size], pads=[((size - 1) // 2, size // 2)]), x.shape)
    return g.cast(wide / g.map("pow", bias + alpha / size * sums, beta), x.dtype)
