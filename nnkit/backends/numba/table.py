"""Closures as one block of words that native code can walk."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, Field, Kernel
from nnkit.backends.numba.views import Address
from nnkit.ir import Array


class Table:
    """Built once. Each run in flight has a copy, because the addresses of its arrays are written into it."""

    def __init__(self) -> None:
        self._words: list[int] = []
        self._pointers: list[int] = []
        """The words that hold an offset in the table itself."""
        self._code: dict[Kernel, list[int]] = {}
        self._places: dict[int, int] = {}
        self._kept: list[Any] = []
        self.relocations: list[tuple[int, int, int]] = []
        """A word's place, and the array of the run and the offset that it points to."""

    @property
    def kernels(self) -> Collection[Kernel]:
        return self._code.keys()

    def add(self, item: Closure | tuple[Field, ...]) -> int:
        """The place of a closure or a tuple, which is added with all that it refers to."""
        place = self._places.get(id(item))
        if place is None:
            words = self._words
            place = self._places[id(item)] = len(words)
            self._kept.append(item)  # with it the arrays that it points to, and its id
            fields: tuple[Field, ...] = item
            if isinstance(item, Closure):
                self._code.setdefault(item.kernel, []).append(place)
                fields = (0, *item.fields)
            words += fields
            for position, field in enumerate(fields, place):
                if type(field) is not int:
                    words[position] = self._word(position, field)
        return place

    def _word(self, position: int, field: Field) -> int:
        if isinstance(field, np.ndarray):
            return address_of(field)
        if isinstance(field, Address):
            if isinstance(field.base, np.ndarray):
                return address_of(field.base) + field.offset
            self.relocations.append((position, field.base, field.offset))
            return 0
        if isinstance(field, tuple):
            self._pointers.append(position)
            return 8 * self.add(field)
        return int(field)

    def link(self, code: Mapping[Kernel, int]) -> None:
        """Finishes the table, given where each kernel is."""
        for kernel, places in self._code.items():
            for place in places:
                self._words[place] = code[kernel]

    def copy(self) -> Array:
        """It is valid for as long as this table lives."""
        words = np.array(self._words, np.int64)
        words[self._pointers] += address_of(words)
        return words


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
