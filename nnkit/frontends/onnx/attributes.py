"""Reading the attributes and small operands that many ops have in common."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from nnkit.errors import ModelError, UnsupportedError, suggest
from nnkit.ir import Builder, DType, Value
from nnkit.ir.primitive import require


def dtype_of(code: int) -> DType:
    """The dtype that a `TensorProto.DataType` stands for."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelError(f"there is no data type number {code}") from None


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ModelError(f'there is no {name} "{value}". {suggest(value, choices)}')


def refuse(**features: object) -> None:
    """Names those of the given inputs and attributes that are set, as variants of an op that nnkit lacks."""
    if used := [name for name, value in features.items() if value]:
        raise UnsupportedError(f"nnkit has this op, but not with {' or '.join(used)}")


def sizes_in(g: Builder, shape: Value) -> list[int]:
    """The shape that a tensor holds."""
    sizes = g.ints(shape)
    require(min(sizes, default=0) >= 0, "shape {} has a negative size", sizes)
    return sizes


def distinct_axes(g: Builder, axes: Sequence[int], rank: int) -> list[int]:
    """The axes, counted from the start, in the order given."""
    counted = [g.axis(axis, rank) for axis in axes]
    require(len(set(counted)) == len(counted), "axes {} name one axis twice", axes)
    return counted
