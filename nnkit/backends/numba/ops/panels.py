"""Cutting an output's columns into panels, and packing weights so that each panel's are read in one sweep."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from nnkit.backends.memory import aligned_empty
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.ops.elementwise import copy
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import View
from nnkit.ir import Array, Value
from nnkit.ir.sizes import ceil_div


@dataclass(frozen=True)
class Panels:
    """Each group of `columns` has `each` panels, `vectors` wide but for the last."""

    groups: int
    columns: int
    each: int
    vectors: int
    lanes: int

    @property
    def count(self) -> int:
        return self.groups * self.each

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def last_width(self) -> int:
        return self.columns - (self.each - 1) * self.width

    def joined(self, count: int) -> Panels:
        """With so many neighbours taken as one."""
        return replace(self, each=ceil_div(self.each, count), vectors=self.vectors * count) if count > 1 else self

    def variants(self, target: Target) -> list[tuple[int, dict[str, int]]]:
        """For a full panel and for the last: its width, and the settings of a kernel for it."""
        widths = (self.width if self.each > 1 else self.last_width, self.last_width)
        return [(width, {"vectors": ceil_div(width, self.lanes), "ragged": width % self.lanes > 0}) for width in widths]


@lru_cache(maxsize=1024)
def panels_for(target: Target, columns: int, groups: int = 1) -> Panels:
    """The fewest panels, as even as can be. They never depend on the rows, so all plans share the packed weights."""
    vectors = ceil_div(columns, target.lanes)
    widest = ceil_div(vectors, ceil_div(vectors, target.widest_tile))
    widest += widest % 2 * (target.lanes < 8 and vectors > 1)  # so that no panel cuts a group of eight channels
    return Panels(groups, columns, ceil_div(vectors, widest), widest, target.lanes)


def pack(matrices: Array, panels: Panels) -> Array:
    """[batch, depth, groups * columns] as [batch, panel, depth, width]."""
    batch, depth, _ = matrices.shape
    packed = aligned_empty(batch * panels.count * depth * panels.width, matrices.dtype)
    target = packed.reshape(batch, panels.groups, panels.each, depth, panels.width)
    source = matrices.reshape(batch, depth, panels.groups, panels.columns).transpose(0, 2, 1, 3)
    target[:, :, -1, :, panels.last_width :] = 0
    for index in range(panels.each):
        columns = source[..., index * panels.width : (index + 1) * panels.width]
        target[:, :, index, :, : columns.shape[-1]] = columns
    return packed.reshape(batch, panels.count, depth, panels.width)


def as_words(runs: Array) -> Array:
    """Narrow weights of [run, length, columns] as one matrix, in which a word holds a column's next few weights."""
    per_word = 4 // runs.itemsize
    padded = np.pad(runs.view(f"u{runs.itemsize}"), ((0, 0), (0, -runs.shape[1] % per_word), (0, 0)))
    parts = padded.reshape(1, -1, per_word, runs.shape[2])
    return np.stack([parts[:, :, index] for index in range(per_word)], -1).view(np.int32)[..., 0]


def packed_constant(weights: Value, panels: Panels, how: Hashable, as_matrices: Callable[[Array], Array]) -> View:
    return View.of(weights.derive((how, panels), lambda: pack(as_matrices(weights.data), panels)))


def packed(schedule: Schedule, weights: Value, depth: int, panels: Panels) -> View:
    """Weights whose last axis is the columns, packed: once if they are constant, and else in every run."""
    total = weights.shape[-1]
    batch = weights.size // (depth * total)
    if weights.constant:
        return packed_constant(weights, panels, depth, lambda array: array.reshape(batch, depth, total))
    source = schedule.view(weights)
    return packed_view(schedule, source if source.shape[-2] == depth else source.reshaped(batch, depth, total), panels)


def packed_view(schedule: Schedule, source: View, panels: Panels) -> View:
    """`pack`, in every run."""
    batch, depth = math.prod(source.shape[:-2]), source.shape[-2]
    result = schedule.temporary((*source.shape[:-2], panels.groups, panels.each, depth, panels.width), source.dtype)
    # Both as [..., depth, group, panel, column].
    front = len(source.shape) - 2
    source = source.split(front + 1, panels.columns)
    target = result.transposed([*range(front), front + 2, front, front + 1, front + 3])
    full = panels.each - 1
    for first, last, width in ((0, full, panels.width), (full, full + 1, panels.last_width)):
        part = source.cut(front + 2, first * panels.width, first * panels.width + (last - first) * width)
        copy(schedule, part.split(front + 2, width), target.cut(front + 2, first, last).cut(front + 3, 0, width))
    return result.reshaped(batch, panels.count, depth, panels.width)


@lru_cache(maxsize=1024)
def panel_table(panels: Panels, group_step: int, source_step: int, panel_bytes: int, target_step: int) -> Array:
    """For the `layer` driver. The steps are bytes: from one group to the next, and from one column to the next."""
    group, index = np.divmod(np.arange(panels.count, dtype=np.int64), panels.each)
    column = group * panels.columns + index * panels.width
    source = group * group_step + column * source_step
    return np.stack(
        [index == panels.each - 1, source, np.arange(panels.count) * panel_bytes, column * target_step, column], 1
    )
