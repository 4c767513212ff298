from itertools import product

import numpy as np
import pytest

import nnkit
from nnkit.ir.primitive import multiply_adds
from tests.frontends.onnx.ops.single import Op
from tests.support import rand


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("space", [(11,), (7, 10), (4, 5, 6)])
def test_conv_pads_itself(auto_pad, space):
    x, w = rand(2, 6, *space), rand(4, 3, *[4, 3, 2][: len(space)])
    Op("Conv", x, w, rand(4), group=2, strides=[2] * len(space), auto_pad=auto_pad).check()


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [*product([1, 2, 3, 4], [1, 2, 3, 4], [1, 2])])
def test_conv_transpose_is_right_for_every_phase(kernel, stride, dilation):
    for pads, extra in ([0, 0], 0), ([1, 2], stride - 1), ([5, 0], 0):
        window = {"strides": [stride], "dilations": [dilation], "pads": pads, "output_padding": [extra]}
        Op("ConvTranspose", rand(2, 3, 7), rand(3, 2, kernel), rand(2), **window).check()


@pytest.mark.parametrize(
    ("space", "kernel", "attrs"),
    [
        ((5, 4), (4, 2), {"strides": [2, 2], "pads": [1, 0, 1, 0]}),
        ((5, 4), (4, 4), {"strides": [2, 2], "group": 2}),
        ((5, 4), (3, 2), {"strides": [2, 3], "group": 4}),
        ((5, 4), (3, 4), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((5, 4), (3, 4), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((5, 4), (3, 3), {"strides": [2, 2], "output_shape": [10, 8]}),
        ((5, 4), (3, 3), {"strides": [3, 2], "output_shape": [16, 10]}),
        ((1, 1), (4, 4), {}),
        ((2, 3, 2), (2, 2, 2), {"strides": [2, 2, 2]}),
        ((2, 3, 2), (3, 1, 2), {"strides": [2, 1, 3]}),
    ],
)
def test_conv_transpose(space, kernel, attrs):
    Op("ConvTranspose", rand(2, 4, *space), rand(4, 3, *kernel), rand(3 * attrs.get("group", 1)), **attrs).check()


@pytest.mark.parametrize("kernel", [3, 4])
def test_conv_transpose_multiplies_no_stuffed_zeros(kernel):
    session = Op("ConvTranspose", rand(1, 2, 40, 40), rand(2, 3, kernel, kernel), strides=[2, 2]).compile()
    work = sum(multiply_adds(step.node) for step in session.plan.steps)
    assert 1 <= work / (40 * 40 * 2 * 3 * kernel**2) < 1.1


def test_deform_conv_with_groups_strides_and_offsets_beyond_the_image():
    x, w, offset, mask = rand(2, 8, 7, 6), rand(6, 4, 3, 2), 3 * rand(2, 48, 4, 6), rand(2, 24, 4, 6)
    window = {"strides": [2, 1], "pads": [1, 1, 1, 1], "dilations": [1, 2]}
    Op("DeformConv", x, w, offset, rand(6), mask, group=2, offset_group=4, **window).check()


def test_col2im_adds_overlapping_blocks():
    image, block = [7, 6], [3, 2]
    Op("Col2Im", rand(2, 12, 24), image, block, strides=[2, 1], pads=[1, 1, 1, 1], dilations=[1, 2]).check()


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("attrs", "complaint"),
    [
        ({"strides": [0, 1]}, "strides"),
        ({"dilations": [1]}, "dilations"),
        ({"group": 3}, "groups"),
        ({"auto_pad": "SAME"}, "auto_pad"),
        ({"kernel_shape": [2, 2]}, "contradicts"),
    ],
)
def test_bad_attributes_are_named(op, attrs, complaint):
    with pytest.raises(nnkit.Error, match=f"make_y.*{complaint}"):
        Op(op, rand(1, 4, 5, 5), rand(4, 4, 3, 3), **attrs).run()


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_an_empty_batch_stays_empty(op):
    (y,) = Op(op, np.zeros((0, 2, 5, 5), np.float32), rand(2, 2, 3, 3), strides=[2, 2]).run()
    assert y.shape == ((0, 2, 2, 2) if op == "Conv" else (0, 2, 11, 11))
