"""Dropout, which does nothing unless a model asks for training."""

import numpy as np

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import BOOL, accumulator
from nnkit.ir.primitive import require


@onnx_op("Dropout", since=12)
def dropout(
    g: Builder, x: Value, ratio: Value | None = None, training_mode: Value | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    if not (training_mode and g.item(training_mode)):
        return x, g.full(x.shape, True, BOOL)
    share, shape = float(g.item(ratio)) if ratio else 0.5, x.shape
    require(0 <= share < 1, "the ratio must be at least 0 and less than 1, not {}", share)

    def dropout_mask() -> Array:
        # ONNX's own cases fix the generator: with a seed, they expect the draws of numpy's Mersenne Twister.
        return np.asarray(np.random.RandomState(None if seed is None else seed % 2**32).random_sample(shape) >= share)

    (kept,) = g.host(dropout_mask, [], [(BOOL, shape)], pure=False)
    return g.cast(g.where(kept, g.cast(x, accumulator(x.dtype)) / (1 - share), 0), x.dtype), kept


@onnx_op("Dropout", since=10)
def dropout_10(g: Builder, x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return dropout(g, x)


@onnx_op("Dropout")
def dropout_7(g: Builder, x: Value, *, ratio: float = 0.5, is_test: int = 1) -> tuple[Value, Value]:
    return x, g.full(x.shape, 1, x.dtype)
