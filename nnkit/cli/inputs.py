"""From a command's arguments to a configuration and to feeds."""

import argparse
import re
from collections.abc import Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, NamedTuple

from nnkit.analysis.files import batched, holds_arrays
from nnkit.config import OPTIONS, Config
from nnkit.errors import ConfigError, InputError, suggest
from nnkit.frontends.model import Model, TensorSpec
from nnkit.ir import Array
from nnkit.runtime.arrays import read_arrays, read_bytes


class Feeds(NamedTuple):
    feeds: list[Mapping[str, Any]]
    origins: list[dict[str, str]]
    """For each feed, where each input came from and what was done to it."""


def config_of(arguments: argparse.Namespace) -> Config:
    given = {name: value for name in OPTIONS if (value := getattr(arguments, name)) is not None}
    return Config.load(arguments.config).replace(**given) if arguments.config else Config(**given)


def feeds_of(model: Model, arguments: argparse.Namespace) -> Feeds:
    """Files fill the inputs that they name, or else the next that is empty. One for a full input starts a new feed."""
    if not arguments.inputs:
        samples = model.sample_inputs(arguments.seed, dict(arguments.dim))
        return Feeds([samples], [dict.fromkeys(samples, f"sample inputs, seed {arguments.seed}")])
    specs = {spec.name: spec for spec in (*model.inputs, *model.defaulted)}
    feeds: list[dict[str, Array]] = [{}]
    origins: list[dict[str, str]] = [{}]
    for word in arguments.inputs:
        name, file = _split(word, specs)
        vacant = [spec for spec in model.inputs if spec.name not in feeds[-1]] or model.inputs
        if not name and not vacant:
            raise InputError(f'{model.name} takes no inputs, so "{file}" has no use')
        spec, origin = specs[name] if name else vacant[0], file
        if holds_arrays(file):
            arrays = _assigned(file, read_arrays(file, read_bytes(file)), spec, {name: spec} if name else specs)
        else:
            arrays, origin = _photo(file, spec, arguments)
        if not feeds[-1].keys().isdisjoint(arrays):
            feeds.append({})
            origins.append({})
        feeds[-1] |= {name: batched(specs[name], array) for name, array in arrays.items()}
        origins[-1] |= dict.fromkeys(arrays, origin)
    return Feeds([*feeds], origins)


def _split(word: str, specs: Mapping[str, TensorSpec]) -> tuple[str | None, str]:
    """An input's name and a file. Either may hold an equals sign."""
    for name in specs:
        if word.startswith(f"{name}="):
            return name, word[len(name) + 1 :]
    name, equals, file = word.partition("=")
    if equals and not Path(word).exists() and Path(file).expanduser().exists():
        raise InputError(f'the model has no input "{name}". {suggest(name, specs)}')
    return None, word


def _assigned(
    file: str, arrays: Mapping[str, Array], vacant: TensorSpec, specs: Mapping[str, TensorSpec]
) -> dict[str, Array]:
    if named := {name: array for name, array in arrays.items() if name in specs}:
        return named
    if len(arrays) != 1:
        held, wanted = (", ".join(f'"{name}"' for name in names) for names in (arrays, specs))
        raise InputError(
            f'"{file}" holds {held or "nothing"}, but the model takes {wanted}; save the arrays by those names'
        )
    return {vacant.name: next(iter(arrays.values()))}


def _photo(file: str, spec: TensorSpec, arguments: argparse.Namespace) -> tuple[dict[str, Array], str]:
    from nnkit.analysis.photos import Slot, read_photo

    photo, slot = read_photo(file, read_bytes(file)), Slot.of(spec)
    if slot is None:
        raise InputError(f"a picture does not fit input {spec}; give it a .npy, .npz or .pb file")
    how = slot.usual
    for field, choices in slot.choices.items():
        if word := getattr(arguments, field):
            choice = next((choice for choice in choices if _loosely(choice) == _loosely(word)), None)
            if choice is None:
                raise ConfigError(f'--{field} cannot be "{word}" for input {spec}. Choose from: {"; ".join(choices)}.')
            how = replace(how, **{field: choice})
    array = slot.array(photo, how, dict(arguments.dim))
    return {spec.name: array}, "{} ({} to {size}, {}, scaling {})".format(file, *astuple(how), size=array.shape)


def _loosely(text: str) -> str:
    return re.sub(r"[\s,_]|(?<=\w)-(?=[a-z])", "", text.lower().replace("gray", "grey"))
