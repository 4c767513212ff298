"""Fourier transforms, and the windows and filter banks that go with them."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnkit.frontends.host import bound
from nnkit.frontends.onnx.attributes import dtype_of
from nnkit.frontends.onnx.table import onnx_op
from nnkit.ir import Array, Builder, Value
from nnkit.ir.dtypes import widened
from nnkit.ir.limits import counting
from nnkit.ir.primitive import require, with_size


def _check_signal(x: Value) -> None:
    require(x.rank >= 2 and x.shape[-1] in (1, 2), "the last axis of {} must have size 1 (real) or 2 (complex)", x)


def _numbers(x: Array) -> Array:
    """Real or complex numbers from their parts, which lie along the last axis."""
    parts = np.ascontiguousarray(widened(x))
    return (parts if x.shape[-1] == 1 else parts.view(np.result_type(parts, np.complex64)))[..., 0]


def _parts(z: Array) -> Array:
    return np.ascontiguousarray(z)[..., None].view(z.real.dtype)


def _dft(x: Array, *, length: int, axis: int, inverse: bool, onesided: bool) -> Array:
    if onesided:
        return _parts((np.fft.irfft if inverse else np.fft.rfft)(_numbers(x), length, axis))
    return _parts((np.fft.ifft if inverse else np.fft.fft)(_numbers(x), length, axis))


@onnx_op("DFT")
def dft_17(
    g: Builder, x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    _check_signal(x)
    axis, gives_real = g.axis(axis, x.rank), inverse and onesided
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts, and cannot be transformed")
    require(inverse or not onesided or x.shape[-1] == 1, "a complex signal has no one-sided spectrum")
    count = g.item(length) if length else 2 * (x.shape[axis] - 1) if gives_real else x.shape[axis]
    require(count > 0, "the length of the transform must be positive, not {}", count)
    shape = with_size(x.shape[:-1], axis, count // 2 + 1 if onesided and not inverse else count)
    transform = bound(_dft, length=count, axis=axis, inverse=bool(inverse), onesided=bool(onesided))
    return g.host(transform, [x], [(x.dtype, (*shape, 1 if gives_real else 2))])[0]


@onnx_op("DFT", since=20)
def dft(g: Builder, x: Value, length: Value | None = None, axis: Value | None = None, **attrs: int) -> Value:
    return dft_17(g, x, length, axis=g.item(axis) if axis else -2, **attrs)


def _stft(signal: Array, window: Array, *, step: int, onesided: bool) -> Array:
    frames = sliding_window_view(_numbers(signal), len(window), 1)[:, ::step] * widened(window)
    spectrum = np.fft.rfft(frames) if onesided else np.fft.fft(frames)
    # Exported models find a phase as atan(imag / real). Where other runtimes leave rounding noise, this transform can
    # cancel exactly, and that would be 0 / 0. So such a bin gets a trace of its frame, far below the rounding.
    if not spectrum.all():
        peaks = np.nan_to_num(np.abs(spectrum).max(-1, keepdims=True), posinf=0)
        np.copyto(spectrum, peaks * np.finfo(spectrum.dtype).eps ** 2, where=spectrum == 0)
    return _parts(spectrum)


@onnx_op("STFT")
def stft(
    g: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    x = g.reshape(x, (*x.shape, 1)) if x.rank == 2 else x  # as torch exports it, against the standard
    require(x.rank == 3, "{} must have shape (batch, samples, parts)", x)
    _check_signal(x)
    batch, samples, parts = x.shape
    hop, width = g.item(step), g.item(length) if length else window.size if window else samples
    require(hop > 0 and 0 < width <= samples, "frames of {} samples every {} do not fit {}", width, hop, x)
    window = window or g.full([width], 1, x.dtype)
    require(window.shape == (width,), "window {} does not fit frames of {} samples", window, width)
    require(parts == 1 or not onesided, "a complex signal has no one-sided spectrum")
    shape = (batch, (samples - width) // hop + 1, width // 2 + 1 if onesided else width, 2)
    return g.host(bound(_stft, step=hop, onesided=bool(onesided)), [x, window], [(x.dtype, shape)])[0]


def _cosine_window(
    g: Builder, size: Value, weights: Sequence[float], *, periodic: int = 1, output_datatype: int = 1
) -> Value:
    """The sum of weights[k] * cos(k * angle), as the angle makes one turn."""
    count = g.item(size)
    require(count >= 0, "size {} is negative", count)
    angles = counting(count) * (2 * np.pi / max(count - (not periodic), 1))
    window = sum(weight * np.cos(k * angles) for k, weight in enumerate(weights))
    return g.cast(g.constant(window), dtype_of(output_datatype))


@onnx_op("HannWindow")
def hann_window(g: Builder, size: Value, **attrs: int) -> Value:
    return _cosine_window(g, size, (0.5, -0.5), **attrs)


@onnx_op("BlackmanWindow")
def blackman_window(g: Builder, size: Value, **attrs: int) -> Value:
    return _cosine_window(g, size, (0.42, -0.5, 0.08), **attrs)


@onnx_op("HammingWindow")
def hamming_window_17(g: Builder, size: Value, **attrs: int) -> Value:
    return _cosine_window(g, size, (25 / 46, -21 / 46), **attrs)


@onnx_op("HammingWindow", since=29)
def hamming_window(g: Builder, size: Value, *, alpha: float = 0.54, beta: float = 0.46, **attrs: int) -> Value:
    return _cosine_window(g, size, (alpha, -beta), **attrs)


@onnx_op("MelWeightMatrix")
def mel_weight_matrix(
    g: Builder, bands: Value, length: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    count, width, hertz, *edges = (g.item(value) for value in (bands, length, rate, low, high))
    require(count >= 0 and width > 0 and hertz > 0, "the band count, DFT length and sample rate must be positive")
    require(0 <= edges[0] <= edges[1], "there is no range of frequencies from {} to {}", *edges)
    # Runtimes agree on steps that stop one short of the upper edge, and on corners that are whole bins.
    first, last = 2595 * np.log10(1 + np.array(edges) / 700)
    mels = np.linspace(first, last, count + 2, endpoint=False)
    corners = (width + 1) * 700 * (10 ** (mels / 2595) - 1) // hertz
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], counting(width // 2 + 1)[:, None]
    slope = np.where(bins < peak, peak - left, right - peak)
    triangles = np.maximum(1 - np.abs(bins - peak) / np.maximum(slope, 1), 0)
    return g.cast(Value.of(triangles), dtype_of(output_datatype))
