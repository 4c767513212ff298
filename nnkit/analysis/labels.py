"""The names of a classifier's classes."""

import json
from collections.abc import Sequence

from nnkit.errors import InputError
from nnkit.frontends.model import Model


def read_labels(file: str, data: bytes) -> list[str]:
    """One to a line."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f'"{file}" is not UTF-8 or UTF-16 text; save it as UTF-8, with one label to a line') from None
    return [line.strip() for line in text.rstrip().splitlines()]


def class_names(model: Model, given: Sequence[str], count: int) -> Sequence[str] | None:
    """The given labels or the model's own, if there are `count` of them, or one more for the background."""
    try:
        own = json.loads(model.metadata.get("labels", "[]"))
    except ValueError:
        own = []
    for names in (given, own if isinstance(own, list) else []):
        if len(names) in (count, count + 1):
            return [*map(str, names[-count:])]
    return None
