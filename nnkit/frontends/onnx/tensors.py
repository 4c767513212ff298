"""From ONNX's tensors, dense or sparse and wherever their bytes are, to arrays."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from nnkit.errors import ModelError
from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.wire import OWN_FILE
from nnkit.ir import Array, DType, Shape
from nnkit.ir.dtypes import STRING
from nnkit.ir.limits import require_memory
from nnkit.ir.sizes import ceil_div


@dataclass(frozen=True)
class Storage:
    """Where the bytes are that a model does not hold itself."""

    file: BinaryIO | None = None
    """The model's own, if `wire.parse` left weights in it."""
    beside: Callable[[str], Path] | None = None
    """From a name relative to the model's folder to that file."""

    def array(self, tensor: onnx.TensorProto) -> Array:
        dtype, shape = dtype_of(tensor.data_type), _shape(tensor)
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self._external(tensor, dtype, shape)
            elif dtype == STRING:
                array = np.array([text.decode() for text in tensor.string_data], STRING).reshape(shape)
            else:
                require_memory(math.prod(shape), f'tensor "{tensor.name}"')
                array = numpy_helper.to_array(tensor)
        except (ValueError, OverflowError) as error:
            raise ModelError(
                f'the data of tensor "{tensor.name}" does not make {dtype}{list(shape)} ({error}); '
                "the model is damaged, so download or export it again"
            ) from error
        array.flags.writeable = False
        return array

    def densified(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices, shape = self.array(sparse.values), self.array(sparse.indices), _shape(sparse)
        require_memory(math.prod(shape) * values.itemsize, f'sparse tensor "{sparse.values.name}"')
        dense = np.full(shape, "" if values.dtype == STRING else 0, values.dtype)
        try:
            places = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
            dense.reshape(-1)[np.ravel_multi_index(places, shape)] = values.reshape(len(indices))
        except (ValueError, TypeError) as error:
            raise ModelError(f'the indices of sparse tensor "{sparse.values.name}" do not fit it: {error}') from error
        return dense

    def _external(self, tensor: onnx.TensorProto, dtype: DType, shape: Shape) -> Array:
        info = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = info.get("location", ""), int(info.get("offset", 0))
        # Narrow types are packed several to a byte.
        packed = dtype.name.startswith(("float4_", "float6_")) or dtype.name.removeprefix("u") in ("int2", "int4")
        bits = int(next(filter(str.isdigit, dtype.name))) if packed else dtype.itemsize * 8
        length = ceil_div(math.prod(shape) * bits, 8)
        if dtype == STRING or offset < 0 or int(info.get("length", length)) != length:
            raise ValueError(f"it has {info.get('length')} bytes at offset {offset}")
        with nullcontext(self.file) if self.file and location == OWN_FILE else self._open(location) as file:
            if offset + length > file.seek(0, os.SEEK_END):
                raise ModelError(f'"{location}" ends before the data of tensor "{tensor.name}"; download it again')
            require_memory(length, f'tensor "{tensor.name}"')
            raw = np.empty(length, np.uint8)
            file.seek(offset)
            if file.readinto(raw) != length:  # type: ignore[attr-defined]
                raise ValueError("the file changed while it was read")
        if packed:
            return self.array(onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw.tobytes()))
        return raw.view(dtype).reshape(shape)

    def _open(self, location: str) -> BinaryIO:
        if self.beside is None:
            raise ModelError(f'its weights are in another file, "{location}", so load it by its path')
        return self.beside(location).open("rb")


def _shape(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Shape:
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"a tensor has the negative shape {shape}; the model is damaged, so export it again")
    return shape
