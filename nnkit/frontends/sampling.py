"""Made-up inputs, so that any model runs with one click.

Names and ranks give a first guess at the open dimensions. A trace then shows whether the model takes those sizes, and
which inputs index a table, such as token ids, and how long that table is.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit.errors import InputError, ModelError, suggest
from nnkit.frontends.model import Model, TensorSpec
from nnkit.frontends.source import Scope, apply, inline
from nnkit.ir import Array, Shape, Value
from nnkit.ir.dtypes import BOOL, FLOAT32, STRING, extremes, is_integer
from nnkit.ir.limits import require_memory
from nnkit.ir.primitives.movement import VIEWS
from nnkit.ir.recorder import Recorder, TraceBreak

_LENGTH, _SIDE, _SECOND_OF_AUDIO = 16, 224, 16_000
_OTHER_SIZES = (256, 128, 64, 32, 512, 384, 299, 28, 80, 768, 1024, 3000, _SECOND_OF_AUDIO, 1)
_SAMPLE_RATE = re.compile("sr|sampl(e|ing)_?rate", re.IGNORECASE)
_KEEP_INDICES = VIEWS | {"concat", "pad", "cast", "where", "min", "max"}
_WORDS = np.array(["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"], STRING)


class Samples(dict[str, Any]):
    """A feed that is made up. Results that judge accuracy on one say so, since real data often behaves otherwise."""

    dims: Mapping[str, int]
    """The size given to each open dimension."""
    real = False
    """It was drawn from real examples that came with the model."""


def sample_inputs(model: Model, seed: int, dims: Mapping[str, int]) -> Samples:
    sizes, bounds = _fit(model, dims)
    shapes = {spec.name: _shape(spec, sizes) for spec in model.inputs}
    random = np.random.default_rng(seed)
    samples = Samples()
    samples.dims, samples.real = sizes, bool(model.examples)
    for spec in model.inputs:
        require_memory(8 * math.prod(shapes[spec.name]), f'a sample of input "{spec.name}"')
        if model.examples:
            array = model.examples[spec.name].take(seed + np.arange(shapes[spec.name][0]), 0, mode="wrap")
        else:
            array = np.asarray(_contents(spec, shapes, bounds.get(spec.name), random)).astype(spec.dtype or FLOAT32)
        samples[spec.name] = [array] if spec.sequence else array
    return samples


def _shape(spec: TensorSpec, sizes: Mapping[str, int]) -> Shape:
    return (1,) if spec.shape is None else tuple(sizes[size] if isinstance(size, str) else size for size in spec.shape)


def _guess(spec: TensorSpec, axis: int, name: str) -> int:
    assert spec.shape
    rank, word = len(spec.shape), name.lower()
    if "batch" in word or (axis == 0 and not re.search("seq|len|time|height|sample", word)):
        return 1
    is_state = rank == 3 and isinstance(spec.shape[0], int) and re.fullmatch(r"(state|h|c)_?\d*", spec.name.lower())
    if is_state and axis == 1:  # of a recurrent layer, as [layers, batch, units]
        return 1
    if "past" in word and not re.search(r"\+|total", word):
        return 0  # with an empty cache, the masks are as long as the new tokens
    if re.search("sample|audio|wave|input_values", f"{word} {spec.name.lower()}") and rank <= 3 and axis == rank - 1:
        return _SECOND_OF_AUDIO
    channels_last = spec.shape[-1] in (1, 3, 4)
    if "channel" in word or (rank == 4 and axis == 1 and not channels_last and "head" not in word):
        return 3
    picture = rank == 4 or (rank == 3 and 3 in spec.shape) or re.search("height|width", word)
    return _SIDE if picture and not re.search("seq|len", word) else _LENGTH


def _fit(model: Model, dims: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """A size for each open dimension, and the bound of each input that indexes a table."""
    guesses: dict[str, int] = {}
    for spec in model.inputs:
        for axis, size in enumerate(spec.shape or ()):
            if isinstance(size, str):
                guesses.setdefault(size, _guess(spec, axis, size))
    for name, size in dims.items():
        if name not in guesses:
            raise InputError(f'the model has no open dimension "{name}". {suggest(str(name), guesses)}')
        if not isinstance(size, int | np.integer) or size < 0:
            raise InputError(f'dimension "{name}" must be a whole number of 0 or more, not {size!r}')
    first = guesses | {name: int(size) for name, size in dims.items()}
    free = [name for name, size in guesses.items() if size > 1 and name not in dims]
    if not free and not any(spec.dtype and is_integer(spec.dtype) for spec in model.inputs):
        return first, {}
    channels = [name for name in free if guesses[name] == 3]
    attempts = [first, first | dict.fromkeys(channels, 1)]
    attempts += [first | {name: size for name in free if name not in channels} for size in _OTHER_SIZES]
    for sizes in {tuple(attempt.values()): attempt for attempt in attempts}.values():
        with suppress(ModelError):
            return sizes, _index_bounds(model, sizes)
    return first, {}  # a run will say what is wrong with these


def _index_bounds(model: Model, sizes: Mapping[str, int]) -> dict[str, int]:
    """Traces all that needs no data, and follows the integer inputs to the gathers that they index."""
    inputs = {spec.name: Value(spec.dtype or FLOAT32, _shape(spec, sizes)) for spec in model.inputs}
    for name, value in inputs.items():
        if _SAMPLE_RATE.fullmatch(name):  # a model may pick its network by this
            inputs[name] = Value.of(np.full(value.shape, _SECOND_OF_AUDIO).astype(value.dtype))
    scope: Scope = {**model.graph.initializers}
    scope.update({spec.name: [inputs[spec.name]] if spec.sequence else inputs[spec.name] for spec in model.inputs})
    with Recorder() as g:
        for node in model.graph.nodes:
            if all(name in scope for name in node.reads):
                with suppress(TraceBreak):
                    scope.update(zip(node.outputs, apply(g, node, scope, inline(g))))
    origins = {value: {name} for name, value in inputs.items() if is_integer(value.dtype)}
    bounds: dict[str, int] = {}
    for step in g.nodes:
        if step.op == "gather":
            for name in origins.get(step.inputs[1], ()):
                size = step.inputs[0].shape[step.attrs["axis"]]
                bounds[name] = min(bounds.get(name, size), size)
        elif _KEEP_INDICES.issuperset(step.attrs["formula"].ops if step.op == "elementwise" else [step.op]):
            origins[step.output] = {name for value in step.inputs for name in origins.get(value, ())}
    return bounds


def _contents(spec: TensorSpec, shapes: Mapping[str, Shape], bound: int | None, random: np.random.Generator) -> Array:
    shape, name, dtype = shapes[spec.name], spec.name.lower(), spec.dtype or FLOAT32
    if dtype == STRING:
        return random.choice(_WORDS, shape)
    if "mask" in name or (name == "scales" and len(shape) == 1):
        return np.ones(shape)
    if dtype == BOOL:
        return np.zeros(shape)
    if not is_integer(dtype):
        return random.random(shape)
    if re.search("token_type|segment", name):
        return np.zeros(shape)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (bound or shape[-1] or 1), shape)
    if bound:
        return random.integers(0, min(bound, extremes(dtype)[1] + 1), shape)
    if _SAMPLE_RATE.fullmatch(name):
        return np.full(shape, _SECOND_OF_AUDIO)
    if "len" in name:  # of each sequence in the batch
        return np.full(shape, next((other[1] for other in shapes.values() if len(other) > 1), 1))
    if dtype.itemsize == 1 and len(shape) > 1:  # pixels, or quantised values
        return random.integers(*extremes(dtype), shape, endpoint=True)
    return np.ones(shape)  # valid as a count, a size, a divisor and nearly any index
