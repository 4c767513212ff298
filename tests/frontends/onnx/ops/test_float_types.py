"""The neural-network ops in the float types for which ONNX Runtime has few kernels, against their float32 forms."""

import copy
import functools

import ml_dtypes
import numpy as np
import pytest

from tests.frontends.onnx.ops.single import Op
from tests.support import assert_close, rand

X, WINDOW = rand(2, 4, 5, 6), {"kernel_shape": [2, 3], "pads": [1, 0, 1, 2]}
BOXES = np.float32([[0, 0.5, 1, 4, 3.5]])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2), (np.float64, 1e-5)])
@pytest.mark.parametrize(
    "op",
    [
        Op("Conv", X, rand(3, 4, 2, 3), rand(3), **WINDOW),
        Op("ConvTranspose", X, rand(4, 3, 2, 3), rand(3), strides=[3, 2], **WINDOW),
        Op("DeformConv", X, rand(3, 4, 2, 3), rand(2, 12, 6, 6), rand(3), rand(2, 6, 6, 6), **WINDOW),
        Op("Col2Im", rand(1, 4, 6), [3, 4], [2, 2]),
        Op("MaxPool", X, outputs=2, **WINDOW),
        Op("AveragePool", X, **WINDOW),
        Op("LpPool", X, **WINDOW),
        Op("GlobalLpPool", X, p=3),
        Op("BatchNormalization", X, *np.abs(rand(4, 4)), training_mode=1, outputs=3),
        Op("LogSoftmax", X),
        Op("Hardmax", X),
        Op("SoftmaxCrossEntropyLoss", rand(3, 4), [0, 3, 1], np.abs(rand(4))),
        Op("Resize", X, None, None, [2, 4, 3, 11], mode="cubic"),
        Op("GridSample", X, rand(2, 3, 3, 2), mode="cubic", padding_mode="reflection"),
        Op("AffineGrid", rand(1, 2, 3), [1, 1, 3, 4]),
        Op("RoiAlign", X, BOXES[:, 1:], [1], output_width=2),
        Op("MaxRoiPool", X, BOXES, pooled_shape=[2, 2]),
        Op("GRU", rand(4, 2, 3), rand(1, 6, 3), rand(1, 6, 2), hidden_size=2, outputs=2),
        Op("LSTM", rand(4, 2, 3), rand(1, 8, 3), rand(1, 8, 2), None, np.int32([4, 2]), hidden_size=2, outputs=3),
        Op("Attention", X, X, X, rand(5, 5), is_causal=1, opset=23),
        Op("RotaryEmbedding", X, *rand(2, 2, 5, 3), opset=23),
    ],
    ids=str,
)
def test_other_floats_give_what_float32_does(op, dtype, tolerance):
    def retyped(array, *steps):
        return functools.reduce(np.ndarray.astype, steps, array) if array.dtype == np.float32 else array

    def run(*steps):
        other = copy.copy(op)
        other.arrays = {name: retyped(array, *steps) for name, array in op.arrays.items()}
        return other.run()

    for actual, expected in zip(run(dtype), run(dtype, np.float32), strict=True):
        assert_close(actual, retyped(expected, dtype), tolerance)
