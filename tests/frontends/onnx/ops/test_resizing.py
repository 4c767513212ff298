from itertools import product

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import assert_close, ops, rand

TRANSFORMATIONS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
TARGETS = [([1, 1, 1.7, 0.6],), (None, [2, 3, 16, 4]), (None, [2, 3, 1, 9])]


@pytest.mark.parametrize(("mode", "transformation"), [*product(["nearest", "linear", "cubic"], TRANSFORMATIONS)])
def test_resize_to_odd_sizes(mode, transformation):
    for target in TARGETS:
        Op("Resize", rand(2, 3, 7, 9), None, *target, mode=mode, coordinate_transformation_mode=transformation).check()


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transformation", ["asymmetric", "tf_half_pixel_for_nn"])
def test_nearest_rounds_as_asked(rounding, transformation):
    attrs = {"nearest_mode": rounding, "coordinate_transformation_mode": transformation, "opset": 11}
    scales = [1, 1, 2, 0.6]
    Op("Resize", np.arange(100, dtype=np.uint8).reshape(1, 2, 5, 10), np.float32([]), scales, **attrs).check()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    Op(
        "Resize", rand(1, 2, 23, 17), None, None, [5, 20], axes=[2, 3], mode=mode, antialias=1, exclude_outside=1
    ).check()


def test_cropping_extrapolates():
    roi = np.float32([0, 0, -0.2, 0.3, 1, 1, 0.7, 1.4])
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    Op("Resize", rand(1, 2, 6, 7), roi, None, np.array([1, 2, 8, 5]), mode="linear", **attrs).check()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_versions(mode):
    x = rand(1, 2, 5, 7)
    Op("Upsample", x, scales=[1.0, 1, 2, 1.5], mode=mode, opset=7).check()
    Op("Upsample", x, np.float32([1, 1, 3, 2.5]), mode=mode, opset=9).check()
    Op("Resize", x, np.float32([1, 1, 1.5, 0.6]), mode=mode, opset=10).check()


def test_only_the_axes_that_change_are_resampled():
    session = Op("Resize", rand(1, 2, 3, 4, 5), None, [1.0, 1, 1, 2, 2], mode="linear").compile()
    assert ops(session) == ["resample", "resample"]


def test_bytes_are_rounded_and_saturated():
    x, sizes = np.uint8([[0, 0, 255, 255]]), [1, 9]
    (real,) = Op("Resize", x.astype(np.float32), None, None, sizes, mode="cubic").run()
    assert_close(Op("Resize", x, None, None, sizes, mode="cubic").run()[0], real.round().clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("target", "attrs", "complaint"),
    [
        ([], {}, "either scales or sizes"),
        ([np.float32([1, -2])], {}, "positive"),
        ([np.float32([2])], {}, "each of 2 axes"),
        ([np.float32([1, 2])], {"mode": "bilinear"}, 'Did you mean "linear"'),
        ([np.float32([1, 2])], {"coordinate_transformation_mode": "corner"}, "coordinate_transformation_mode"),
    ],
)
def test_bad_requests_are_named(target, attrs, complaint):
    with pytest.raises(nnkit.Error, match=complaint):
        Op("Resize", rand(2, 3), None, *target, **attrs).run()
