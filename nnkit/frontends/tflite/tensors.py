"""A file's tensors: their types, their scales and, for constants, their contents."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from nnkit.errors import UnsupportedError
from nnkit.frontends.tflite import schema
from nnkit.frontends.tflite.quantisation import Scaling
from nnkit.ir import Array, DType, Shape, Value
from nnkit.ir.dtypes import FLOAT32, INT64, STRING, is_integer
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require, with_size

_MAX_RANK = 32

# Other types are called what numpy calls them. The narrow integers are unpacked, and a resource is an empty handle.
_DTYPES = {
    "STRING": STRING, "BFLOAT16": ml_dtypes.bfloat16, "RESOURCE": np.int32,
    "INT2": np.int8, "INT4": np.int8, "UINT4": np.uint8,
}  # fmt: skip
_KINDS = schema.names("TensorType") | {19: "INT2", 20: "UINT4"}
"""Circle's schema lacks the newest of TFLite's."""


@dataclass(frozen=True)
class Tensor:
    dtype: DType
    shape: Shape
    open_axes: frozenset[int]
    scaling: Scaling | None
    contents: Array | None
    is_variable: bool


def read_tensor(table: Any, raw: Array) -> Tensor:
    """`raw` is the bytes of its buffer."""
    require(max(table.ShapeLength(), table.ShapeSignatureLength()) <= _MAX_RANK, "it has over {} axes", _MAX_RANK)
    kind = _KINDS.get(table.Type(), f"number {table.Type()}")
    if (kind not in _DTYPES and kind.lower() not in np.sctypeDict) or table.CompressionType():
        raise UnsupportedError("it is compressed or external" if table.CompressionType() else f"it has type {kind}")
    dtype = np.dtype(_DTYPES.get(kind, kind.lower()))
    shape, signature = (tuple(vector(table, field).tolist()) for field in ("Shape", "ShapeSignature"))
    require(min(shape, default=0) >= 0 or not raw.size, "its shape is {}", shape)
    open_axes = frozenset(axis for sizes in (shape, signature) for axis, size in enumerate(sizes) if size < 0)
    scaling, contents = _scaling(table.Quantization(), dtype, shape), None
    if table.IsVariable():
        require_memory(math.prod(shape) * dtype.itemsize, "it")
        contents = np.broadcast_to(scaling.zero.data if scaling else np.zeros((), dtype), shape)
    elif table.Sparsity():
        contents = _densified(table.Sparsity(), _elements(raw, kind, dtype), shape)
    elif raw.size or 0 in shape:
        elements, size = _elements(raw, kind, dtype), math.prod(shape)
        require(len(elements) >= size, "shape {} needs {} elements, but its data has {}", shape, size, len(elements))
        contents = elements[:size].reshape(shape)
    return Tensor(dtype, shape, open_axes, scaling, contents, table.IsVariable())


def vector(table: Any, field: str) -> Array:
    """A table's list of numbers, as a view of the file."""
    return np.zeros(0, np.uint8) if getattr(table, f"{field}IsNone")() else getattr(table, f"{field}AsNumpy")()


def _elements(raw: Array, kind: str, dtype: DType) -> Array:
    if kind == "STRING" and raw.size:  # a count, the offset of each string and of the end, and then the text
        count = int(raw[:4].view("<i4")[0])
        offsets = np.frombuffer(raw, "<i4", max(count, 0) + 1, 4)
        require((np.diff(offsets) >= 0).all() and offsets[0] >= 0, "its strings overlap")
        return np.array([schema.text(raw[a:b].tobytes()) for a, b in itertools.pairwise(offsets)], STRING)
    if kind in ("INT2", "INT4", "UINT4"):  # the lowest bits of a byte come first
        bits = int(kind[-1])
        return np.stack([raw << up for up in range(8 - bits, -1, -bits)], -1).ravel().view(dtype) >> 8 - bits
    if kind == "BOOL" or not raw.size:
        return raw.astype(dtype)
    return np.require(raw[: raw.size - raw.size % dtype.itemsize].view(dtype), requirements="A")


def _scaling(table: Any, dtype: DType, shape: Shape) -> Scaling | None:
    if table is None or not is_integer(dtype):
        return None
    if table.DetailsType():
        raise UnsupportedError("it is quantised by block or in a custom way; quantise it by tensor or by channel")
    scale, zero = vector(table, "Scale"), vector(table, "ZeroPoint")
    if not scale.any():
        return None
    require(np.isfinite(scale).all() and zero.size in (0, 1, scale.size), "its scales or zero points are damaged")
    laid: Shape = ()
    if scale.size > 1:
        axis = table.QuantizedDimension() if len(shape) > 1 else 0  # converters leave a bias the axis of its weights
        require(shape[axis : axis + 1] == (scale.size,), "{} scales do not fit axis {} of {}", scale.size, axis, shape)
        laid = with_size((1,) * len(shape), axis, scale.size)
    zero = zero if zero.size else np.zeros(1, INT64)
    zero = zero.reshape(laid) if (zero != zero[0]).any() else zero[:1].reshape(())
    return Scaling(Value.of(scale.astype(FLOAT32).reshape(laid)), Value.of(zero.astype(dtype)))


def _densified(sparsity: Any, elements: Array, shape: Shape) -> Array:
    """The file stores a tree with one level for each axis, and one more for each axis that is cut into blocks.

    A dense level gives each parent all its children. A sparse one lists them, as compressed sparse rows do.
    """
    order, blocked = vector(sparsity, "TraversalOrder").tolist(), vector(sparsity, "BlockMap").tolist()
    fits = len(blocked) <= len(shape) and sorted(order) == list(range(len(shape) + len(blocked)))
    require(fits and sparsity.DimMetadataLength() == len(order), "its sparse layout does not fit shape {}", shape)
    require_memory(math.prod(shape) * 8 * (len(order) + 1), "it")
    levels = dict(zip(order, map(sparsity.DimMetadata, range(len(order)))))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for block, axis in enumerate(blocked):
        strides.append(strides[axis])
        strides[axis] *= levels[len(shape) + block].DenseSize()
    places = np.zeros(1, INT64)
    for axis, level in levels.items():
        if schema.names("DimensionType").get(level.Format()) == "DENSE":
            require(len(places) * level.DenseSize() <= math.prod(shape), "its sparse layout is larger than {}", shape)
            places = np.add.outer(places, np.arange(level.DenseSize()) * strides[axis]).ravel()
        else:
            ends = schema.unpacked("SparseIndexVector", level.ArraySegmentsType(), level.ArraySegments())["values"]
            children = schema.unpacked("SparseIndexVector", level.ArrayIndicesType(), level.ArrayIndices())["values"]
            counts = np.diff(ends.astype(INT64))
            require(counts.min(initial=0) >= 0 and counts.sum() == len(children), "its sparse rows are damaged")
            places = np.repeat(places, counts) + children.astype(INT64) * strides[axis]
    dense = np.zeros(shape, elements.dtype)
    dense.flat[places] = elements[: len(places)]
    return dense
