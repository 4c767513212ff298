"""A backend's peak arithmetic and bandwidth, measured by running two small models on it alone."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nnkit.analysis.hardware import Peak
from nnkit.config import Config
from nnkit.errors import ConfigError, UnsupportedError
from nnkit.ir import Array
from nnkit.runtime.profile import Cost
from nnkit.runtime.session import compile

_LONG_ENOUGH = 0.005
"""Seconds of one product, after which its start-up no longer counts."""


def measure_peak(id: str, config: Config) -> Peak | None:
    """`None` if the backend lacks the ops."""
    alone = config.replace(backends=[id], op_backends={}, precision="float32", algorithm="auto", disable_compile=False)
    try:
        return Peak(_arithmetic(alone), _bandwidth(alone))
    except UnsupportedError, ConfigError:
        return None


def _arithmetic(config: Config) -> float:
    best = 0.0
    for size in (512, 1024, 2048, 4096):
        x = np.random.default_rng(0).random((size, size), np.float32)
        costs = _costs([helper.make_node("MatMul", ["x", "w"], ["y"])], x, config, [numpy_helper.from_array(x, "w")])
        product = max(costs, key=lambda cost: cost.flops)
        best = max(best, product.flops_per_second)
        if product.seconds > _LONG_ENOUGH:
            break
    return best


def _bandwidth(config: Config) -> float:
    """The negation writes to the arena: a model's output is new memory in each run, and pays for page faults."""
    nodes = [helper.make_node("Neg", ["x"], ["z"]), helper.make_node("ReduceMax", ["z"], ["y"], axes=[1])]
    x = np.ones((8192, 4096), np.float32)
    streams = [cost for cost in _costs(nodes, x, config) if cost.nbytes >= x.nbytes and cost.seconds]
    return max((cost.nbytes / cost.seconds for cost in streams), default=0.0)


def _costs(
    nodes: Sequence[onnx.NodeProto], x: Array, config: Config, weights: Sequence[onnx.TensorProto] = ()
) -> Sequence[Cost]:
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)
    graph = helper.make_graph(nodes, "peak", [given], [onnx.ValueInfoProto(name="y")], weights)
    return (
        compile(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), config).profile(x, runs=5).steps
    )
