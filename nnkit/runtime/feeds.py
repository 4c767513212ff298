"""From inputs as the caller has them to arrays as the model declares them, or a message that says what is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import InputError, suggest
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.source import Datum
from nnkit.ir import Array, DType, Value
from nnkit.ir.dtypes import BOOL, STRING, is_float, is_integer


def check_feeds(model: Model, feeds: Any) -> dict[str, Datum]:
    if not isinstance(feeds, Mapping):
        if feeds is not None and len(model.inputs) != 1:
            raise InputError(f"the model has {len(model.inputs)} inputs, so pass a dict with {list(model.inputs)}")
        feeds = {} if feeds is None else {model.inputs[0].name: feeds}
    specs = {spec.name: spec for spec in (*model.inputs, *model.defaulted)}
    for name in feeds:
        if name not in specs:
            raise InputError(f'the model has no input "{name}". {suggest(str(name), specs)}')
    if missing := [spec for spec in model.inputs if spec.name not in feeds and not spec.optional]:
        raise InputError(f"these inputs are missing from the feed: {missing}")
    wanted = [*model.inputs, *(spec for spec in model.defaulted if spec.name in feeds)]
    return {spec.name: to_datum(spec, feeds.get(spec.name)) for spec in wanted}


def to_datum(spec: TensorSpec, given: Any) -> Datum:
    if given is None and spec.optional:
        return None
    if not spec.sequence:
        return to_value(spec, given)
    if not isinstance(given, list | tuple):
        raise InputError(f'input "{spec.name}" is a sequence, so pass a list of arrays, not a {type(given).__name__}')
    return [to_value(spec, item) for item in given]


def to_value(spec: TensorSpec, given: Any) -> Value:
    try:
        array = np.asarray(given)
    except Exception as error:
        raise InputError(f'input "{spec.name}" cannot be read as an array: {error}') from error
    if spec.dtype is not None and array.dtype != spec.dtype:
        array = _converted(spec.name, array, spec.dtype, typed=hasattr(given, "dtype"))
    if spec.shape is not None and not _fits(array.shape, spec.shape):
        raise InputError(
            f'input "{spec.name}" has shape {array.shape}, but the model takes {spec.shape_text}'
            + _shape_hint(array.shape, spec.shape)
        )
    return Value(array.dtype, array.shape, spec.name).holding(array)


def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
    return len(shape) == len(declared) and all(a == b or isinstance(b, str) for a, b in zip(shape, declared))


def _shape_hint(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> str:
    if _fits((1, *shape), declared):
        return "; add a batch axis with x[None]"
    if len(shape) > 2 and _fits((shape[0], shape[-1], *shape[1:-1]), declared):
        return "; is it channels-last? np.moveaxis(x, -1, 1) puts the channels first"
    if len(shape) > 2 and _fits((shape[0], *shape[2:], shape[1]), declared):
        return "; is it channels-first? np.moveaxis(x, 1, -1) puts the channels last"
    return "; reshape or resize it to fit"


def _converted(name: str, array: Array, dtype: DType, *, typed: bool) -> Array:
    """Only a conversion that keeps each value's meaning. `typed` is false for Python's own numbers and lists."""
    whole = is_integer(array.dtype) or array.dtype == BOOL
    if dtype == STRING and array.dtype.kind in "UST":
        return array.astype(str).astype(STRING) if array.dtype.kind == "S" else array.astype(STRING)
    if not array.size and not typed:
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        if is_float(dtype) and (is_float(array.dtype) or (whole and not typed)):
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
