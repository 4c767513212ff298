"""A convolution as a tiled product, whose left operand is read through the windows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnkit.backends.opencl.kernels.kernel import Job, Kernel, fill
from nnkit.backends.opencl.kernels.product import Product
from nnkit.backends.opencl.kernels.tensor import Index, Tensor, Weights, coordinate
from nnkit.ir import Array
from nnkit.ir.dtypes import FLOAT16, FLOAT32
from nnkit.ir.sizes import round_up

_UNFOLD = """
    const int first = item * WIDTH;
    float value[WIDTH];
    EACH(e, WIDTH) {
        const uint term = $term + e;
        const int along = $place * STRIDE - BEFORE + term / CHANNELS * DILATION, channel = term % CHANNELS;
        const bool inside = term < TAPS * CHANNELS && (uint)along < LENGTH;
        $read
    }
    $write
"""

_MOST_UNFOLDED = 64
"""Taps of the last axis times channels."""


def _implicit_product(job: Job, x: Tensor, w: Tensor, attrs: Mapping[str, Any]) -> Iterator[Kernel]:
    """A convolution with a row for each window, and a batch for each group of channels."""
    output = job.outputs[0]
    *window, channels, outputs = w.shape
    groups, last, pixels = attrs["groups"], x.axes[-1], output.shape[:-1]
    channel = f"batch * {channels} + {coordinate('k', (*window, channels), len(window))}"
    column = (f"batch * {outputs // groups} + n", [last])

    # The offset is a part that depends on the row plus one that depends on the term, so loops can hoist either.
    corner: Index = [(coordinate("m", pixels, 0), [0])]
    tap: Index = [(channel, [last])]
    inside = ["true"]
    for axis, (stride, dilation, (low, high)) in enumerate(zip(attrs["strides"], attrs["dilations"], attrs["pads"]), 1):
        start = f"{coordinate('m', pixels, axis)} * {stride} - {low}"
        shift = f"{coordinate('k', (*window, channels), axis - 1)} * {dilation}"
        corner, tap = [*corner, (start, [axis])], [*tap, (shift, [axis])]
        inside += [f"(uint)({start} + {shift}) < {x.shape[axis]}"] * bool(low or high)
    if pixels == x.shape[:-1] and math.prod(window) == 1 and len(inside) == 1:
        corner = [("m", range(last))]
    offset = f"({x.offset(corner)}) + ({x.offset(tap)})"

    sizes = groups, math.prod(pixels), outputs // groups, math.prod(window) * channels
    right = w, w.offset([("k", range(last)), column])
    index = [("m", range(last)), column]
    left = x, offset, " && ".join(inside), channels
    product = Product(*sizes, *left, *right, index, job.precision, groups > 1, job.operands[2:])
    yield from product.kernels(job, job.result)


def _unfolded_weights(w: Array, terms: int) -> Array:
    w = w.reshape(*w.shape[:-3], 1, -1, w.shape[-1])
    return np.pad(w, [*[(0, 0)] * (w.ndim - 2), (0, terms - w.shape[-2]), (0, 0)])


def _unfolding(job: Job) -> Iterator[Kernel]:
    """First copies each window's taps along the last axis side by side, so that the product fetches whole vectors."""
    (x, w), attrs = job.operands, job.node.attrs
    *rows, taps, channels, outputs = w.shape
    stored, width = (FLOAT16, 8) if attrs["precision"] == "float16" else (FLOAT32, 4)
    terms, last = round_up(taps * channels, width), x.axes[-1]
    wide = job.scratch((*x.shape[:-2], job.outputs[0].shape[-2], terms), stored)
    row = f"(uint)first / {math.prod(wide.shape[-2:])}"
    offset = x.offset([(row, range(last - 1)), ("along", [last - 1]), ("channel", [last])])
    body = fill(
        _UNFOLD,
        WIDTH=width, TAPS=taps, CHANNELS=channels, LENGTH=x.shape[-2],
        STRIDE=attrs["strides"][-1], DILATION=attrs["dilations"][-1], BEFORE=attrs["pads"][-1][0],
        term=coordinate("first", wide.shape, last), place=coordinate("first", wide.shape, last - 1),
        read=x.load("value + e", offset, 1, "inside"), write=wide.store("value", "first", width),
    )  # fmt: skip
    yield job.for_each("unfold", math.prod(wide.shape) // width, body, x, wide)

    assert isinstance(w.place, Weights)
    w = Tensor.dense(w.name, w.place.then(_unfolded_weights, terms), w.stored, (*rows, 1, terms, outputs))
    done = {"strides": 1, "dilations": 1, "pads": (0, 0)}
    yield from _implicit_product(job, wide, w, {**attrs, **{key: (*attrs[key][:-1], one) for key, one in done.items()}})


def unfolding_pays(job: Job) -> bool:
    """It does for a large window over a few channels, such as a photo's, given pixels to keep the device busy."""
    (x, w, *_), pixels = job.operands, math.prod(job.outputs[0].shape[:-1])
    *rows, taps, channels, _ = w.shape
    plain = job.node.attrs["groups"] == 1 and isinstance(w.place, Weights) and x.stored == FLOAT32
    copied = math.prod(x.shape[:-2]) * job.outputs[0].shape[-2] * (taps * channels + 8) * FLOAT32.itemsize
    few = channels % 4 != 0 and taps * channels <= _MOST_UNFOLDED <= math.prod(rows) * taps * channels
    return plain and few and pixels >= 256 * job.specs.units and copied <= min(job.specs.largest_buffer // 2, 2**32)


def convolution(job: Job) -> Iterator[Kernel]:
    x, w, *_ = job.operands
    return _unfolding(job) if unfolding_pays(job) else _implicit_product(job, x, w, job.node.attrs)
