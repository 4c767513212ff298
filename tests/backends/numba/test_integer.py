"""Integer products give exact sums, whatever the signedness, the zero points and the instructions."""

import itertools

import llvmlite.binding as llvm
import numpy as np
import pytest

from nnkit.backends.numba.codegen import library
from nnkit.backends.numba.codegen.target import Target
from nnkit.backends.numba.kernels.winograd import Form
from nnkit.backends.numba.ops import tiling, winograd
from nnkit.backends.numba.ops.formulas import unchanged
from nnkit.backends.numba.ops.layers import Layer, Window
from nnkit.backends.numba.ops.panels import panels_for
from nnkit.ir.dtypes import FLOAT32, INT32
from nnkit.ir.quantisation import dequantize, integer_conv, integer_matmul, quantize, requantize

TYPES = list(itertools.product([np.uint8, np.int8], repeat=2))


def conv(g, x, w, x_zero, w_zero, stride=1, pad=0, dilation=1, groups=1):
    window = {"strides": (stride, stride), "dilations": (dilation, 1), "pads": ((pad, pad), (pad, 0))}
    return integer_conv(g, x, w, x_zero, w_zero, **window, groups=groups)


SHAPES = [
    ((7, 37), (37, 19), None),
    ((2, 5, 9001), (9001, 17), None),
    ((2, 1, 5, 7), (3, 7, 70), None),
    ((2, 9, 8, 3), (3, 3, 3, 21), {"stride": 2, "pad": 1}),
    ((1, 9, 8, 1), (4, 2, 1, 5), {"dilation": 2}),
    ((1, 9, 8, 40), (3, 3, 40, 70), {"pad": 1}),
    ((1, 6, 7, 10), (3, 3, 5, 6), {"groups": 2, "pad": 1}),
    ((2, 9, 8, 19), (3, 3, 1, 19), {"groups": 19, "pad": 1}),
    ((1, 17, 17, 2), (17, 17, 1, 2), {"groups": 2}),
]


@pytest.mark.parametrize(("x_type", "w_type"), TYPES)
@pytest.mark.parametrize("computed", ["nothing", "the zero point", "everything"])
def test_sums_are_exact(check, x_type, w_type, computed):
    def build(g):
        x_zero = g.constant([77], x_type) if computed == "nothing" else g.input(1, dtype=x_type)
        operands = g.input(*x, dtype=x_type), g.weights(*w, dtype=w_type), x_zero, g.weights(w[-1], dtype=w_type)
        return integer_matmul(g, *operands) if window is None else conv(g, *operands, **window)

    for x, w, window in SHAPES:  # noqa: B007
        assert check(build, computed_weights=computed == "everything")


@pytest.fixture
def winograd_in(monkeypatch):
    """Has every convolution take these forms, even on a CPU that multiplies bytes."""

    def force(*forms):
        def cheapest(plain, *_):
            *front, down, along = plain.axes
            axes = [axis._replace(form=Form(*form)) for axis, form in zip((down, along), forms)]
            return plain._replace(axes=(*front, *axes))

        monkeypatch.setattr(tiling, "_cheapest", cheapest)
        monkeypatch.setattr(winograd, "byte_operand", lambda target: None)

    return force


@pytest.mark.parametrize(("x_type", "w_type"), TYPES[:2])
@pytest.mark.parametrize(
    ("w", "forms"),
    [((3, 3, 19, 21), [(4, 3), (4, 3)]), ((3, 7, 33, 70), [(2, 3), (3, 4)]), ((2, 5, 64, 16), [(5, 2), (1, 1)])],
)
def test_winograd_gives_exact_sums(check, winograd_in, w, forms, x_type, w_type):
    def build(g):
        operands = g.input(2, 9, 13, w[2], dtype=x_type), g.weights(*w, dtype=w_type)
        return conv(g, *operands, g.input(1, dtype=x_type), g.weights(w[-1], dtype=w_type), pad=1)

    winograd_in(*forms)
    assert "Winograd" in check(build)[-1].kernel


@pytest.mark.parametrize(("channels", "fits"), [(114, True), (115, False)])
def test_winograd_leaves_sums_that_could_overflow_to_the_direct_method(check, winograd_in, channels, fits):
    def build(g):
        x, w = g.whole(1, 8, 8, channels, low=255, high=256, dtype=np.uint8), np.full((3, 3, channels, 9), -128)
        return conv(g, x, g.constant(w, np.int8), g.constant([0], np.uint8), g.constant([0], np.int8))

    winograd_in((4, 3), (4, 3))
    assert ("Winograd" in check(build)[-1].kernel) == fits


@pytest.mark.parametrize(("x", "w", "w_zero"), [(255, 127, 0), (255, -128, 0), (255, 127, -128), (0, -128, 127)])
def test_the_largest_products_do_not_saturate(check, x, w, w_zero):
    def build(g):
        operands = g.whole(7, 64, low=x, high=x + 1, dtype=np.uint8), g.constant(np.full((64, 19), w), np.int8)
        return integer_matmul(g, *operands, g.constant([255 - x], np.uint8), g.constant([w_zero], np.int8))

    assert check(build)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("bias", [1000, 2**25 + 1])
def test_a_requantised_block_is_two_steps(check, dtype, bias):
    def build(g):
        zero, symmetric, scale = g.constant(9, dtype), g.constant(0, np.int8), g.constant(0.125, FLOAT32)

        def layer(x, *shape, **window):
            sums = conv(g, x, g.weights(*shape, dtype=np.int8), zero, symmetric, **window)
            offsets = g.constant(np.arange(shape[-1]) % 2 * bias - 500, INT32)
            return requantize(g, sums + offsets, g.constant(np.linspace(1e-3, 4e-3, shape[-1]), FLOAT32), zero)

        x = g.input(2, 15, 13, 12, dtype=dtype)
        y = layer(layer(layer(x, 1, 1, 12, 72), 3, 3, 1, 72, groups=72, pad=1), 1, 1, 72, 12)
        total = dequantize(g, y, scale, zero) + dequantize(g, g.slice(x, {2: slice(1, None)}), scale, zero)
        return quantize(g, total, scale * 2, zero)

    assert sum(step.kernel != "none: it is a view" for step in check(build)) == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("pad", [0, 1])
def test_bytes_are_pooled(check, dtype, pad):
    assert check(lambda g: g.pool("max", g.input(2, 9, 8, 19, dtype=dtype), (3, 3), pads=((pad, pad), (0, pad))))


@pytest.mark.parametrize(("dtype", "instruction"), [(np.uint8, "sdot"), (np.int8, "sdot"), (np.int16, "smull")])
def test_arm_gets_its_own_instructions(dtype, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = Target("simd128", "aarch64-unknown-linux-gnu", ("neon", "dotprod"))
    layer = Layer(
        target, "product", panels_for(target, 16), Window((64,), (1,), np.dtype(dtype)), unchanged(INT32).bound
    )
    assert instruction in library.assembly(layer.closure.fields.kernels[0].kernel, target)
