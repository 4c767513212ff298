"""Formulas as OpenCL C. Only numbers and the fixed spellings of these tables reach a kernel, never a model's text."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nnkit.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType, is_float
from nnkit.ir.formula import Formula

# fmt: off
C_TYPES: Mapping[DType, str] = {np.dtype(name): spelling for name, spelling in {
    "float16": "float", "float32": "float", "float64": "double", "bool": "uchar",
    "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
}.items()}
"""The type that a kernel computes in. Few devices have arithmetic on halves, but all can load and store them."""

# {0}, {1} and {2} are the operands, {T} is their type, and {U} an unsigned type in which overflow wraps.
_ANY = {"eq": "{0} == {1}", "lt": "{0} < {1}", "le": "{0} <= {1}", "where": "{0} ? {1} : {2}"}
_FLOAT = {
    **_ANY,
    **{name: name + "({0})" for name in (
        "floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "erf", "isnan", "isinf",
        "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    )},
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "pow": "pow({0}, {1})",
    "fmod": "fmod({0}, {1})", "mod": "FLOORED(fmod({0}, {1}), {1})",
    "max": "{0} > {1} || {0} != {0} ? {0} : {1}", "min": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "neg": "-{0}", "abs": "fabs({0})", "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
    "round": "rint({0})", "sigmoid": "1 / (1 + exp(-{0}))",
}
_FLOAT32 = {**_FLOAT, "max": "larger({0}, {1})", "min": "smaller({0}, {1})", "sigmoid": "sigmoid({0})"}
_UNSIGNED = {
    **_ANY,
    "add": "({U}){0} + {1}", "sub": "({U}){0} - {1}", "mul": "({U}){0} * {1}", "pow": "whole_power({0}, {1})",
    "div": "{1} ? {0} / {1} : 0", "fmod": "{1} ? {0} % {1} : 0", "mod": "{1} ? {0} % {1} : 0",
    "max": "max({0}, {1})", "min": "min({0}, {1})", "neg": "-({U}){0}", "abs": "abs({0})",
    "sign": "({0} > 0) - ({0} < 0)", "floor": "{0}", "ceil": "{0}", "round": "{0}", "isnan": "0", "isinf": "0",
    "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}",
    "shl": "(ulong){1} < 8 * sizeof({T}) ? ({U}){0} << {1} : 0",
    "shr": "(ulong){1} < 8 * sizeof({T}) ? {0} >> {1} : -({0} < 0)",
}
_SIGNED = {
    **_UNSIGNED,  # the least integer divided by -1 would trap
    "div": "{1} == -1 ? ({T})-({U}){0} : {1} ? {0} / {1} : 0", "fmod": "{1} && {1} != -1 ? {0} % {1} : 0",
    "mod": "{1} && {1} != -1 ? FLOORED({0} % {1}, {1}) : 0",
    "pow": "{1} < 0 && abs({0}) != 1 ? 0 : whole_power({0}, abs({1}))",
}
_BOOL = {
    **_ANY, "and": "{0} & {1}", "mul": "{0} & {1}", "min": "{0} & {1}", "xor": "{0} ^ {1}", "not": "!{0}",
    "or": "{0} | {1}", "add": "{0} | {1}", "max": "{0} | {1}",
}
# fmt: on


def spellings(dtype: DType) -> Mapping[str, str]:
    """The scalar ops on operands of this type."""
    return {"b": _BOOL, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT if dtype == FLOAT64 else _FLOAT32}[dtype.kind]


def spell(op: str, dtype: DType, *operands: str) -> str:
    return spellings(dtype)[op].format(*operands, T=C_TYPES[dtype], U="ulong" if dtype.itemsize == 8 else "uint")


def number(value: float, dtype: DType) -> str:
    if not is_float(dtype):
        return f"({C_TYPES[dtype]}){int(value) % 2**64}ul" if not 0 <= value < 2**31 else f"({C_TYPES[dtype]}){value:d}"
    value = float(dtype.type(value))
    if not math.isfinite(value):
        return f"({C_TYPES[dtype]}){'NAN' if math.isnan(value) else 'INFINITY' if value > 0 else '-INFINITY'}"
    return f"({value!r})" if dtype == FLOAT64 else f"({FLOAT32.type(value):.9e}f)"


def _cast(operand: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"{operand} != 0"
    through_int = is_float(source) and not is_float(target) and target.itemsize < 4  # out of range, wrap
    return f"({C_TYPES[target]}){'(int)' * through_int}{operand}"


def render(formula: Formula, args: Sequence[str], target: str) -> str:
    """A block that assigns the formula's value to `target`, with one statement for each op."""
    lines: list[str] = []

    def term_text(term: Formula, operands: list[str]) -> str:
        if not operands:
            return args[term.value] if term.op == "arg" else number(term.value, term.dtype)
        source = term.operands[-1].dtype
        text = _cast(operands[0], source, term.dtype) if term.op == "cast" else spell(term.op, source, *operands)
        text = f"round_to_half({text})" if term.dtype == FLOAT16 else text
        lines.append(f"const {C_TYPES[term.dtype]} term{len(lines)} = {text};")
        return f"term{len(lines) - 1}"

    result = formula.fold(term_text)
    return f"{{ {' '.join(lines)} {target} = {result}; }}"
