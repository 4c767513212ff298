"""ONNX's own node cases, through its standard backend interface and at its own tolerances."""

import itertools
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import nnkit

with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose as they are made
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

MODES = {"interpreted": {"disable_compile": True}, "compiled": {}}

# A case listed here must fail, and only by giving other numbers. Once it passes, the test demands its removal.
FAILURES = {
    **{
        f"logsoftmax_small_log_probability_{dtype}_axis_{axis}_expanded{version}": (
            "the graph takes the log of a sum that rounds to 1, but expects the result of LogSoftmax"
        )
        for dtype, axis, version in itertools.product(["float16", "float32", "float64"], [0, 1, -1], ["", "_ver18"])
    },
    **dict.fromkeys(["bernoulli_seed", "bernoulli_seed_expanded"], "it expects the draws of another generator"),
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the overhang of ceil_mode as padding, which ONNX Runtime and PyTorch do not"
    ),
    "attention_4d_causal_fp16_expanded": "rounding to float16 after each op puts two elements two steps off",
}

# These fail only on numba's kernels.
COMPILED_FAILURES = {
    f"geglu{kind}{form}": "1 + erf(-2.83) cancels, so one rounding step of erf is 0.1% of one element"
    for kind, form in itertools.product(["", "_approximate_none", "_float16"], ["", "_expanded"])
}

# These expect one particular draw, with no seed. They count as failures, though now and then chance passes one.
UNSEEDED = {"bernoulli", "bernoulli_expanded", "bernoulli_double", "bernoulli_double_expanded"}


def marks(name, mode):
    failures = FAILURES | COMPILED_FAILURES if mode == "compiled" else FAILURES
    reason = "it is random" if name in UNSEEDED else failures.get(name)
    return [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=name in failures)] if reason else []


def plain(data):
    if isinstance(data, list | tuple):
        return [plain(item) for item in data]
    if isinstance(data, onnx.TensorProto):
        return onnx.numpy_helper.to_array(data)
    return None if data is None else np.asarray(data)


def assert_same(actual, expected, rtol, atol):
    """As ONNX's runner compares, except that integers must be exact and sequences whole."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair, rtol, atol)
    elif "float" in expected.dtype.name:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
    else:
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("name", "mode"), [pytest.param(*p, marks=marks(*p)) for p in itertools.product(CASES, MODES)])
def test_node_case(name, mode):
    case = CASES[name]
    prepared = nnkit.onnx_backend.prepare(case.model, **MODES[mode])
    for inputs, expected in case.data_sets:
        assert_same(prepared.run(plain(inputs)), plain(expected), case.rtol, case.atol)


def test_the_listed_failures_exist_and_leave_98_percent():
    failing = FAILURES.keys() | COMPILED_FAILURES.keys() | UNSEEDED
    assert failing <= CASES.keys()
    assert len(CASES) == 2228
    assert len(failing) <= 0.02 * len(CASES)
