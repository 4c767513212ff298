"""What many tests share: small ONNX models, the outside oracle, and the folder of outside test data."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nnkit
from nnkit.backends.opencl.discovery import choose

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data in ../shared is absent")


def require_opencl():
    if isinstance(refusal := choose(None), nnkit.Refusal):
        pytest.skip(str(refusal))


def rand(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def integers(dtype, *shape, seed=0):
    """From the whole range of the dtype."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def node(op_type, inputs, outputs, **attrs):
    """Names are separated by spaces, and "_" leaves one out. The node is named after its first output."""
    inputs, outputs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, **{"name": f"make_{outputs[0]}", **attrs})


def make_model(nodes, feeds, constants=None, outputs=None, opset=21, shapes=None):
    """Inputs take their types from `feeds`, unless `shapes` declares others. The last node gives the default output."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape))
        for name, x in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in (outputs.split() if outputs else nodes[-1].output) if name]
    initializers = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in {n.domain for n in nodes} if d)]
    graph = helper.make_graph(nodes, "test", inputs, results, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def body(nodes, inputs, outputs):
    """A subgraph. Names are separated by spaces, and are float32 tensors unless written as scalars: "i:int64"."""

    def declared(text):
        name, _, dtype = text.partition(":")
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or "float32"))
        return helper.make_tensor_value_info(name, code, () if dtype else None)

    return helper.make_graph(nodes, "body", [*map(declared, inputs.split())], [*map(declared, outputs.split())])


def onnxruntime_outputs(model, feeds):
    """ONNX Runtime's answer, with its optimiser off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def assert_close(actual, expected, tolerance=1e-5):
    """Element by element, to a tolerance relative to the element or to the largest finite one."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        return np.testing.assert_array_equal(actual, expected)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def check(nodes, feeds, constants=None, outputs=None, *, opset=21, tolerance=1e-5, **options):
    """Asserts that nnkit agrees with ONNX Runtime on a small model, and returns the session."""
    model = make_model(nodes, feeds, constants, outputs, opset)
    session = nnkit.compile(model, **options)
    actual, expected = session.run(feeds), onnxruntime_outputs(model, feeds)
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name], tolerance)
    return session


def ops(session):
    return [step.op for step in session.plan.steps]
