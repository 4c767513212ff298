from itertools import product

import numpy as np
import pytest

import nnkit
from tests.frontends.onnx.ops.single import Op
from tests.support import rand

# Inside, over the edge, smaller than a pixel, and wholly outside.
BOXES = np.float32([[1, 2.5, 14, 17.2], [-6, -3, 30, 9], [4.2, 4.2, 4.6, 4.4], [40, 40, 50, 50]])
IMAGES = np.array([0, 1, 1, 0])


@pytest.mark.parametrize(("opset", "mode", "ratio"), [*product([10, 16], ["avg", "max"], [0, 2])])
def test_roi_align(opset, mode, ratio):
    attrs = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    Op("RoiAlign", rand(2, 3, 9, 11), BOXES, IMAGES, mode=mode, opset=opset, **attrs).check()


def test_roi_align_refuses_an_endless_box():
    with pytest.raises(nnkit.Error, match="cannot pool a box"):
        Op("RoiAlign", rand(1, 1, 4, 4), np.float32([[0, 0, np.inf, 1]]), IMAGES[:1]).run()


def test_max_roi_pool():
    rois = np.column_stack([IMAGES, BOXES]).astype(np.float32)
    Op("MaxRoiPool", rand(2, 3, 9, 11), rois, pooled_shape=[3, 2], spatial_scale=0.5, opset=21).check()


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(1000, 0.3, None), (5, 0.0, 0.5), (150, 0.8, None), (0, 0.5, None), (5, 0.5, 99)])
def test_non_max_suppression_with_tied_scores(centred, limits):
    most, overlap, least = limits
    boxes, scores = np.abs(rand(2, 400, 4)), rand(2, 3, 400).round(1)
    thresholds = [overlap], *[np.float32([least])] * bool(least)
    Op("NonMaxSuppression", boxes, scores, [most], *thresholds, center_point_box=centred).check()


@pytest.mark.parametrize("shape", [(1, 2, 0), (0, 2, 5), (1, 0, 5), (1, 1, 1)])
def test_non_max_suppression_of_next_to_nothing(shape):
    Op("NonMaxSuppression", rand(shape[0], shape[2], 4), rand(*shape), [3], [0.5]).check()
