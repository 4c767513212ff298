"""Products with weights that stay quantised."""

import ml_dtypes
import numpy as np
import pytest

import nnkit
from nnkit.ir import Value
from tests import support
from tests.frontends.tflite.writer import Tensor, run, single
from tests.support import assert_close, integers, node, ops, rand


@pytest.mark.parametrize(
    ("dtype", "low", "high", "zero", "shape", "bits"),
    [
        (np.uint8, 0, 16, 8, (5, 32, 70), 4),
        (np.uint8, 0, 16, None, (3, 8, 129), 4),
        (np.uint8, 0, 16, 15, (3, 12, 5), 8),
        (np.uint8, 0, 4, None, (2, 48, 64), 2),
        (np.uint8, 0, 256, 3, (1, 100, 33), 8),
        (np.int8, -127, 128, 0, (1, 4, 1), 8),
        (ml_dtypes.int4, -8, 8, 0, (4, 16, 40), 4),
    ],
)
def test_codes_take_the_fewest_bits_that_fill_words(check, dtype, low, high, zero, shape, bits):
    random, heads = np.random.default_rng(0), (shape[0], 1, shape[2])
    zeros = random.integers(low, high, heads) if zero is None else np.full((1, 1, 1), zero)

    def build(g):
        codes, x = Value.of(random.integers(low, high, shape).astype(dtype)), g.input(2, shape[0] * shape[1])
        product = g.emit("blocked_matmul", x, codes, g.weights(*heads), Value.of(zeros.astype(dtype)))
        return product + g.input(2, shape[2])

    assert f"{bits} bits" in " ".join(step.kernel for step in check(build))


@pytest.mark.parametrize(
    ("rows", "backend", "op"), [(1, "numba", "blocked_matmul"), (9, "numba", "matmul"), (1, "numpy", "matmul")]
)
@pytest.mark.parametrize("zeros", ["", " z"])
def test_matmul_n_bits_is_one_step(rows, backend, op, zeros):
    product = node("MatMulNBits", f"x q s{zeros}", "y", domain="com.microsoft", K=480, N=300, bits=4, block_size=32)
    weights = {"q": integers(np.uint8, 300, 15, 16), "s": rand(300, 15), "z": integers(np.uint8, 300, 8)}
    assert ops(support.check([product], {"x": rand(rows, 480)}, weights, backends=[backend])) == [op]


@pytest.mark.parametrize(
    ("scales", "attrs", "op"),
    [
        ((), {}, "blocked_matmul"),
        ((300,), {}, "blocked_matmul"),
        ((8, 300), {"axis": 0, "block_size": 64}, "blocked_matmul"),
        ((512,), {"axis": 0}, "matmul"),
        ((512, 5), {"block_size": 60}, "matmul"),
    ],
)
def test_dequantised_weights_stay_small_if_their_scales_hold_along_the_depth(scales, attrs, op):
    nodes = [node("DequantizeLinear", "q s z", "w", **attrs), node("MatMul", "x w", "y")]
    weights = {"q": integers(np.int8, 512, 300), "s": rand(*scales), "z": integers(np.int8, *scales)}
    assert ops(support.check(nodes, {"x": rand(1, 512)}, weights)) == [op]


def test_dynamic_range_weights_stay_small():
    x, codes, scales = rand(1, 512), integers(np.int8, 300, 512), np.abs(rand(300))
    file = single("FULLY_CONNECTED", x, Tensor(codes, scale=scales), options="FullyConnected")
    session = nnkit.compile(bytes(file))
    assert_close(run(session, file.feeds)[0], np.float32(np.float64(x) @ codes.T * scales))
    assert ops(session) == ["blocked_matmul"]
