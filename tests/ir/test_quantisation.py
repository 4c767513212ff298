import numpy as np
import pytest

import nnkit
from nnkit.ir import Value
from nnkit.ir.evaluate import evaluate_graph
from nnkit.ir.quantisation import integer_matmul, requantize
from nnkit.ir.recorder import Recorder
from tests.support import assert_close


def evaluated(build, *arrays):
    inputs = [Value(array.dtype, array.shape) for array in arrays]
    with Recorder() as g:
        output = build(g, *inputs)
    return evaluate_graph(g.graph(inputs, [output]), arrays)[0]


def test_int16_activations_are_summed_in_int64():
    a, b = np.full((1, 1001), -32768, np.int16), np.full((1001, 2), -127, np.int8)
    sums = evaluated(integer_matmul, a, b, np.int16([0]), np.int8([0, 1]))
    assert_close(sums, np.int64([[127, 128]]) * 32768 * 1001)


def test_a_zero_point_must_have_the_dtype_of_its_operand():
    with pytest.raises(nnkit.Error, match="zero points"):
        evaluated(integer_matmul, np.uint8([[1]]), np.int8([[1]]), np.int8([0]), np.int8([0]))


def test_requantisation_scales_each_channel_and_saturates():
    y = evaluated(requantize, np.int32([[10, 10], [-9000, 9000]]), np.float32([0.25, 0.35]), np.int8([3]))
    assert_close(y, np.int8([[5, 7], [-128, 127]]))
