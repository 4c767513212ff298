import warnings

import numpy as np
import onnx.backend.test
import pytest

import nnkit
from tests.support import make_model, node, rand

X, Y = rand(2, 3), rand(2, 3, seed=1)
MODEL = make_model([node("Sub", "x y", "a/b"), node("Neg", "x", "n")], {"x": X, "y": Y}, outputs="a/b n a/b")


@pytest.mark.parametrize("inputs", [[X, Y], (X, Y), {"y": Y, "x": X}])
def test_outputs_come_by_position_and_by_name(inputs):
    outputs = nnkit.onnx_backend.prepare(MODEL, disable_compile=True).run(inputs)
    np.testing.assert_array_equal(outputs, [X - Y, -X, X - Y])
    assert outputs["a/b"] is outputs[0]


def test_keywords_are_options():
    assert nnkit.onnx_backend.prepare(MODEL, backends=["numpy"]).session.plan.steps[0].backend == "numpy"
    with pytest.raises(nnkit.ConfigError, match="disable_compile"):
        nnkit.onnx_backend.prepare(MODEL, disable_compiler=True)


def test_a_wrong_number_of_inputs_is_an_error():
    with pytest.raises(nnkit.InputError, match="3 inputs"):
        nnkit.onnx_backend.run_model(MODEL, [X, Y, X], disable_compile=True)
    with pytest.raises(nnkit.InputError, match="y"):
        nnkit.onnx_backend.run_model(MODEL, X, disable_compile=True)


def test_only_known_ops_on_the_cpu_device_are_compatible():
    assert nnkit.onnx_backend.is_compatible(MODEL)
    assert not nnkit.onnx_backend.is_compatible(MODEL, "CUDA")
    assert not nnkit.onnx_backend.is_compatible(make_model([node("Imagine", "x", "y")], {"x": X}))
    with pytest.raises(nnkit.ConfigError, match="CUDA:1"):
        nnkit.onnx_backend.prepare(MODEL, "CUDA:1")


@pytest.mark.parametrize(
    ("op", "inputs", "keywords", "expected"),
    [
        (node("Clip", "x _ high", "y"), [X, np.float32(0)], {}, np.minimum(X, 0)),
        (node("Clip", "x", "y", max=0.0), X, {"opset_version": 7}, np.minimum(X, 0)),
        (node("Mul", "x x", "y"), [X, X], {}, X * X),
        (node("ConcatFromSequence", "s", "y", axis=0), [[X, Y]], {}, np.concatenate([X, Y])),
    ],
)
def test_a_single_node_runs(op, inputs, keywords, expected):
    (y,) = nnkit.onnx_backend.run_node(op, inputs, backends=["numpy"], **keywords)
    np.testing.assert_array_equal(y, expected, strict=True)


def test_the_standard_test_runner_drives_it():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(nnkit.onnx_backend, test_kwargs={"test_add": {"rtol": 1e-6}})
    result = runner.test_cases["OnnxBackendNodeModelTest"]("test_add_cpu").run()
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (1, [], [], [])
