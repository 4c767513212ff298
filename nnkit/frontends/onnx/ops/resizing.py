"""Resize and Upsample: one interpolation for each axis, at places that are known ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nnkit.errors import ModelError
from nnkit.frontends.onnx.attributes import check_choice
from nnkit.frontends.onnx.interpolation import cubic_far, cubic_near
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, DType, Shape, Value
from nnkit.ir.dtypes import FLOAT32, FLOAT64, INT64, extremes, is_float
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require

_TIE = 1e-6
"""A float32 scale may miss the middle between two neighbours by this much."""

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5 - _TIE),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `size` to `length` elements. `scale` is set unless it is just their ratio."""

    size: int
    length: int
    scale: float | None
    region: tuple[float, float]
    transformation: str

    @property
    def factor(self) -> float:
        return self.scale or self.length / self.size

    def _unscaled(self, place: Array) -> Array:
        if self.scale is None:
            return np.asarray(place * self.size / self.length)  # in this order, a tie between neighbours is exact
        return (place / self.scale).astype(FLOAT32).astype(FLOAT64)  # the scale has no more digits than that

    def places(self) -> Array:
        """Where each output element lies in the input."""
        index, last = counting(self.length, FLOAT64), self.size - 1
        match self.transformation:
            case "pytorch_half_pixel" if self.length == 1:
                return index
            case "half_pixel" | "pytorch_half_pixel":
                return self._unscaled(index + 0.5) - 0.5
            case "half_pixel_symmetric":
                return self._unscaled(index + 0.5) - 0.5 + (self.size - self.length / self.factor) / 2
            case "tf_half_pixel_for_nn":
                return self._unscaled(index + 0.5)
            case "asymmetric":
                return self._unscaled(index)
            case "align_corners":
                return np.asarray(index * last / max(self.length - 1, 1))
            case "tf_crop_and_resize":
                start, end = self.region
                along = index / (self.length - 1) if self.length > 1 else index + 0.5
                return np.asarray((start + along * (end - start)) * last, FLOAT32)
        raise ModelError(f'there is no coordinate_transformation_mode "{self.transformation}"')


# These are cached so that a run without a plan meets the same constants each time.
@lru_cache(maxsize=256)
def _nearest(axis: _Axis, rounding: str) -> Value:
    check_choice("nearest_mode", rounding, _ROUNDINGS)
    return Value.of(_ROUNDINGS[rounding](axis.places()).clip(0, axis.size - 1).astype(INT64))


@lru_cache(maxsize=256)
def _filter(axis: _Axis, mode: str, a: float, antialias: int, exclude: int, dtype: DType) -> tuple[Value, Value]:
    """The indices and the weights of each output element's neighbours."""
    width = max(1, 1 / axis.factor) if antialias else 1
    reach = int(np.ceil(width * (1 if mode == "linear" else 2)))
    places = axis.places()[:, None]
    indices = np.floor(places) + np.arange(1 - reach, 1 + reach)
    distance = np.abs(indices - places) / width
    if mode == "linear":
        weights = np.maximum(1 - distance, 0)
    else:
        weights = np.where(distance <= 1, cubic_near(distance, a), cubic_far(np.minimum(distance, 2), a))
    if exclude:
        weights *= (indices >= 0) & (indices < axis.size)
    totals = weights.sum(1, keepdims=True)
    weights /= np.where(totals, totals, 1)
    return Value.of(indices.clip(0, axis.size - 1).astype(INT64)), Value.of(weights.astype(dtype))


def _lengths(
    old: Sequence[int], scales: Sequence[float], sizes: Sequence[int], policy: str
) -> list[tuple[int, float | None]]:
    """Each axis's new length, and its scale where that is not the ratio of the lengths."""
    require(bool(scales) != bool(sizes), "it needs either scales or sizes")
    require(len(scales or sizes) == len(old), "{} does not have a value for each of {} axes", scales or sizes, len(old))
    if scales:
        require(all(0 < scale < np.inf for scale in scales), "scales {} must be positive", scales)
        return [(int(np.float32(size) * np.float32(scale)), scale) for size, scale in zip(old, scales)]
    require(all(new == 0 or min(new, size) > 0 for size, new in zip(old, sizes)), "cannot resize {} to {}", old, sizes)
    if policy == "stretch":
        return [(size, None) for size in sizes]
    check_choice("keep_aspect_ratio_policy", policy, ("not_larger", "not_smaller"))
    scale = (min if policy == "not_larger" else max)(new / size for size, new in zip(old, sizes))
    return [(int(size * scale + 0.5), scale) for size in old]


@onnx_op("Resize", since=11)
def resize(
    g: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Shape = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    def listed(value: Value | None) -> list[Any]:
        return list(g.read(value).ravel().tolist()) if value and value.size else []

    check_choice("mode", mode, ("nearest", "linear", "cubic"))
    numbers = [g.axis(axis, x.rank) for axis in axes or range(x.rank)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = listed(roi if crops else None) or [0] * len(numbers) + [1] * len(numbers)
    require(len(region) == 2 * len(numbers), "roi {} does not fit {} axes", region, len(numbers))
    lengths = _lengths([x.shape[number] for number in numbers], listed(scales), listed(sizes), keep_aspect_ratio_policy)
    changes = {
        number: _Axis(x.shape[number], length, scale, (start, end), coordinate_transformation_mode)
        for number, (length, scale), start, end in zip(numbers, lengths, region, region[len(numbers) :])
    }
    shape = [changes[number].length if number in changes else size for number, size in enumerate(x.shape)]
    if 0 in shape:
        return g.full(shape, 0, x.dtype)

    y = x if mode == "nearest" else g.cast(x, FLOAT64 if x.dtype.itemsize == 8 or x.dtype == np.int32 else FLOAT32)
    outside = np.zeros([1] * x.rank, bool)
    # Shrinking first and growing last keeps what lies between small. Inner axes cost most, so they go in the middle.
    shrinking = sorted(number for number, axis in changes.items() if axis.factor < 1)
    for number in (*shrinking, *sorted(changes.keys() - shrinking, reverse=True)):
        axis = changes[number]
        places = axis.places()
        if axis.length == axis.size and axis.factor == 1 and axis.region == (0, 1):
            continue
        if mode == "nearest":
            y = g.gather(y, _nearest(axis, nearest_mode), number)
        else:
            taps = _filter(axis, mode, cubic_coeff_a, antialias, exclude_outside, y.dtype)
            y = g.emit("resample", y, *taps, axis=number)
        if crops:
            outside = outside | ((places < 0) | (places > axis.size - 1)).reshape(-1, *[1] * (x.rank - number - 1))
    if outside.any():
        y = g.where(g.constant(outside), extrapolation_value, y)
    if y.dtype != x.dtype and not is_float(x.dtype):
        y = g.clip(g.map("round", y), *extremes(x.dtype))
    return g.cast(y, x.dtype)


@onnx_op("Resize", since=10)
@onnx_op("Upsample", since=9)
def resize_10(g: Builder, x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The specification leaves the rounding open. As in ONNX Runtime, it is up where an axis shrinks and else down."""
    factors = g.read(scales)
    shrunk, grown = g.constant(np.minimum(factors, 1)), g.constant(np.maximum(factors, 1))
    shared: dict[str, Any] = {
        "mode": mode.replace("bilinear", "linear"),
        "coordinate_transformation_mode": "asymmetric",
    }
    return resize(
        g, resize(g, x, None, shrunk, nearest_mode="ceil", **shared), None, grown, nearest_mode="floor", **shared
    )


@onnx_op("Upsample")
def upsample_7(g: Builder, x: Value, *, scales: tuple[float, ...], mode: str = "nearest") -> Value:
    return resize_10(g, x, g.constant(scales, FLOAT32), mode=mode)
