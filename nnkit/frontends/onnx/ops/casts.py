"""Conversions between element types."""

import numpy as np
import onnx

from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Builder, DType, Value


def dtype_of(code: int) -> DType:
    """The dtype that a `TensorProto.DataType` stands for."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


@onnx_op("Cast")
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1) -> Value:
    return g.cast(x, dtype_of(to))
