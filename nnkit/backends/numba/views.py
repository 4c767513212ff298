"""Tensors as kernels see them: an address, and tables of byte offsets."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from nnkit.backends.memory import dense_strides
from nnkit.ir import Array, DType, Shape

WORKSPACE, ARENA, FIRST_EXTERNAL = range(3)
"""The order of a run's arrays."""


class Address(NamedTuple):
    base: int | Array
    """The position of one of the run's arrays, or a constant."""
    offset: int = 0

    def plus(self, offset: int) -> Address:
        return Address(self.base, self.offset + offset)


_tables: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


def offsets(shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The offset of every element, in row-major order. All plans that need one such table share it."""
    axes = tuple(zip(*merged(shape, strides)))
    table = _tables.get(axes)
    if table is None:
        table, *inner = [np.arange(size, dtype=np.int64) * stride for size, stride in axes]
        for steps in inner:
            table = np.add.outer(table, steps).ravel()
        _tables[axes] = table
    return table


def merged(shape: Sequence[int], *strides: Sequence[int]) -> list[Shape]:
    """The shape and each set of strides, with the fewest axes that visit the same elements in the same order."""
    axes: list[tuple[int, ...]] = []
    for axis in zip(shape, *strides):
        size = axis[0]
        if size != 1:
            if axes and axes[-1][1:] == tuple([stride * size for stride in axis[1:]]):
                axes[-1] = (axes[-1][0] * size, *axis[1:])
            else:
                axes.append(axis)
    return list(zip(*axes)) if axes else [(1,), *[(0,)] * len(strides)]


class View(NamedTuple):
    address: Address
    dtype: DType
    shape: Shape
    strides: Shape
    """In bytes."""

    @staticmethod
    def dense(address: Address, dtype: DType, shape: Shape) -> View:
        return View(address, dtype, shape, tuple([stride * dtype.itemsize for stride in dense_strides(shape)]))

    @staticmethod
    def of(array: Array) -> View:
        return View(Address(array), array.dtype, array.shape, array.strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        shape, strides = merged(self.shape, self.strides)
        return shape == (1,) or strides == (self.dtype.itemsize,)

    def rows(self, axes: int = -1) -> Array:
        """The offsets over the first so many axes."""
        return offsets(self.shape[:axes], self.strides[:axes])

    def reshaped(self, *shape: int) -> View:
        """Only for a dense view."""
        return View.dense(self.address, self.dtype, shape)

    def flattened(self, axis: int) -> View:
        """With the axes from this one on as one. They must step evenly."""
        (size,), (stride,) = merged(self.shape[axis:], self.strides[axis:])
        return View(self.address, self.dtype, (*self.shape[:axis], size), (*self.strides[:axis], stride))

    def transposed(self, order: Sequence[int]) -> View:
        return View(
            self.address, self.dtype, tuple([self.shape[a] for a in order]), tuple([self.strides[a] for a in order])
        )

    def without_last(self) -> View:
        """For a last axis of one element."""
        return View(self.address, self.dtype, self.shape[:-1], self.strides[:-1])

    def broadcast(self, shape: Shape) -> View:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return View(self.address, self.dtype, shape, (*[0] * (len(shape) - len(own)), *own))

    def cut(self, axis: int, start: int, stop: int) -> View:
        shape = list(self.shape)
        shape[axis] = stop - start
        return View(self.address.plus(start * self.strides[axis]), self.dtype, tuple(shape), self.strides)

    def split(self, axis: int, inner: int) -> View:
        """With one axis as two, of which the second has this size."""
        shape = (*self.shape[:axis], self.shape[axis] // inner, inner, *self.shape[axis + 1 :])
        return View(
            self.address, self.dtype, shape, (*self.strides[:axis], self.strides[axis] * inner, *self.strides[axis:])
        )
