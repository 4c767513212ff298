"""Products of so few rows that a right operand which each run computes is better read where it lies than packed."""

from functools import cached_property

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.drivers import layers
from nnkit.backends.numba.kernels.inner import Inner, inner_products
from nnkit.backends.numba.kernels.tile import SUMS_IN_FLIGHT
from nnkit.backends.numba.ops.formulas import Bound
from nnkit.backends.numba.ops.layers import Layer, Window
from nnkit.backends.numba.ops.panels import Panels, panel_table
from nnkit.backends.numba.views import View
from nnkit.ir.sizes import ceil_div

_FEW_ROWS = 8
_WIDTH = 64


class ByColumns(Layer):
    """For a right operand whose columns lie `step` bytes apart, each as the same window."""

    def __init__(self, target: Target, columns: int, step: int, window: Window, epilogue: Bound) -> None:
        panels = Panels(1, columns, ceil_div(columns, _WIDTH), _WIDTH // target.lanes, target.lanes)
        super().__init__(target, "product", panels, window, epilogue)
        self._runs, self._step = window.runs, step
        self.table = panel_table(panels, 0, 0, _WIDTH * self._step, epilogue.dtype.itemsize)
        self.height = _FEW_ROWS

    @cached_property
    def closure(self) -> Closure:
        (fused, table), (runs, length) = self.epilogue, self._runs
        kernels = [
            microkernel(inner_products, Inner(runs, len(runs), length, self._step, width, table), epilogue=fused)
            for width, _ in self.panels.variants(self.target)
        ]
        return driver(layers.layer, layers.Layer(tuple(kernels), self.table))

    def __str__(self) -> str:
        return f"inner products {self.taps.depth} deep, unpacked"


class ByRows(Layer):
    """For a right operand whose rows are dense: to the tile, they are those of one very wide panel."""

    def __init__(self, target: Target, right: View, epilogue: Bound, rows: int) -> None:
        (depth, columns), lanes = right.shape[-2:], target.lanes
        vectors = min(max(SUMS_IN_FLIGHT // rows, target.widest_tile), columns // lanes)
        panels = Panels(1, columns, ceil_div(columns, vectors * lanes), vectors, lanes)
        pitch = right.strides[-2] // (4 * lanes)
        super().__init__(target, "product", panels, Window((depth,), (4,)), epilogue, pitch=pitch)
        self.table = panel_table(panels, 0, 0, panels.width * 4, epilogue.dtype.itemsize)

    def __str__(self) -> str:
        return f"{super().__str__()}, unpacked"


def by_columns(target: Target, rows: int, right: View, epilogue: Bound) -> Layer | None:
    (depth, columns), (down, along) = right.shape[-2:], right.strides[-2:]
    fits = down == 4 and depth >= target.lanes and rows <= _FEW_ROWS
    return ByColumns(target, columns, along, Window((depth,), (4,)), epilogue) if fits else None


def by_rows(target: Target, rows: int, right: View, epilogue: Bound) -> Layer | None:
    """Each distance between rows has a kernel of its own, so this is for widths that a model fixes."""
    length, step, size = right.shape[-1] * 4, right.strides[-2], 4 * target.lanes
    fits = length % size == step % size == 0 and length <= step
    return ByRows(target, right, epilogue, rows) if fits and rows <= _FEW_ROWS else None
