"""Normalisations."""

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import accumulator
from nnkit.ir.primitive import require


def _per_channel(g: Builder, vector: Value, x: Value) -> Value:
    """A vector in the dtype of `x`, laid along its axis 1."""
    require(vector.shape == (x.shape[1:2] or (1,)), "{} does not have one value for each channel of {}", vector, x)
    return g.reshape(g.cast(vector, x.dtype), [size if axis == 1 else 1 for axis, size in enumerate(x.shape)])


@onnx_op("BatchNormalization")
def batch_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    **rest: float,
) -> Value:
    wide = g.cast(x, accumulator(x.dtype))
    scale, bias, mean, variance = (_per_channel(g, vector, wide) for vector in (scale, bias, mean, variance))
    return g.cast((wide - mean) * (scale / g.map("sqrt", variance + epsilon)) + bias, x.dtype)


@onnx_op("LayerNormalization")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    y = g.normalize(x, range(g.axis(axis, x.rank), x.rank), epsilon) * scale
    return y if bias is None else y + bias
