"""Inputs from files: .npy, .npz, an ONNX tensor's .pb, or a photo. The command line and the workbench share this."""

from pathlib import PurePath

from nnkit.frontends.model import TensorSpec
from nnkit.ir import Array
from nnkit.runtime.arrays import ARRAY_SUFFIXES


def holds_arrays(file: str) -> bool:
    """By its name. Any other file is taken for a photo."""
    return PurePath(file).suffix.lower() in ARRAY_SUFFIXES


def batched(spec: TensorSpec, array: Array) -> Array:
    """One item, as a batch of one if that is what the input takes."""
    shape = spec.shape
    return (
        array[None]
        if shape and array.ndim == len(shape) - 1 and (shape[0] == 1 or isinstance(shape[0], str))
        else array
    )
