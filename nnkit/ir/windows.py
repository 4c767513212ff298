"""Sliding windows over the spatial axes of a channels-last tensor, as convolution and pooling use them."""

import itertools
from typing import Any

import numpy as np

from nnkit.ir.dtypes import Array, Shape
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
        x = np.pad(x, ((0, 0), *pads, (0, 0)), constant_values=border)
    cuts = [
        [slice(place * dilation, place * dilation + count * stride, stride) for place in range(width)]
        for width, stride, dilation, count in zip(window, strides, dilations, counts)
    ]
    return [x[(slice(None), *cut)] for cut in itertools.product(*cuts)]
