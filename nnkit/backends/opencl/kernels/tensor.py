"""A tensor as a kernel sees it: a pointer, strides that are known ahead, and the widest loads that these allow."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnkit.backends.memory import dense_strides
from nnkit.backends.opencl.kernels.formulas import C_TYPES
from nnkit.ir import Array, Shape, Value
from nnkit.ir.dtypes import FLOAT16, FLOAT32, DType

Index = Sequence[tuple[str, Iterable[int]]]
"""An element, as C expressions that each count through some axes in row-major order. Other axes are at 0."""


class Region(NamedTuple):
    """So many bytes into a run's "arena", "faults" or "mailbox", or the "scratch" that a step's kernels share."""

    space: str
    offset: int


class Weights(NamedTuple):
    """A constant, and the functions (each with its further arguments) that put it in the form that a kernel reads."""

    value: Value
    forms: tuple[tuple[Callable[..., Array], tuple[Hashable, ...]], ...] = ()

    def then(self, form: Callable[..., Array], *args: Hashable) -> Weights:
        return Weights(self.value, (*self.forms, (form, args)))

    def array(self) -> Array:
        array = self.value.data
        with np.errstate(all="ignore"):  # a weight may overflow float16, as it does in the IR's own rounding
            for form, args in self.forms:
                array = form(array, *args)
        return np.ascontiguousarray(array)


def widest(size: int, limit: int) -> int:
    """The largest power of two that divides both."""
    common = math.gcd(size, limit)
    return common & -common


def coordinate(index: str, shape: Shape, axis: int) -> str:
    """One coordinate of the element that has this row-major index."""
    inner, outer = math.prod(shape[axis + 1 :]), math.prod(shape[:axis])
    if shape[axis] <= 1 or not inner:
        return "0"
    text = f"(uint)({index})" + f" / {inner}" * (inner > 1) + f" % {shape[axis]}" * (outer > 1)
    return f"(int)({text})"


@dataclass(frozen=True)
class Tensor:
    name: str
    """Of the kernel's parameter."""
    place: Region | Weights
    stored: DType
    shape: Shape
    strides: Shape

    @staticmethod
    def dense(name: str, place: Region | Weights, stored: DType, shape: Shape) -> Tensor:
        return Tensor(name, place, stored, shape, dense_strides(shape))

    @property
    def type(self) -> str:
        """Of an element once it is loaded."""
        return C_TYPES[self.stored]

    @property
    def pointer(self) -> str:
        return f"global {'ushort' if self.stored == FLOAT16 else self.type}*"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def axes(self) -> range:
        return range(len(self.shape))

    @property
    def lanes(self) -> int:
        """How many elements make the widest load."""
        return min(8, 16 // self.stored.itemsize)

    def view(self, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
        place = self.place
        if offset:
            assert isinstance(place, Region)
            place = place._replace(offset=place.offset + offset * self.stored.itemsize)
        return replace(self, place=place, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> Tensor:
        strides = [stride * (size != 1) for size, stride in zip(self.shape, self.strides)]
        return self.view(shape, (*[0] * (len(shape) - len(strides)), *strides))

    def offset(self, index: Index) -> str:
        """The element's distance from the pointer. Axes that follow one another in memory cost one division."""
        terms = []
        for text, axes in index:
            sizes: list[int] = []
            strides: list[int] = []
            for size, stride in [(self.shape[axis], self.strides[axis]) for axis in axes if self.shape[axis] != 1]:
                if strides and strides[-1] == size * stride:
                    sizes[-1], strides[-1] = sizes[-1] * size, stride
                else:
                    sizes, strides = [*sizes, size], [*strides, stride]
            for axis, stride in enumerate(strides):
                if stride:
                    position = f"({text})" if len(sizes) == 1 else coordinate(text, tuple(sizes), axis)
                    terms.append(position + f" * {stride}" * (stride != 1))
        return " + ".join(terms) or "0"

    def element(self, position: str) -> str:
        """One of a vector, or its only one."""
        return f"{self.name}[{self.offset([(position, [0])])}]"

    def vector(self, width: int) -> int:
        """How many of `width` neighbours along the last axis, starting at a multiple of it, one access can take."""
        if not self.shape or self.strides[-1] != 1:
            return 1
        start = self.place.offset // self.stored.itemsize if isinstance(self.place, Region) else 0
        steps = [stride for size, stride in zip(self.shape[:-1], self.strides) if size > 1]
        return widest(math.gcd(start, *steps, width), self.lanes)

    def _pieces(self, offset: str, width: int) -> tuple[int, list[tuple[int, str]]]:
        count, step = self.vector(width), self.strides[-1] if self.shape else 0
        return count, [(first, f"{self.name} + ({offset} + {first * step})") for first in range(0, width, count)]

    def load(self, target: str, offset: str, width: int = 1, valid: str = "") -> str:
        """Statements that read neighbours into the array `target`. Unless `valid`, they read nothing and give zeros."""
        count, pieces = self._pieces(offset, width)
        lines = []
        for first, address in pieces:
            if self.stored == FLOAT16:  # halves travel as integers, which every device can load in vectors
                words = count // 2
                kind = f"uint{words if words > 1 else ''}" if words else "ushort"
                parts = [f"{half}_half({part})" for part in _parts("raw", words) for half in ("low", "high")][:count]
            else:
                kind, parts = f"{self.type}{count if count > 1 else ''}", _parts("raw", count)
            read = f"*(const global {kind}*)({address})"
            assignments = " ".join(f"({target})[{first + lane}] = {part};" for lane, part in enumerate(parts))
            lines.append(
                f"{{ const {kind} raw = {f'{valid} ? {read} : ({kind})(0)' if valid else read}; {assignments} }}"
            )
        return " ".join(lines)

    def store(self, source: str, offset: str, width: int = 1) -> str:
        count, pieces = self._pieces(offset, width)
        lines = []
        for first, address in pieces:
            parts, kind = [f"({source})[{first + lane}]" for lane in range(count)], self.type
            if self.stored == FLOAT16 and count == 1:
                parts, kind = [f"two_halves({parts[0]}, 0)"], "ushort"
            elif self.stored == FLOAT16:
                parts, kind = [f"two_halves({low}, {high})" for low, high in zip(parts[::2], parts[1::2])], "uint"
            kind += str(len(parts)) * (len(parts) > 1)
            lines.append(f"*(global {kind}*)({address}) = ({kind})({', '.join(parts)});")
        return " ".join(lines)

    def in_halves(self) -> Tensor:
        """For float32 weights, the same rounded to float16 before they are uploaded. Otherwise the tensor itself."""
        if isinstance(self.place, Weights) and self.stored == FLOAT32:
            return replace(self, place=self.place.then(np.asarray, FLOAT16), stored=FLOAT16)
        return self

    def rounding(self, target: str, width: int, precision: str) -> str:
        """A statement that rounds loaded elements as the precision demands, unless they were stored that way."""
        if precision == "float32" or self.stored == FLOAT16:
            return ""
        return f"EACH(e, {width}) ({target})[e] = round_to_half(({target})[e]);"


def _parts(vector: str, count: int) -> list[str]:
    return [f"{vector}.s{lane}" for lane in range(count)] if count > 1 else [vector]
