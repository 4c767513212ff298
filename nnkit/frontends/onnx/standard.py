"""The last resort for an op that has no function here: the body that ONNX's own schema gives for it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import onnx
from onnx import helper

from nnkit.errors import UnsupportedError
from nnkit.frontends.onnx.graphs import GraphReader, Namespace, opsets
from nnkit.frontends.onnx.tensors import Storage
from nnkit.frontends.source import Datum, SourceGraph, inline
from nnkit.ir import Builder, DType, Shape, Value


@dataclass(frozen=True)
class StandardFunction:
    """Some bodies depend on the types of the inputs, so one is asked for only when those are known."""

    domain: str
    op_type: str
    version: int
    attributes: tuple[bytes, ...]

    def __call__(self, g: Builder, *inputs: Value | None, outputs: tuple[str, ...]) -> tuple[Datum, ...]:
        types = tuple(value and (value.dtype, value.shape) for value in inputs)
        body = _body(self, types, tuple(map(bool, outputs)))
        results = iter(inline(g)(body, dict(zip(body.inputs, filter(None, inputs)))))
        return tuple(next(results) if name else None for name in outputs)


def standard_function(
    domain: str, op_type: str, version: int, attributes: Iterable[onnx.AttributeProto]
) -> StandardFunction | None:
    if not 0 < version < 2**31 or not onnx.defs.has(op_type, version, domain):
        return None
    schema = onnx.defs.get_schema(op_type, version, domain)
    attributes = list(attributes)
    if not _body_versions(schema) or any(attribute.HasField("g") for attribute in attributes):
        return None
    return StandardFunction(domain, op_type, version, tuple(attribute.SerializeToString() for attribute in attributes))


def _body_versions(schema: Any) -> list[int]:
    return sorted([*schema.function_opset_versions, *schema.context_dependent_function_opset_versions])


@lru_cache(maxsize=256)
def _body(op: StandardFunction, types: tuple[tuple[DType, Shape] | None, ...], used: tuple[bool, ...]) -> SourceGraph:
    schema: Any = onnx.defs.get_schema(op.op_type, op.version, op.domain)  # its stubs leave the bodies out
    inputs = [f"in{index}" if kind else "" for index, kind in enumerate(types)]
    outputs = [f"out{index}" if wanted else "" for index, wanted in enumerate(used)]
    call = helper.make_node(op.op_type, inputs, outputs, domain=op.domain)
    call.attribute.extend(map(onnx.AttributeProto.FromString, op.attributes))
    versions = _body_versions(schema)
    version = max([version for version in versions if version <= op.version], default=versions[0])
    if version in schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        protos = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(kind[0]), kind[1])
            if kind
            else onnx.TypeProto()
            for kind in types
        ]
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), [proto.SerializeToString() for proto in protos]
        )
    if not text:
        raise UnsupportedError("nnkit has only ONNX's own definition of this op, which does not cover these inputs")
    function = onnx.FunctionProto.FromString(text)
    function.name, function.domain = op.op_type, op.domain
    defaults = [attribute.default_value for attribute in schema.attributes.values()]
    function.attribute_proto.extend(default for default in defaults if default.name)
    takes, gives = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (inputs, outputs))
    reader = GraphReader(Storage(), [function])
    space = Namespace({op.domain: op.version} | opsets(function.opset_import))
    graph = reader.graph(helper.make_graph([call], op.op_type, takes, gives), space)
    reader.check_supported()
    return graph
