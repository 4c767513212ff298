"""Models in float16 and bfloat16, on a backend that computes in float32."""

import numpy as np
import onnx
import pytest

import nnkit
from nnkit.ir.dtypes import BFLOAT16, FLOAT16
from tests.support import make_model, node, rand

halves = pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)


def both(nodes, feeds, weights, **options):
    """The session on numba alone, its outputs, and the interpreter's."""
    model = make_model(nodes, feeds, weights, "y")
    session = nnkit.compile(model, backends=["numba"])
    return session, session.run(feeds, **options), nnkit.compile(model, disable_compile=True).run(feeds, **options)


@halves
def test_every_op_still_rounds_and_overflows(dtype):
    feeds = {"x": np.array([0.3, 1, 3, 300, 3e-6, -np.inf, np.nan], dtype)}
    nodes = [node("Add", "x big", "a"), node("Sub", "a big", "b"), node("Mul", "b x", "c"), node("Div", "c x", "y")]
    _, got, expected = both(nodes, feeds, {"big": np.array([2048], dtype)}, fetch=["a", "b", "c"])
    assert expected["b"][0] == 0 and np.isinf(expected["y"][3]) == (dtype == FLOAT16)
    for name, right in expected.items():
        assert got[name].dtype == dtype
        np.testing.assert_array_equal(got[name].astype(np.float32), right.astype(np.float32))


@halves
def test_only_the_ends_of_a_model_are_stored_as_halves(dtype):
    nodes = [
        node("Cast", "x", "a", to=onnx.helper.np_dtype_to_tensor_dtype(dtype)),
        node("Conv", "a w b", "c", pads=[1] * 4),
        node("Relu", "c", "d"),
        node("MaxPool", "d", "e", kernel_shape=[2, 2]),
        node("Flatten", "e", "f"),
        node("MatMul", "f m", "g"),
        node("Softmax", "g", "y"),
    ]
    weights = {"w": rand(8, 3, 3, 3) / 5, "b": rand(8), "m": rand(200, 10) / 14}
    weights = {name: array.astype(dtype) for name, array in weights.items()}
    session, got, expected = both(nodes, {"x": rand(2, 3, 6, 6)}, weights)
    assert [step.node.output.dtype == dtype for step in session.plan.steps].count(True) == 1
    assert got["y"].dtype == dtype
    np.testing.assert_allclose(got["y"].astype(np.float32), expected["y"].astype(np.float32), rtol=1e-2, atol=1e-6)


def test_a_recurrent_cell_is_widened():
    weights = {"w": rand(1, 64, 5).astype(FLOAT16) / 3, "r": rand(1, 64, 16).astype(FLOAT16) / 3}
    _, got, expected = both([node("LSTM", "x w r", "y", hidden_size=16)], {"x": rand(7, 2, 5).astype(FLOAT16)}, weights)
    np.testing.assert_allclose(got["y"], expected["y"], atol=2e-3)


def test_a_backend_that_takes_halves_gets_them():
    feeds, weights = {"x": rand(3, 5).astype(FLOAT16)}, {"w": rand(5, 4).astype(FLOAT16)}
    session = nnkit.compile(make_model([node("MatMul", "x w", "y")], feeds, weights, "y"), backends=["numpy", "numba"])
    assert [(step.op, step.backend) for step in session.plan.steps] == [("matmul", "numpy")]


def test_a_comparison_sees_widened_tensors_and_does_not_blame_the_last_cast():
    nodes = [
        node("MatMul", "x w", "a"),
        node("MatMul", "a w", "b"),
        node("MatMul", "b w", "c"),
        node("Cast", "c", "y", to=1),
    ]
    feeds, weights = {"x": rand(40, 700).astype(FLOAT16)}, {"w": (rand(700, 700) / 26).astype(FLOAT16)}
    model = make_model(nodes, feeds, weights, "y")
    comparison = nnkit.compare(nnkit.compile(model, disable_compile=True), nnkit.compile(model), feeds)
    assert not comparison["b"].recomputed
    assert comparison["y"].tolerance == comparison["c"].tolerance and comparison.first_divergence is None
