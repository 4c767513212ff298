"""Sliding windows over the spatial axes of a channels-last tensor, as convolution and pooling use them."""

import itertools
import math
from typing import Any

import numpy as np

from nnkit.ir.dtypes import Array, Shape
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require

Pads = tuple[tuple[int, int], ...]


def window_counts(space: Shape, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Shape:
    """How many windows fit along each axis."""
    require(
        0 < len(space) == len(window) == len(strides) == len(dilations) == len(pads)
        and min(*window, *strides, *dilations) > 0
        and min(map(min, pads)) >= 0,
        "window {}, strides {}, dilations {} and pads {} do not fit spatial shape {}",
        *(window, strides, dilations, pads, space),
    )
    counts = tuple(
        (size + low + high - dilation * (width - 1) - 1) // stride + 1
        for size, width, stride, dilation, (low, high) in zip(space, window, strides, dilations, pads)
    )
    require(min(counts) >= 0, "window {} is larger than the padded spatial shape {}", window, space)
    return counts


def taps(x: Array, window: Shape, strides: Shape, dilations: Shape, pads: Pads, border: Any) -> list[Array]:
    """For each place in the window, a view of `x` that holds what every window sees there."""
    counts = window_counts(x.shape[1:-1], window, strides, dilations, pads)
    if any(map(any, pads)):
        padded = [size + low + high for size, (low, high) in zip(x.shape[1:], pads)]
        require_memory(math.prod((x.shape[0], *padded, x.shape[-1], x.itemsize)), f"padding by {pads}")
        x = np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=border)
    cuts = [
        [slice(place * dilation, place * dilation + count * stride, stride) for place in range(width)]
        for width, stride, dilation, count in zip(window, strides, dilations, counts)
    ]
    return [x[(slice(None), *cut)] for cut in itertools.product(*cuts)]


def spans(window: Shape, dilations: Shape) -> Shape:
    """How far a dilated window reaches along each axis."""
    return tuple(dilation * (width - 1) + 1 for width, dilation in zip(window, dilations))


def halves(total: int, *, extra_first: bool = False) -> tuple[int, int]:
    """Padding shared between the two ends of an axis."""
    less, more = total // 2, total - total // 2
    return (more, less) if extra_first else (less, more)


def same_pads(space: Shape, window: Shape, strides: Shape, dilations: Shape, *, extra_first: bool = False) -> Pads:
    """The least padding with which there is a window for every stride that starts in the input."""
    return tuple(
        halves(max(span - 1 - (size - 1) % stride, 0), extra_first=extra_first)
        for size, span, stride in zip(space, spans(window, dilations), strides)
    )
