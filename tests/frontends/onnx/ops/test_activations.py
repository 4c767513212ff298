import numpy as np
import pytest

from tests.frontends.onnx.ops.single import Op


@pytest.mark.parametrize("bounds", [(), (0.0,), (None, 1.0)])
def test_clip_stops_an_infinity_at_a_bound_that_is_left_out(bounds):
    Op("Clip", np.float32([np.inf, -np.inf, 0.5]), *bounds).check()
