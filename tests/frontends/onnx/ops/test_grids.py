from itertools import product

import numpy as np
import pytest

from tests.frontends.onnx.ops.single import Op
from tests.support import rand


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [*product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1])],
)
def test_grid_sample_inside_and_far_outside(mode, padding, corners):
    attrs = {"mode": mode, "padding_mode": padding, "align_corners": corners}
    Op("GridSample", rand(2, 3, 5, 4), 2 * rand(2, 6, 7, 2), **attrs).check()
    if mode != "cubic":
        Op("GridSample", rand(2, 2, 3, 1, 4), rand(2, 2, 3, 4, 3), **attrs).check()


def test_grid_sample_16_has_other_names():
    Op("GridSample", rand(1, 2, 5, 4), rand(1, 3, 3, 2), mode="bilinear", opset=16).check()


def test_coordinates_that_are_not_finite_read_nothing():
    grid = np.float32([np.nan, 0, np.inf, 0, 0, -1e30]).reshape(1, 1, 3, 2)
    assert not Op("GridSample", rand(1, 1, 3, 3), grid, mode="nearest").run()[0].any()


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    Op("AffineGrid", rand(2, 2, 3), [2, 1, 3, 5], align_corners=corners).check()
    Op("AffineGrid", rand(2, 3, 4), np.array([2, 1, 2, 3, 4]), align_corners=corners).check()
