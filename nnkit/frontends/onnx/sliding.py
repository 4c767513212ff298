"""The attributes with which ONNX describes a sliding window, as convolution and pooling ops share them."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkit.ir import Array, Shape
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require
from nnkit.ir.windows import Pads, halves, same_pads, spans, window_counts


@dataclass(frozen=True)
class Sliding:
    space: Shape
    window: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @staticmethod
    def over(
        space: Shape,
        kernel_shape: Shape,
        *,
        auto_pad: str = "NOTSET",
        strides: Shape = (),
        dilations: Shape = (),
        pads: Shape = (),
    ) -> Sliding:
        rank = len(space)
        strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
        require(
            0 < rank == len(kernel_shape) == len(strides) == len(dilations) == len(pads) / 2
            and min(*kernel_shape, *strides, *dilations) > 0,
            "kernel {}, strides {}, dilations {} and pads {} do not fit spatial shape {}",
            *(kernel_shape, strides, dilations, pads, space),
        )
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            pairs = same_pads(space, kernel_shape, strides, dilations, extra_first=auto_pad == "SAME_LOWER")
        else:
            require(auto_pad in ("NOTSET", "VALID", ""), 'there is no auto_pad "{}"', auto_pad)
            pairs = ((0, 0),) * rank if auto_pad == "VALID" else tuple(zip(pads[:rank], pads[rank:]))
        return Sliding(space, kernel_shape, strides, dilations, pairs)

    @property
    def keywords(self) -> dict[str, Any]:
        """For the builder's `conv` and `pool`."""
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}

    @property
    def counts(self) -> Shape:
        return window_counts(self.space, self.window, self.strides, self.dilations, self.pads)

    def rounded_up(self) -> Sliding:
        """As `ceil_mode` asks: the last window may overhang the padding, unless it would start in it."""
        pads = []
        for size, span, stride, (low, high) in zip(
            self.space, spans(self.window, self.dilations), self.strides, self.pads
        ):
            last = math.ceil((size + low + high - span) / stride) * stride
            last -= stride * (last >= size + low)
            needed = last + span - size - low
            pads.append((low, high if needed <= high < needed + stride else max(needed, 0)))
        return replace(self, pads=tuple(pads))

    def positions(self) -> list[Array]:
        """For each axis, [windows, width]: where each tap falls in the input. Those in the padding are out of range."""
        return [
            counting(count * width).reshape(count, width) // width * stride + np.arange(width) * dilation - low
            for count, width, stride, dilation, (low, _) in zip(
                self.counts, self.window, self.strides, self.dilations, self.pads
            )
        ]

    def coverage(self, counted: Pads) -> Array:
        """How many taps of each window fall on the input or on the `counted` padding: 1 long where that is uniform."""
        factors = []
        for places, size, (low, high) in zip(self.positions(), self.space, counted):
            inside = ((places >= -low) & (places < size + high)).sum(1)
            factors.append(inside[:1] if (inside == inside[:1]).all() else inside)
        return np.asarray(functools.reduce(np.multiply.outer, factors))

    def flat_positions(self) -> Array:
        """[*windows, taps]: each tap's index into the flattened space, or -1 in the padding."""
        rank = len(self.space)
        flat, inside = np.zeros((), np.int64), np.ones((), bool)
        for axis, (places, size) in enumerate(zip(self.positions(), self.space)):
            places = np.expand_dims(places, tuple(other for other in range(2 * rank) if other % rank != axis))
            flat, inside = flat * size + places, inside & (places >= 0) & (places < size)
        return np.where(inside, flat, -1).reshape(*self.counts, math.prod(self.window))


def transposed(
    space: Shape,
    kernel_shape: Shape,
    *,
    auto_pad: str = "NOTSET",
    output_padding: Shape = (),
    output_shape: Shape = (),
    **window: Any,
) -> Sliding:
    """The window that slides over the *output* of a transposed convolution or an unpooling."""
    given = Sliding.over(space, kernel_shape, auto_pad=auto_pad, **window)
    rank = len(space)
    fits = len(output_padding) in (0, rank) and len(output_shape) in (0, rank, rank + 2)
    require(fits, "output_padding {} and output_shape {} do not fit {} axes", output_padding, output_shape, rank)
    full = [
        (size - 1) * stride + span + extra
        for size, stride, span, extra in zip(
            space, given.strides, spans(kernel_shape, given.dilations), output_padding or (0,) * rank
        )
    ]
    sizes, pads = output_shape[-rank:], given.pads
    if sizes or auto_pad.startswith("SAME"):
        sizes = sizes or tuple(size * stride for size, stride in zip(space, given.strides))
        excess = [max(whole - size, 0) for whole, size in zip(full, sizes)]  # what is missing is added at the end
        pads = tuple(halves(total, extra_first=auto_pad != "SAME_UPPER") for total in excess)
    else:
        sizes = tuple(whole - low - high for whole, (low, high) in zip(full, pads))
    require(min(sizes) > 0, "pads {} leave an output of spatial shape {}", pads, sizes)
    return replace(given, space=sizes, pads=pads)
