"""The floats of two bytes: every value and every border between two, and weights that are kept as such."""

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype

import nnkit
from nnkit.backends.numba.codegen.target import find_target
from nnkit.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tests.support import make_model, node, rand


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


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("x", "w"), [((1, 300), (300, 131)), ((2, 5, 2100), (2, 2100, 19)), ((1, 4, 5, 80), (3, 3, 80, 70))]
)
def test_weights_are_kept_as_halves_only_if_that_loses_nothing(check, cpu_target, dtype, exact, x, w):
    weights = rand(*w).astype(dtype).astype(FLOAT32)
    weights.flat[-1] += 0 if exact else 1e-5

    (step,) = check(
        lambda g: (g.conv if len(w) == 4 else g.matmul)(g.input(*x), g.constant(weights)), algorithm="direct"
    )
    quick = dtype == BFLOAT16 or find_target(cpu_target).has_float16
    assert (f"weights kept as {dtype}" in step.kernel) == (exact and quick)
