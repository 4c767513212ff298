"""From an ONNX file or an `onnx.ModelProto` to a `Model`."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

import nnkit.frontends.onnx.ops  # noqa: F401
from nnkit.errors import Error, ModelError
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.onnx import wire
from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.graphs import GraphReader, Namespace, opsets
from nnkit.frontends.onnx.tensors import Storage
from nnkit.frontends.ordering import CURE, check_complete
from nnkit.ir.collector import collector_paused

_NO_MODEL = "it is not an ONNX model, or it is damaged; nnkit.load takes what torch.onnx.export and its like write"
_CUT_SHORT = "it is cut short; download or copy it again"


def read_file(file: BinaryIO, name: str, beside: Callable[[str], Path] | None) -> Model:
    try:
        proto = wire.parse(file)
    except DecodeError as error:
        file.seek(0)
        begins_well = file.read(1) == b"\x08"  # the tag of `ir_version`, which every writer puts first
        raise ModelError(_CUT_SHORT if begins_well and isinstance(error, wire.CutShort) else _NO_MODEL) from None
    return read(proto, name, Storage(file, beside))


def read(proto: onnx.ModelProto, name: str, storage: Storage | None = None) -> Model:
    if not proto.HasField("graph"):
        raise ModelError("it holds no graph, so it is cut short or not an ONNX model; download or export it again")
    if not proto.opset_import and proto.ir_version not in (1, 2):
        raise ModelError(f"it names no opset, which should follow the graph, so {_CUT_SHORT}")
    if not proto.graph.output:
        raise ModelError(f"its graph has no outputs; {CURE}")
    try:
        return _model(proto, name, storage or Storage())
    except Error, OSError:
        raise
    except Exception as error:
        raise ModelError(f"it holds something that ONNX does not allow ({error!r}); {CURE}") from error


@collector_paused()
def _model(proto: onnx.ModelProto, name: str, storage: Storage) -> Model:
    reader = GraphReader(storage, proto.functions)
    graph = reader.graph(proto.graph, Namespace({"": 1} | opsets(proto.opset_import)))
    reader.check_supported()
    check_complete(graph)
    declared = [_spec(info) for info in proto.graph.input]
    return Model(
        name,
        graph,
        tuple(spec for spec in declared if spec.name not in graph.initializers),
        tuple(_spec(info) for info in proto.graph.output),
        tuple(spec for spec in declared if spec.name in graph.initializers),
        str(proto.doc_string),
        {str(entry.key): str(entry.value) for entry in proto.metadata_props},
    )


def _spec(info: onnx.ValueInfoProto) -> TensorSpec:
    kind = info.type
    if optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    tensor = kind.sparse_tensor_type if kind.HasField("sparse_tensor_type") else kind.tensor_type
    shape = tuple(_size(dim, f"{info.name}_{axis}") for axis, dim in enumerate(tensor.shape.dim))
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return TensorSpec(info.name, dtype, shape if tensor.HasField("shape") else None, sequence, optional)


def _size(dim: onnx.TensorShapeProto.Dimension, stand_in: str) -> int | str:
    """Exporters leave a dimension open with a name, with nothing, with -1, or with one word for all of them."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return stand_in if dim.dim_param in ("", "?", "None", "-1") else str(dim.dim_param)
