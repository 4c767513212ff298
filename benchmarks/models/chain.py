"""A model of any depth, to show how load and compile times grow."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH = 16
SHAPE = (2, WIDTH)
LAYER = (("MatMul", (WIDTH, WIDTH)), ("Add", (WIDTH,)), ("Tanh", None), ("Mul", (WIDTH,)), ("Relu", None))


def chain_model(length: int) -> bytes:
    """An ONNX file of `length` nodes, each reading the one before, with weights of its own."""
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for index in range(length):
        op, weight_shape = LAYER[index % len(LAYER)]
        inputs = [f"x{index}"]
        if weight_shape:
            inputs.append(f"w{index}")
            weights.append(numpy_helper.from_array(rng.standard_normal(weight_shape, np.float32), inputs[-1]))
        nodes.append(helper.make_node(op, inputs, [f"x{index + 1}"], f"layer{index // len(LAYER)}/{op}"))
    first, last = (helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, SHAPE) for index in (0, length))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
