"""Element types. They are numpy's, with the narrow ones from `ml_dtypes`, and `object` for strings."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
HALVES = frozenset({FLOAT16, BFLOAT16})


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@cache
def accumulator(dtype: DType) -> DType:
    """The type to compute in: float32 for narrower floats, which would round or overflow at every step."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def widened(array: Array) -> Array:
    return array.astype(accumulator(array.dtype), copy=False)


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The identities of max and of min."""
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        return int(limits.min), int(limits.max)
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)
