"""Products of floats with quantised weights."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnkit.backends.numba.codegen.closures import Closure, driver, microkernel
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.drivers import layers
from nnkit.backends.numba.kernels.blocked import Blocked, blocked_products
from nnkit.backends.numba.ops.formulas import Bound, epilogue
from nnkit.backends.numba.ops.layers import Layer, Window, launch_grid
from nnkit.backends.numba.ops.panels import Panels, pack
from nnkit.backends.numba.ops.table import lowers, only_float32
from nnkit.backends.numba.schedule import Schedule
from nnkit.backends.numba.views import Address
from nnkit.ir import Array, Node, Shape
from nnkit.ir.dtypes import FLOAT32
from nnkit.ir.sizes import ceil_div

_VECTORS = 4


class Packed(NamedTuple):
    words: Array
    bits: int
    has_zeros: bool


def _packed(codes: Array, scales: Array, zeros: Array, panels: Panels) -> Packed:
    """In the fewest bits that hold the codes. With one zero point in their midst, the kernel needs none."""
    (blocks, size, columns), codes, zeros = codes.shape, codes.astype(np.int16), zeros.astype(FLOAT32)
    low, high = int(codes.min()), int(codes.max())
    bits = next(bits for bits in (2, 4, 8) if high - low < 1 << bits and size * bits % 32 == 0)
    half, per_word = 1 << bits - 1, 32 // bits
    centre = int(np.clip(zeros.flat[0], high + 1 - half, low + half))
    has_zeros = bool((zeros != centre).any())
    heads = [np.broadcast_to(row, (blocks, 1, columns)).view(np.uint32) for row in (scales, zeros - centre)]
    fields = (codes[:, field::per_word] - centre & 2 * half - 1 for field in range(per_word))
    words = sum(part.astype(np.uint32) << bits * field for field, part in enumerate(fields))
    matrix = np.concatenate([*heads[: 1 + has_zeros], words], 1)
    return Packed(pack(matrix.reshape(1, -1, columns), panels), bits, has_zeros)


class BlockedLayer(Layer):
    def __init__(self, target: Target, panels: Panels, weights: Packed, shape: Shape, epilogue: Bound) -> None:
        super().__init__(target, "product", panels, Window(weights.words.shape[2:3], (4,)), epilogue)
        self._weights, self._depth, self._size = weights, shape[0] * shape[1], shape[1]

    @cached_property
    def closure(self) -> Closure:
        (fused, table), (_, bits, has_zeros) = self.epilogue, self._weights
        settings = {"bits": bits, "has_zeros": has_zeros, "pitch": self.panels.vectors, "epilogue": fused}
        kernels = [
            microkernel(blocked_products, Blocked(self._depth, self._size, width, table), **settings, **shape)
            for width, shape in self.panels.variants(self.target)
        ]
        return driver(layers.layer, layers.Layer(tuple(kernels), self.table))

    def cycles(self, rows: int) -> float:
        return rows * self._depth * self.panels.columns / self.panels.lanes

    def __str__(self) -> str:
        return (
            f"float32 product {self._depth} deep, with weights of {self._weights.bits} bits in blocks of {self._size}"
        )


def _refuses(node: Node) -> str | None:
    _, codes, *parameters = node.operands
    if not all(value.constant for value in (codes, *parameters)):
        return "its blocked_matmul takes only constant weights"
    if codes.dtype.itemsize > 1 or codes.shape[1] % 4:
        return "its blocked_matmul takes only blocks of whole words of bytes"
    return only_float32(node)


@lowers("blocked_matmul", refuses=_refuses, epilogue=True)
def _blocked_matmul(schedule: Schedule, node: Node) -> str:
    (x, codes, scales, zeros), lanes = node.operands, schedule.target.lanes
    panels = Panels(1, codes.shape[2], ceil_div(codes.shape[2], _VECTORS * lanes), _VECTORS, lanes)
    key = "blocked", scales.key, zeros.key, panels
    weights = codes.derive(key, lambda: _packed(codes.data, scales.data, zeros.data, panels))
    layer = BlockedLayer(schedule.target, panels, weights, codes.shape, epilogue(schedule, node))
    return launch_grid(schedule, layer, schedule.view(x), Address(weights.words), schedule.view(node.output))
