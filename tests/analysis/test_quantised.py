"""Scales, real values and saturation, and a float model beside its quantised copy."""

import numpy as np
import pytest

import nnkit
from nnkit.analysis.scales import fetch_scaled
from tests.support import SHARED, make_model, needs_shared, node, rand

X = np.float32([[-3, -0.5, 0, 0.25], [1, 2, 50, 60]])


def on_numpy(model):
    return nnkit.compile(model, backends=["numpy"])


def round_trip(scale, zero, **attrs):
    nodes = [node("QuantizeLinear", "x s z", "q", **attrs), node("DequantizeLinear", "q s z", "y", **attrs)]
    return on_numpy(make_model(nodes, {"x": X}, {"s": np.float32(scale), "z": zero}))


@pytest.mark.parametrize(
    ("zero", "low", "high", "saturated"),
    [(np.int8(0), -3, 31.75, 2), (np.uint8(0), 0, 60, 0), (np.uint8(255), -3, 0, 0), (np.uint8(4), -1, 60, 1)],
)
def test_ranges_give_real_values_and_count_saturation_but_not_a_relus_zeros(zero, low, high, saturated):
    found = nnkit.ranges(round_trip(0.25, zero), [X, X])
    (entry,) = found.quantised.values()
    assert (entry.real.min, entry.real.max, entry.saturated) == (low, high, 2 * saturated)
    assert {"tensor": "q", "scale": 0.25, "saturation": saturated / 8}.items() <= found.to_records()[1].items()
    assert "saturated" in repr(found)


def test_a_scale_for_each_row_lies_along_its_axis():
    results, scale = fetch_scaled(round_trip([0.25, 1], np.int8([0, -100]), axis=0), X, "q")
    np.testing.assert_array_equal(scale.real(results["q"]), X)


def test_a_scale_that_a_run_computes_is_that_runs():
    session = on_numpy(make_model([node("DynamicQuantizeLinear", "x", "q s z")], {"x": X}))
    results, scale = fetch_scaled(session, X, "q")
    np.testing.assert_allclose(scale.real(results["q"]), X, atol=63 / 255 / 2)


def test_a_copy_that_keeps_only_integers_is_compared_by_their_real_values():
    feeds, w, v = {"x": rand(4, 8)}, rand(8, 8), rand(8, 3)
    exact = on_numpy(make_model([node("MatMul", "x w", "h"), node("MatMul", "h v", "y")], feeds, {"w": w, "v": v}))
    nodes = [
        node("QuantizeLinear", "x fine z", "x_quantized"),
        node("QLinearMatMul", "x_quantized fine z w fine z coarse z", "h_quantized"),
        node("QLinearMatMul", "h_quantized coarse z v fine z middling z", "y_quantized"),
        node("DequantizeLinear", "y_quantized middling z", "y"),
    ]
    scales = {"fine": np.float32(1 / 32), "middling": np.float32(0.25), "coarse": np.float32(1), "z": np.int8(0)}
    weights = {name: np.rint(array * 32).astype(np.int8) for name, array in {"w": w, "v": v}.items()}
    copy = on_numpy(make_model(nodes, feeds, scales | weights))
    worst, other = nnkit.compare(exact, copy, feeds).blame()
    assert (worst.node, worst.counterpart, other.node) == ("make_h", "make_h_quantized", "make_y")
    assert 0.05 < worst.own_error < 0.2
    with pytest.raises(nnkit.Error, match="pass the float model's session first"):
        nnkit.compare(copy, exact, feeds)


@needs_shared
@pytest.mark.parametrize("fed", [0, 1], ids=["floats", "integers"])
def test_a_tflite_copy_with_a_renamed_integer_input_takes_the_feeds_of_either_model(fed):
    sessions = [on_numpy(SHARED / "tflite" / f"vww_96_{kind}.tflite") for kind in ("float", "int8")]
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 96, 3))
    feed = [{"input_1": np.float32(pixels / 255)}, {"input_1_int8": np.int8(pixels - 128)}][fed]
    comparison = nnkit.compare(*sessions, feed)
    assert len(comparison) == len(sessions[0].model.graph.nodes)
    assert comparison.first_divergence.node == sessions[0].model.graph.nodes[0].name
    assert 0 < comparison.first_divergence.error < 0.05
    assert max(layer.own_error for layer in comparison.values()) < 0.2
