"""Conversions to and from the floats of two bytes, for every value and every border between two."""

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype

import nnkit
from nnkit.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tests.support import make_model, node


def assert_converts(x, dtype, cpu_target):
    model = make_model([node("Cast", "x", "y", to=np_dtype_to_tensor_dtype(dtype))], {"x": x}, {}, "y")
    got = nnkit.compile(model, backends=["numba"], cpu_target=cpu_target).run(x)["y"]
    numbers = x == x
    assert got[numbers].tobytes() == x[numbers].astype(dtype).tobytes()
    assert np.isnan(got[~numbers]).all()


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_conversions_are_numpys(cpu_target, dtype):
    with np.errstate(all="ignore"):
        every = np.arange(2**16 - 1, dtype=np.uint16).view(dtype)
        assert_converts(every, FLOAT32, cpu_target)
        wide = every.astype(FLOAT32)
        borders = np.concatenate([wide, wide[1:] / 2 + wide[:-1] / 2, np.float32([65520, 1e9, 3.4e38, -3.4e38])])
        near = [np.nextafter(borders, np.float32(side)) for side in (-np.inf, np.inf)]
        assert_converts(np.concatenate([borders, *near]), dtype, cpu_target)
