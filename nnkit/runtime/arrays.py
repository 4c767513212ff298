"""From a tensor as the caller has it to an array of the dtype that the model takes, with each value's meaning kept."""

import io
import os
import sys
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.loading import is_a
from nnkit.ir import Array, DType
from nnkit.ir.dtypes import BOOL, INT64, STRING, is_float, is_integer

ARRAY_SUFFIXES = (".npy", ".npz", ".pb")
_DLPACK_CPU = 1


def names_file(given: object, dtype: DType | None) -> bool:
    """To an input of strings, a `str` is only ever text."""
    return isinstance(given, os.PathLike) or (isinstance(given, str) and dtype != STRING)


def read_file(path: str | os.PathLike[str]) -> Mapping[str, Array]:
    file = os.fsdecode(path)
    if not file.lower().endswith(ARRAY_SUFFIXES):
        raise InputError(f'"{file}" is neither numbers nor the path of a .npy, .npz or .pb file')
    return read_arrays(file, read_bytes(file))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f'cannot read "{path}": {error.strerror}') from error


def read_arrays(file: str, data: bytes) -> Mapping[str, Array]:
    """By the names that the file gives them, which may be empty. Nothing is ever unpickled."""
    if file.lower().endswith(".pb"):
        return _read_tensor(file, data)
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f'"{file}" holds no plain arrays; write it with np.save or np.savez') from error
    return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}


def _read_tensor(file: str, data: bytes) -> Mapping[str, Array]:
    import onnx

    try:
        tensor = onnx.load_tensor_from_string(data)
        if not onnx.external_data_helper.uses_external_data(tensor):
            return {tensor.name: onnx.numpy_helper.to_array(tensor)}
    except Exception as error:  # protobuf, onnx and numpy each have their own
        raise InputError(f'"{file}" is no ONNX tensor; write it with onnx.save_tensor') from error
    raise InputError(f'"{file}" keeps its values in another file; save them in the tensor itself, or as .npy')


def to_array(name: str, given: Any, dtype: DType | None) -> Array:
    """It shares memory with what was given wherever it can. A `dtype` of `None` takes any."""
    if names_file(given, dtype):
        arrays = read_file(given)
        if name not in arrays and len(arrays) != 1:
            raise InputError(f'"{given}" has no array named "{name}", but {list(arrays)}')
        given = arrays[name] if name in arrays else next(iter(arrays.values()))
    if given is None:
        raise InputError(f'input "{name}" is None, but the model needs a tensor for it')
    try:
        array = _as_numpy(given, dtype)
    except Exception as error:
        raise InputError(f'input "{name}" cannot be read as an array: {error}') from error
    if array.dtype.kind in "OUST" and (dtype is None or dtype == STRING):
        return _strings(name, array)
    dtype = dtype or array.dtype.newbyteorder("=")
    plain = isinstance(given, list | tuple | range | int | float) and (array.dtype in (INT64, BOOL) or not array.size)
    return array if array.dtype == dtype else _converted(name, array, dtype, plain=plain)


def _as_numpy(given: Any, dtype: DType | None) -> Array:
    if is_a(given, "torch", "Tensor"):
        kind = str(given.dtype).removeprefix("torch.")
        narrow = kind.startswith(("bfloat", "float8"))  # torch has no way to numpy for these, but float32 holds them
        array: Array = (given.float() if narrow else given).numpy(force=True)
        return array.astype(kind, copy=False)
    if is_a(given, "onnx", "TensorProto"):
        return np.asarray(sys.modules["onnx"].numpy_helper.to_array(given))
    if hasattr(given, "__dlpack_device__") and not isinstance(given, np.ndarray):
        if given.__dlpack_device__()[0] != _DLPACK_CPU:
            return np.from_dlpack(given, device="cpu")
        if not hasattr(given, "__array__"):
            return np.from_dlpack(given)
    if hasattr(given, "mask") and isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise ValueError("some of its values are masked; say what they stand for with .filled(value)")
    array = np.asarray(given, STRING if dtype == STRING else None)
    return np.array(array.tolist()) if array.dtype == STRING and dtype and dtype != STRING else array


def _strings(name: str, array: Array) -> Array:
    items = array.ravel().tolist()
    for item in items:
        if not isinstance(item, str | bytes):
            raise InputError(f'input "{name}" must hold strings, but has {item!r}')
    try:
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in items]
    except UnicodeDecodeError as error:
        raise InputError(f'input "{name}" has bytes that are not UTF-8; decode them first') from error
    return np.array(texts, STRING).reshape(array.shape)


def _converted(name: str, array: Array, dtype: DType, *, plain: bool) -> Array:
    """Python's own whole numbers, which are `plain`, serve as floats. An integer array does not: it may be pixels."""
    whole = is_integer(array.dtype) or array.dtype == BOOL
    if (plain and not array.size) or array.dtype.name == dtype.name or (dtype.kind == array.dtype.kind == "c"):
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        if is_float(dtype) and (is_float(array.dtype) or plain):
            result = array.astype(dtype)
            if np.isfinite(result).all() or (np.isfinite(result) == np.isfinite(array)).all():
                return result
            raise InputError(f'input "{name}" has values too large for {dtype}, which the model takes')
        if whole and (is_integer(dtype) or dtype == BOOL):
            result = array.astype(dtype)
            if (result == array).all():
                return result
            raise InputError(f'input "{name}" has values that do not fit {dtype}, which the model takes')
    raise InputError(
        f'input "{name}" has dtype {array.dtype}, but the model takes {dtype}; '
        f'if the values are already on the right scale, convert them with .astype("{dtype}")'
    )
