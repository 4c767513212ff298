"""Inputs from files: .npy, .npz, an ONNX tensor's .pb, or a photo. The command line and the workbench share this."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePath

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.model import TensorSpec
from nnkit.ir import Array

ARRAY_SUFFIXES = (".npy", ".npz", ".pb")


def holds_arrays(file: str) -> bool:
    """By its name. Any other file is taken for a photo."""
    return PurePath(file).suffix.lower() in ARRAY_SUFFIXES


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


def batched(spec: TensorSpec, array: Array) -> Array:
    """One item, as a batch of one if that is what the input takes."""
    shape = spec.shape
    return (
        array[None]
        if shape and array.ndim == len(shape) - 1 and (shape[0] == 1 or isinstance(shape[0], str))
        else array
    )
