"""From inputs as the caller has them to arrays as the model declares them, or a message that says what is wrong."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit.errors import InputError, suggest
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.source import Datum
from nnkit.ir import Value
from nnkit.runtime.arrays import names_file, read_file, to_array


def check_feeds(model: Model, feeds: Any) -> dict[str, Datum]:
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        feeds = _by_name(model, feeds)
    specs = model.feedable
    if not feeds.keys() <= specs.keys():
        name = next(name for name in feeds if name not in specs)
        raise InputError(f'the model has no input "{name}". {suggest(str(name), specs)}')
    if missing := [spec for spec in model.inputs if spec.name not in feeds and not spec.optional]:
        raise InputError(f"these inputs are missing from the feed: {missing}")
    wanted = [*model.inputs, *[spec for spec in model.defaulted if spec.name in feeds]]
    return {spec.name: to_datum(spec, feeds.get(spec.name)) for spec in wanted}


def _by_name(model: Model, feeds: Any) -> Mapping[str, Any]:
    """From nothing, from the lone input's value, or from a file that names its arrays."""
    lone = model.inputs[0] if len(model.inputs) == 1 else None
    if names_file(feeds, lone.dtype if lone else None):
        arrays = read_file(feeds)
        if lone and len(arrays) == 1:
            return {lone.name: next(iter(arrays.values()))}
        if "" not in arrays:  # it may hold labels or expected outputs too
            return {name: array for name, array in arrays.items() if name in model.feedable} or arrays
    if feeds is None:
        return {}
    if lone is None:
        raise InputError(f"the model has {len(model.inputs)} inputs, so pass a dict with {list(model.inputs)}")
    return {lone.name: feeds}


def to_datum(spec: TensorSpec, given: Any) -> Datum:
    if given is None and spec.optional:
        return None
    if not spec.sequence:
        return to_value(spec, given)
    if not isinstance(given, list | tuple):
        raise InputError(f'input "{spec.name}" is a sequence, so pass a list of arrays, not a {type(given).__name__}')
    return [to_value(spec, item) for item in given]


def to_value(spec: TensorSpec, given: Any) -> Value:
    ready = type(given) is np.ndarray and not given.dtype.hasobject and given.dtype is spec.dtype
    array = given if ready else to_array(spec.name, given, spec.dtype)
    if spec.shape is not None and not _fits(array.shape, spec.shape):
        if {array.shape, spec.shape} != {(), (1,)}:  # exporters disagree on what a single number is
            raise InputError(
                f'input "{spec.name}" has shape {array.shape}, but the model takes {spec.shape_text}'
                + _shape_hint(array.shape, spec.shape)
            )
        array = array.reshape((1,) * len(spec.shape))
    return Value(array.dtype, array.shape, spec.name).holding(array)


def _fits(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> bool:
    for size, wanted in zip(shape, declared):
        if size != wanted and not isinstance(wanted, str):
            return False
    return len(shape) == len(declared)


def _shape_hint(shape: tuple[int, ...], declared: tuple[int | str, ...]) -> str:
    if _fits((1, *shape), declared):
        return "; add a batch axis with x[None]"
    if len(shape) > 2 and _fits((shape[0], shape[-1], *shape[1:-1]), declared):
        return "; is it channels-last? np.moveaxis(x, -1, 1) puts the channels first"
    if len(shape) > 2 and _fits((shape[0], *shape[2:], shape[1]), declared):
        return "; is it channels-first? np.moveaxis(x, 1, -1) puts the channels last"
    return "; reshape or resize it to fit"
