"""Dropout, which does nothing unless a model asks for training."""

from nnkit.frontends.onnx.ops.randomness import draw
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import BOOL, accumulator
from nnkit.ir.primitive import require


@onnx_op("Dropout", since=12)
def dropout(
    g: Builder, x: Value, ratio: Value | None = None, training_mode: Value | None = None, *, seed: int | None = None
) -> tuple[Value, Value]:
    if not (training_mode and g.item(training_mode)):
        return x, g.full(x.shape, True, BOOL)
    share = float(g.item(ratio)) if ratio else 0.5
    require(0 <= share < 1, "the ratio must be at least 0 and less than 1, not {}", share)
    kept = draw(g, "uniform", x.shape, seed) >= share
    return g.cast(g.where(kept, g.cast(x, accumulator(x.dtype)) / (1 - share), 0), x.dtype), kept


@onnx_op("Dropout", since=10)
def dropout_10(g: Builder, x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return dropout(g, x)


@onnx_op("Dropout")
def dropout_7(g: Builder, x: Value, *, ratio: float = 0.5, is_test: int = 1) -> tuple[Value, Value]:
    return x, g.full(x.shape, 1, x.dtype)
