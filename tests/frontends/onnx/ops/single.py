"""Running a model of one op, in each of the ways that its operands can reach it."""

import numpy as np

import nnkit
from tests.support import assert_close, make_model, node, onnxruntime_outputs


class Op:
    """One op with its inputs. Python's numbers become int64 or float32, and `None` leaves an input out."""

    def __init__(self, op_type, *inputs, opset=21, outputs=1, **attrs):
        self.arrays = {f"x{index}": _array(x) for index, x in enumerate(inputs) if x is not None}
        names = " ".join("_" if x is None else f"x{index}" for index, x in enumerate(inputs))
        self.node = node(op_type, names, " ".join(f"y{index}" for index in range(outputs)), **attrs)
        self.opset = opset

    def __str__(self):
        return f"{self.node.op_type}-{self.opset}"

    def model(self, fed):
        """The first `fed` inputs are fed, and the rest are initializers."""
        items = list(self.arrays.items())
        return make_model([self.node], dict(items[:fed]), dict(items[fed:]), opset=self.opset), dict(items[:fed])

    def compile(self, fed=1):
        return nnkit.compile(self.model(fed)[0], backends=["numpy"])

    def run(self, fed=1, **options):
        model, feeds = self.model(fed)
        return list(nnkit.compile(model, **options).run(feeds).values())

    def check(self, *expected, tolerance=1e-5):
        """Against the outputs given, or else against ONNX Runtime's."""
        count = len(self.arrays)
        expected = list(map(_array, expected)) or onnxruntime_outputs(*self.model(count)).values()
        for outputs in (
            self.run(count, disable_compile=True),
            self.run(count, backends=["numpy"]),
            self.run(0, backends=["numpy"]),
            self.run(1),
        ):
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_close(actual, wanted, tolerance)


def _array(x):
    array = np.asarray(x)
    if hasattr(x, "dtype"):
        return array
    if array.dtype.kind == "U":
        return array.astype(object)
    return array.astype(np.float32 if array.size else np.int64) if array.dtype.kind == "f" else array
