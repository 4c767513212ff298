from itertools import product

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import rand

WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [2, 3], "strides": [3, 2], "dilations": [2, 2], "pads": [1, 1, 0, 0]},
    {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "VALID"},
]


@pytest.mark.parametrize(("window", "ceil_mode"), [*product(WINDOWS, [0, 1])])
def test_pools_on_odd_sizes(window, ceil_mode):
    x = rand(2, 3, 9, 8)
    Op("LpPool", x, p=3, ceil_mode=ceil_mode, **window).check()
    for flag in (0, 1):
        Op("MaxPool", x - 3, outputs=2, storage_order=flag, ceil_mode=ceil_mode, **window).check()
        Op("AveragePool", x, count_include_pad=flag, ceil_mode=ceil_mode, **window).check()


def test_max_pool_of_negative_bytes_ignores_the_padding():
    Op("MaxPool", -np.abs(30 * rand(1, 2, 5, 5)).astype(np.int8), kernel_shape=[3, 3], pads=[1, 1, 1, 1]).check()


@pytest.mark.parametrize("shape", [[], [[2, 3, 7, 5]]])
def test_max_unpool_puts_each_maximum_back(shape):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = Op("MaxPool", rand(2, 3, 7, 5) if shape else rand(2, 3, 6, 4), outputs=2, **window).run()
    Op("MaxUnpool", y, indices, *shape, **window).check()


def test_max_unpool_refuses_an_index_outside_the_output():
    with pytest.raises(nnkit.Error, match="index 4 is out of range"):
        Op("MaxUnpool", rand(1, 1, 2), np.array([[[0, 4]]]), kernel_shape=[2], strides=[2]).run()
