"""Transposed convolution as ordinary convolutions, with no multiplication by stuffed zeros.

Along an axis, input i and tap k meet at output i * stride + k * dilation. So the outputs with one remainder modulo
the stride, a *phase*, are an ordinary convolution of the input with some of the taps. Interleaved, they are the result.
"""

import itertools
import math
from collections.abc import Sequence

from nnkit.ir import Builder, Shape, Value
from nnkit.ir.limits import require_memory
from nnkit.ir.sizes import ceil_div
from nnkit.ir.windows import Pads

_BYTES_A_PHASE = 4096
"""What its nodes weigh."""


def transposed_conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    *,
    space: Shape,
    strides: Shape,
    dilations: Shape,
    pads: Pads,
    groups: int = 1,
) -> Value:
    """Input [N, *inputs, C] and weights [*kernel, C / groups, M] give [N, *space, M].

    The result starts as far into the full output as the first of each pair of `pads` says.
    """
    rank, (*kernel, _, outputs) = len(space), w.shape
    # A lone input has no neighbour, so any stride will do. This one meets no padding.
    lone = [size == dilation == 1 for size, dilation in zip(x.shape[1:], dilations)]
    strides = tuple([width if alone else stride for alone, width, stride in zip(lone, kernel, strides)])
    phases = math.prod(strides)
    # The cells, each one stride long, that the result touches.
    cells = [range(low // step, ceil_div(low + size, step)) for (low, _), size, step in zip(pads, space, strides)]
    grid = (x.shape[0], *map(len, cells))
    require_memory(phases * (math.prod(grid) * outputs * x.dtype.itemsize + _BYTES_A_PHASE), f"a stride of {strides}")

    def convolve(weights: Value, delays: Sequence[Sequence[int]]) -> Value:
        """Cell q gets, from each tap, the input at q less the tap's delay. The delays fall in equal steps."""
        margins = [
            (delay[0] - cell.start, cell.stop - delay[-1] - size)
            for delay, cell, size in zip(delays, cells, x.shape[1:-1])
        ]
        spacing = [delay[0] - delay[1] if len(delay) > 1 else 1 for delay in delays]
        if min(map(min, margins)) < 0:
            return g.conv(g.pad(x, [(0, 0), *margins, (0, 0)]), weights, dilations=spacing, groups=groups)
        return g.conv(x, weights, dilations=spacing, pads=margins, groups=groups)

    def phase(remainders: Shape) -> Value:
        taps = [
            [tap for tap in reversed(range(width)) if tap * dilation % stride == remainder]
            for width, stride, dilation, remainder in zip(kernel, strides, dilations, remainders)
        ]
        if not all(taps):
            return g.broadcast(bias or g.constant(0, x.dtype), (*grid, outputs))
        steps = [stride // math.gcd(stride, dilation) for stride, dilation in zip(strides, dilations)]
        weights = g.slice(w, {axis: slice(taps[axis][0], None, -steps[axis]) for axis in range(rank)})
        y = convolve(weights, [[tap * d // s for tap in used] for used, s, d in zip(taps, strides, dilations)])
        return y + bias if bias else y

    if groups == 1 and max(dilations) == 1 and not any(width % stride for width, stride in zip(kernel, strides)):
        # All phases read the same inputs, so one convolution gives them side by side.
        lengths = [width // stride for width, stride in zip(kernel, strides)]
        folded = g.reshape(w, (*itertools.chain(*zip(lengths, strides)), *w.shape[-2:]))
        folded = g.slice(folded, {2 * axis: slice(None, None, -1) for axis in range(rank)})
        folded = g.transpose(folded, (*range(0, 2 * rank + 1, 2), *range(1, 2 * rank + 2, 2)))
        y = convolve(g.reshape(folded, (*lengths, w.shape[-2], phases * outputs)), [range(n)[::-1] for n in lengths])
        y = y + g.reshape(g.broadcast(bias, (phases, outputs)), [phases * outputs]) if bias else y
    else:
        y = g.concat([phase(remainders) for remainders in itertools.product(*map(range, strides))], -1)

    if phases > 1:
        interleaved = itertools.chain(*[(1 + axis, 1 + rank + axis) for axis in range(rank)])
        y = g.transpose(g.reshape(y, (*grid, *strides, outputs)), (0, *interleaved, 2 * rank + 1))
        y = g.reshape(y, (grid[0], *[len(cell) * stride for cell, stride in zip(cells, strides)], outputs))
    starts = [low % stride for (low, _), stride in zip(pads, strides)]
    return g.slice(y, {1 + axis: slice(start, start + size) for axis, (start, size) in enumerate(zip(starts, space))})
