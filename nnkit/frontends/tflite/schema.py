"""The names of ops, types and options, from Circle's published bindings, which read TFLite files too."""

import re
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
from circle_schema import circle  # type: ignore[attr-defined]

from nnkit.errors import ModelError, UnsupportedError

_MOST_FIELDS = 20

# Options whose numbers stand for names.
_ENUMS = {
    "fusedActivationFunction": "ActivationFunctionType",
    "padding": "Padding",
    "weightsFormat": "FullyConnectedOptionsWeightsFormat",
}


def bindings(name: str, suffix: str = "") -> Any:
    """The class that reads a table in place, or with suffix "T" the one that unpacks it."""
    return getattr(getattr(circle, name), name + suffix)


@cache
def names(enum: str) -> dict[int, str]:
    return {number: name for name, number in vars(bindings(enum)).items() if not name.startswith("_")}


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def op_name(code: Any) -> str:
    """An old file has only the 8-bit field. Circle counts its own ops down from -2, which it once wrote as 254."""
    number = code.BuiltinCode() or code.DeprecatedBuiltinCode()
    known = names("BuiltinOperator")
    name = known.get(number) or known.get(number - 256) or f"builtin op number {number}"
    return f'custom op "{text(code.CustomCode())}"' if name == "CUSTOM" else name


def unpacked(union: str, kind: int, table: Any) -> dict[str, Any]:
    """The fields of the table that a union holds."""
    if not kind or table is None or kind not in names(union):
        return {}
    name = names(union)[kind]
    if any(table.Offset(4 + 2 * field) for field in range(_field_count(name), _MOST_FIELDS)):
        raise UnsupportedError(f"it sets one of the {name} that is newer than nnkit, and may change the result")
    return dict(vars(bindings(name, "T").InitFromBuf(table.Bytes, table.Pos)))


@cache
def _field_count(name: str) -> int:
    builder = flatbuffers.Builder()
    getattr(circle, name).Start(builder)
    return len(builder.current_vtable)


def options(operator: Any) -> dict[str, Any]:
    """An operator's options, as Python spells keywords."""
    fields = unpacked("BuiltinOptions", operator.BuiltinOptionsType(), operator.BuiltinOptions())
    fields |= unpacked("BuiltinOptions2", operator.BuiltinOptions2Type(), operator.BuiltinOptions2())
    return {_keyword(name): _plain(name, value) for name, value in fields.items() if value is not None}


@cache
def _keyword(name: str) -> str:
    return "activation" if name == "fusedActivationFunction" else re.sub("([A-Z])", r"_\1", name).lower()


def _plain(name: str, value: Any) -> Any:
    if name in _ENUMS:
        if value not in names(_ENUMS[name]):
            raise ModelError(f"there is no {_keyword(name)} number {value}")
        return names(_ENUMS[name])[value]
    if isinstance(value, np.ndarray):
        return tuple(value.tolist())
    return text(value) if isinstance(value, bytes) else value
