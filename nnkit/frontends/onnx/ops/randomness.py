"""Ops that draw random numbers. A node with a seed draws the same series in every session, compiled or interpreted."""

from collections.abc import Sequence

import numpy as np

from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, DType, Value
from nnkit.ir.dtypes import FLOAT64, accumulator, is_float
from nnkit.ir.primitive import require


def _generator(seed: float | None, turn: int) -> np.random.Generator | np.random.RandomState:
    """numpy promises that a `RandomState` gives the same numbers in every release, and ONNX's own cases expect those
    of a whole seed from a node's first turn."""
    if seed is None:
        return np.random.default_rng()
    if seed % 1 == 0 and not turn:
        return np.random.RandomState(int(seed) % 2**32)
    return np.random.RandomState(np.array([seed, turn], FLOAT64).view(np.uint32))


def draw(g: Builder, distribution: str, shape: Sequence[int], seed: float | None, dtype: DType = FLOAT64) -> Value:
    """From the "uniform" or "normal" distribution, anew in each run and each turn of a loop."""
    require(min(shape, default=0) >= 0, "shape {} has a negative size", shape)
    require(is_float(dtype), "random numbers must be floats, not {}", dtype)
    draws, node, size = g.draws, g.sources, tuple(shape)

    def next_numbers() -> Array:
        turn = draws.get(node, 0)
        if seed is not None:
            draws[node] = turn + 1
        return np.asarray(getattr(_generator(seed, turn), distribution)(size=size))

    next_numbers.__name__ = distribution
    return g.host(next_numbers, [], [(dtype, size)], pure=False)[0]


def uniform(
    g: Builder, shape: Sequence[int], dtype: DType, *, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    y = g.cast(draw(g, "uniform", shape, seed, accumulator(dtype)) * (high - low) + low, dtype)
    # Rounding must not reach the upper bound, which is no part of the range.
    return g.clip(y, None, float(np.nextafter(dtype.type(high), dtype.type(low)))) if low < high else y


def normal(
    g: Builder, shape: Sequence[int], dtype: DType, *, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    return g.cast(draw(g, "normal", shape, seed, accumulator(dtype)) * scale + mean, dtype)


@onnx_op("RandomUniform")
def random_uniform(g: Builder, *, shape: Sequence[int], dtype: int = 1, **attrs: float) -> Value:
    return uniform(g, shape, dtype_of(dtype), **attrs)


@onnx_op("RandomUniformLike")
def random_uniform_like(g: Builder, x: Value, *, dtype: int = 0, **attrs: float) -> Value:
    return uniform(g, x.shape, dtype_of(dtype) if dtype else x.dtype, **attrs)


@onnx_op("RandomNormal")
def random_normal(g: Builder, *, shape: Sequence[int], dtype: int = 1, **attrs: float) -> Value:
    return normal(g, shape, dtype_of(dtype), **attrs)


@onnx_op("RandomNormalLike")
def random_normal_like(g: Builder, x: Value, *, dtype: int = 0, **attrs: float) -> Value:
    return normal(g, x.shape, dtype_of(dtype) if dtype else x.dtype, **attrs)


@onnx_op("Bernoulli")
def bernoulli(g: Builder, p: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return g.cast(draw(g, "uniform", p.shape, seed) < g.cast(p, FLOAT64), dtype_of(dtype) if dtype else p.dtype)


def _multinomial(logits: Array, draws: Array) -> Array:
    totals = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    picks = [np.searchsorted(row, points * row[-1], "right") for row, points in zip(totals, draws)]
    return np.array(picks).reshape(draws.shape).clip(max=logits.shape[1] - 1)


@onnx_op("Multinomial")
def multinomial(g: Builder, logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    require(logits.rank == 2 and logits.shape[1], "{} must have shape (batch, classes)", logits)
    draws = draw(g, "uniform", (logits.shape[0], sample_size), seed)
    return g.host(_multinomial, [g.cast(logits, FLOAT64), draws], [(dtype_of(dtype), draws.shape)])[0]
