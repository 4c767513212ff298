"""From an `onnx.ModelProto` to a `Model`."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import nnkit.frontends.onnx.ops  # noqa: F401
from nnkit.errors import UnsupportedError
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.onnx.table import find
from nnkit.frontends.source import SourceGraph, SourceNode
from nnkit.ir import Value


def read(proto: onnx.ModelProto, name: str) -> Model:
    reader = _Reader({entry.domain: entry.version for entry in proto.opset_import})
    graph = reader.graph(proto.graph)
    if reader.unsupported:
        raise UnsupportedError(f"nnkit does not have these ops: {', '.join(sorted(reader.unsupported))}")
    declared = [_spec(info) for info in proto.graph.input]
    return Model(
        name,
        graph,
        tuple(spec for spec in declared if spec.name not in graph.initializers),
        tuple(_spec(info) for info in proto.graph.output),
        tuple(spec for spec in declared if spec.name in graph.initializers),
        proto.doc_string,
        {entry.key: entry.value for entry in proto.metadata_props},
    )


def _spec(info: onnx.ValueInfoProto) -> TensorSpec:
    tensor = info.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if tensor.elem_type else None
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or f"{info.name}_{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    )
    return TensorSpec(info.name, dtype, shape if tensor.HasField("shape") else None)


@cache
def _wants_outputs(function: Callable[..., Any]) -> bool:
    return "outputs" in inspect.signature(function).parameters


class _Reader:
    def __init__(self, versions: dict[str, int]) -> None:
        self.versions = versions
        self.unsupported: set[str] = set()
        self.names: set[str] = set()

    def graph(self, proto: onnx.GraphProto) -> SourceGraph:
        initializers = {t.name: Value.of(numpy_helper.to_array(t), t.name) for t in proto.initializer}
        nodes = tuple(node for node in map(self.node, proto.node) if node)
        inputs = tuple(info.name for info in proto.input if info.name not in initializers)
        return SourceGraph(inputs, nodes, tuple(info.name for info in proto.output), initializers)

    def node(self, proto: onnx.NodeProto) -> SourceNode | None:
        function = find(proto.domain, proto.op_type, self.versions.get(proto.domain, 1))
        if function is None:
            self.unsupported.add(proto.op_type)
            return None
        attrs = {attr.name: self.attribute(onnx.helper.get_attribute_value(attr)) for attr in proto.attribute}
        if _wants_outputs(function):
            attrs["outputs"] = tuple(proto.output)
        name = proto.name if proto.name and proto.name not in self.names else f"{proto.op_type}_{len(self.names)}"
        self.names.add(name)
        return SourceNode(name, proto.op_type, tuple(proto.input), tuple(proto.output), attrs, function)

    def attribute(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.attribute, value))
        if isinstance(value, onnx.GraphProto):
            return self.graph(value)
        if isinstance(value, onnx.TensorProto):
            return numpy_helper.to_array(value)
        return value.decode() if isinstance(value, bytes) else value
