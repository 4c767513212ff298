"""Integer products give exact sums on OpenCL."""

import numpy as np
import pytest

from nnkit.ir.quantisation import integer_matmul
from tests.backends.numba.test_integer import SHAPES, conv


@pytest.mark.parametrize(("x", "w", "window"), SHAPES, ids=str)
@pytest.mark.parametrize(("x_type", "w_type", "computed"), [(np.uint8, np.int8, False), (np.int8, np.uint8, True)])
def test_sums_are_exact(check, x, w, window, x_type, w_type, computed):
    def build(g):
        w_zero = g.weights(1 if computed else w[-1], dtype=w_type)
        operands = g.input(*x, dtype=x_type), g.weights(*w, dtype=w_type), g.input(1, dtype=x_type), w_zero
        return integer_matmul(g, *operands) if window is None else conv(g, *operands, **window)

    kernels = check(build, computed_weights=computed)
    assert "product" in kernels or "depthwise" in kernels
