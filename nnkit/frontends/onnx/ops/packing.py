"""Ops that pack small codes tightly into words, and unpack them."""

from dataclasses import dataclass

import numpy as np

from nnkit.errors import InputError
from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, DType, Value
from nnkit.ir.primitive import require, with_size
from nnkit.ir.sizes import ceil_div


@dataclass(frozen=True)
class _Packing:
    """A group of codes is the digits of one number. The numbers' bits fill the words. All start from the low end."""

    word: DType
    radix: int
    group: int

    @staticmethod
    def of(word: DType, bits: int = 0, radix: int = 0, group_size: int = 0) -> _Packing:
        require(word in (np.uint8, np.uint32), "words must be uint8 or uint32, not {}", word)
        if bits:
            require(1 <= bits <= 8 and not radix and not group_size, "bits must be 1 to 8, with no radix or group_size")
            return _Packing(word, 2**bits, 1)
        fits = 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63
        require(fits, "it needs bits, or a radix of 2 to 256 and a group_size whose groups fit in int64")
        return _Packing(word, radix, group_size)

    @property
    def width(self) -> int:
        """Of a group, in bits."""
        return int(self.radix**self.group - 1).bit_length()

    def groups(self, codes: int) -> int:
        return ceil_div(codes, self.group)

    def words(self, codes: int) -> int:
        return ceil_div(self.groups(codes) * self.width, 8 * self.word.itemsize)


def _number(digits: Array, radix: int, places: int, count: int) -> Array:
    """`count` numbers, each from so many places of the last axis. Missing digits are zero."""
    *outer, given = digits.shape
    padded = np.pad(digits, [(0, 0)] * len(outer) + [(0, count * places - given)])
    return np.asarray(padded.reshape(*outer, count, places) @ radix ** np.arange(places))


def _digits(numbers: Array, radix: int, places: int) -> Array:
    """The reverse of `_number`."""
    *outer, count = numbers.shape
    digits: Array = numbers[..., None] // radix ** np.arange(places) % radix
    return digits.reshape(*outer, count * places)


def _pack(x: Array, *, packing: _Packing, axis: int) -> Array:
    if x.size and int(x.max()) >= packing.radix:
        raise InputError(f"code {x.max()} is too large: there are only {packing.radix}")
    numbers = _number(np.moveaxis(x, axis, -1), packing.radix, packing.group, packing.groups(x.shape[axis]))
    words = _number(_digits(numbers, 2, packing.width), 2, 8 * packing.word.itemsize, packing.words(x.shape[axis]))
    return np.moveaxis(words, -1, axis)


def _unpack(x: Array, *, packing: _Packing, axis: int, count: int) -> Array:
    groups = packing.groups(count)
    bits = _digits(np.moveaxis(x, axis, -1), 2, 8 * packing.word.itemsize)[..., : groups * packing.width]
    codes = _digits(_number(bits, 2, packing.width, groups), packing.radix, packing.group)
    return np.moveaxis(codes[..., :count], -1, axis)


@onnx_op("Pack")
def pack(g: Builder, x: Value, *, axis: int = -1, output_type: int = 2, **attrs: int) -> Value:
    packing, axis = _Packing.of(dtype_of(output_type), **attrs), g.axis(axis, x.rank)
    shape = with_size(x.shape, axis, packing.words(x.shape[axis]))
    return g.host(bound(_pack, packing=packing, axis=axis), [x], [(packing.word, shape)])[0]


@onnx_op("Unpack")
def unpack(g: Builder, x: Value, count: Value, *, axis: int = -1, **attrs: int) -> Value:
    packing, axis, codes = _Packing.of(x.dtype, **attrs), g.axis(axis, x.rank), g.item(count)
    require(codes >= 0 and packing.words(codes) == x.shape[axis], "axis {} of {} cannot hold {} codes", axis, x, codes)
    function = bound(_unpack, packing=packing, axis=axis, count=codes)
    return g.host(function, [x], [(np.dtype(np.uint8), with_size(x.shape, axis, codes))])[0]
