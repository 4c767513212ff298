"""Sampling an image on a grid of normalised coordinates, and making such grids."""

import math

import numpy as np

from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.interpolation import cubic_taps, linear_taps, nearest_taps, sample
from nnkit.frontends.onnx.table import MICROSOFT, onnx_op
from nnkit.ir import Builder, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, is_float
from nnkit.ir.limits import require_memory
from nnkit.ir.primitive import require

_TAPS = {
    "nearest": nearest_taps,
    "linear": linear_taps,
    "cubic": cubic_taps,
    "bilinear": linear_taps,  # the names before opset 20
    "bicubic": cubic_taps,
}


@onnx_op("GridSample")
@onnx_op("GridSample", domain=MICROSOFT)
def grid_sample(
    g: Builder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    check_choice("mode", mode, _TAPS)
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    fits = x.rank == grid.rank > 2 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    require(fits, "grid {} does not fit input {}", grid, x)
    dtype = FLOAT64 if x.dtype.itemsize == 8 or x.dtype in (np.int32, np.uint32) else FLOAT32

    def padded(place: Value, size: int) -> Value:
        if padding_mode == "reflection":
            edge, span = (0, size - 1) if align_corners else (-0.5, size)
            place = edge + span - g.map("abs", g.map("mod", place - edge, 2 * span or 1) - span)
        return place if padding_mode == "zeros" else g.clip(place, 0, size - 1)

    taps = []
    coordinates = g.split(g.cast(grid, dtype), [1] * (x.rank - 2), -1)[::-1]  # a grid lists the last axis first
    for coordinate, size in zip(coordinates, x.shape[2:]):
        shifted = g.reshape(coordinate, grid.shape[:-1]) + 1
        place = shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2
        if _TAPS[mode] is cubic_taps:
            taps.append([(padded(position, size), weight) for position, weight in cubic_taps(g, place)])
        else:
            taps.append(list(_TAPS[mode](g, padded(place, size))))
    pixels = g.move_axis(x, 1, -1)
    y = sample(g, pixels if mode == "nearest" and not is_float(x.dtype) else g.cast(pixels, dtype), taps)
    return g.move_axis(g.cast(y, x.dtype), -1, 1)


@onnx_op("AffineGrid")
def affine_grid(g: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    batch, _, *space = g.ints(size)
    rank = len(space)
    require(theta.shape == (batch, rank, rank + 1), "theta {} does not fit size {}", theta, g.ints(size))
    require_memory(16 * math.prod(space) * (len(space) + 1), f"a grid of shape {space}")
    axes = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in space]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(space)], -1)
    grid = g.constant(points.reshape(math.prod(space), rank + 1), theta.dtype) @ g.transpose(theta, (0, 2, 1))
    return g.reshape(grid, (batch, *space, rank))
