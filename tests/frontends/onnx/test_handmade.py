import numpy as np
import onnx
import pytest

import nnkit
from tests.support import assert_close, onnxruntime_outputs, rand


def test_a_built_model_is_valid_onnx_and_gives_what_was_written():
    b, x, w = nnkit.GraphBuilder(), rand(5, 4), rand(4, 6, dtype=np.float64)
    hidden = b.Clip(1 - b.input("x", ("batch", 4)) @ w / 2, None, 0.5, name="hidden")
    left, right = b.Split(b.Reshape(hidden, [-1, 2, 3]), axis=1, num_outputs=2, outputs=2)
    proto, model = (make(hidden, y=left * right) for make in (b.to_onnx, b.build))
    onnx.checker.check_model(proto)
    assert [(spec.name, spec.dtype) for spec in model.outputs] == [("hidden", np.float32), ("y", np.float32)]
    results = nnkit.compile(model, backends=["numpy"]).run(x)
    assert_close(results["hidden"], np.minimum(1 - x @ w / 2, 0.5).astype(np.float32))
    assert_close(results["y"], onnxruntime_outputs(proto, {"x": x})["y"])


def test_mistakes_are_named():
    b = nnkit.GraphBuilder()
    x = b.input("x", [1])
    with pytest.raises(AttributeError, match='Did you mean "Relu"'):
        b.relu(x)
    with pytest.raises(nnkit.ModelError, match='"x" is taken'):
        b.Relu(x, name="x")
    with pytest.raises(nnkit.ModelError, match="another GraphBuilder"):
        nnkit.GraphBuilder().Relu(x)
