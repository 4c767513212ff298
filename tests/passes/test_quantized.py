import numpy as np
import pytest

from tests.support import check, integers, node, ops, rand

ACTIVATION = {"scale": np.float32(0.03), "zero": np.uint8(131)}


def rounded(x, y, parameters="scale zero", **attrs):
    return [
        node("QuantizeLinear", f"{x} {parameters}", f"{y}_q", **attrs),
        node("DequantizeLinear", f"{y}_q {parameters}", y, **attrs),
    ]


def weighted(op, x_shape, w_shape, axis, *, weight_type=np.int8, options=None, **attrs):
    """The steps of a product whose weights have a scale for each place along `axis`, or else one."""
    shape = () if axis is None else (w_shape[axis],)
    weights = {
        "w_q": integers(weight_type, *w_shape),
        "w_scale": np.abs(rand(*shape)),
        "w_zero": integers(weight_type, *shape),
    }
    nodes = [
        *rounded("x", "a"),
        node("DequantizeLinear", "w_q w_scale w_zero", "w", axis=axis or 0),
        node(op, "a w", "y", **attrs),
    ]
    return ops(check(nodes, {"x": rand(*x_shape)}, ACTIVATION | weights, **(options or {})))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attrs", "primitive"),
    [
        ("Conv", (2, 4, 6, 5), (6, 4, 3, 3), 0, {"pads": [1, 1, 2, 0], "strides": [2, 1]}, "integer_conv"),
        ("Conv", (2, 4, 6, 5), (4, 1, 3, 3), 0, {"pads": [1, 1, 1, 1], "group": 4}, "integer_conv"),
        ("MatMul", (2, 3, 20), (20, 5), 1, {}, "integer_matmul"),
        ("Gemm", (20, 3), (5, 20), 0, {"transA": 1, "transB": 1, "alpha": 0.5}, "integer_matmul"),
    ],
)
def test_a_product_of_dequantised_operands_runs_on_integers(op, x_shape, w_shape, axis, attrs, primitive, per_channel):
    assert primitive in weighted(op, x_shape, w_shape, axis if per_channel else None, **attrs)


def test_scales_along_the_summed_axis_stay_floats():
    assert "matmul" in weighted("MatMul", (3, 5), (5, 5), 0)
    assert "conv" in weighted("Conv", (1, 4, 5, 5), (4, 4, 1, 1), 1)


def test_wide_weights_and_sums_that_could_overflow_stay_floats():
    assert "matmul" in weighted("MatMul", (3, 5), (5, 4), None, weight_type=np.int16)
    assert "matmul" in weighted("MatMul", (1, 40_000), (40_000, 2), None, options={"tolerance": 1e-4})


def test_the_model_is_right_without_the_pass():
    assert "matmul" in weighted("MatMul", (3, 5), (5, 4), 1, options={"disabled_passes": ["quantized"]})


def test_requantisation_is_the_epilogue_of_the_product():
    nodes = [
        node("DequantizeLinear", "x scale zero", "a"),
        *rounded("real", "w", "w_scale"),  # as training with quantisation exports its weights
        node("MatMul", "a w", "product"),
        node("Add", "product bias", "biased"),
        node("Relu", "biased", "active"),
        node("QuantizeLinear", "active scale zero", "y"),
    ]
    constants = ACTIVATION | {"real": rand(9, 4), "w_scale": np.float32(0.01), "bias": rand(4)}
    session = check(nodes, {"x": integers(np.uint8, 3, 9)}, constants, backends=["numpy"])
    assert ops(session) == ["integer_matmul"]


@pytest.mark.parametrize(("scale", "on_integers"), [(0.03, True), (-0.03, False)])
def test_max_pooling_stays_in_integers_if_the_scale_keeps_their_order(scale, on_integers):
    nodes = [
        node("DequantizeLinear", "x scale zero", "a"),
        node("MaxPool", "a", "b", kernel_shape=[2, 2], pads=[1, 1, 0, 0]),
        node("Flatten", "b", "c"),
        node("QuantizeLinear", "c scale zero", "y"),
    ]
    session = check(nodes, {"x": integers(np.uint8, 1, 3, 4, 4)}, ACTIVATION | {"scale": np.float32(scale)})
    assert all(step.node.output.dtype == np.uint8 for step in session.plan.steps) == on_integers


def test_another_scale_is_not_cancelled():
    nodes = [node("DequantizeLinear", "x scale zero", "a"), node("QuantizeLinear", "a other zero", "y")]
    check(nodes, {"x": integers(np.uint8, 50)}, ACTIVATION | {"other": np.float32(0.07)})


def test_a_quantised_table_is_gathered_from_as_it_is():
    nodes = [node("DequantizeLinear", "table scale zero", "real"), node("Gather", "real ids", "y")]
    session = check(nodes, {"ids": np.array([7, 0, 7])}, ACTIVATION | {"table": integers(np.uint8, 30, 8)})
    assert session.plan.steps[0].node.inputs[0].dtype == np.uint8


@pytest.mark.parametrize("activation", ["Relu", "Identity", "Clip"])
def test_requantising_a_product_takes_no_division(activation):
    nodes = [
        node("DequantizeLinear", "x scale zero", "a"),
        node("Pad", "a pads", "padded"),
        node("DequantizeLinear", "w_q w_scale", "w", axis=0),
        node("DequantizeLinear", "bias_q w_scale", "bias", axis=0),
        node("Conv", "padded w bias", "product"),
        node(activation, "product low high" if activation == "Clip" else "product", "active"),
        node("QuantizeLinear", "active scale zero", "y"),
    ]
    weights = {"w_q": integers(np.int8, 5, 4, 3, 3), "w_scale": rand(5) / 900, "bias_q": np.int32(rand(5) * 900)}
    constants = ACTIVATION | weights | {"pads": [0, 0, 1, 2, 0, 0, 1, 0], "low": np.float32(-1), "high": np.float32(2)}
    session = check(nodes, {"x": integers(np.uint8, 1, 4, 6, 5)}, constants)
    (step,) = [step for step in session.plan.steps if step.op != "transpose"]
    assert step.op == "integer_conv" and "div" not in step.title


def test_a_concat_joins_integers_and_converts_only_the_parts_on_another_scale():
    nodes = [
        node("DequantizeLinear", "x scale zero", "a"),
        node("DequantizeLinear", "x other zero", "b"),
        node("Concat", "a b a", "c", axis=1),
        node("QuantizeLinear", "c scale zero", "y"),
    ]
    session = check(nodes, {"x": integers(np.uint8, 3, 50)}, ACTIVATION | {"other": np.float32(0.07)})
    assert [(step.op, step.node.output.dtype) for step in session.plan.steps] == [
        ("elementwise", np.uint8),
        ("concat", np.uint8),
    ]


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("dtype", "size"), [(np.int8, 1), (np.int8, 21), (np.uint8, 2**15), (np.uint8, 2**15 + 1)])
def test_the_place_of_an_extreme_byte_follows_the_rule_for_ties(dtype, size, op, last):
    check([node(op, "x", "y", axis=1, select_last_index=last)], {"x": integers(dtype, 3, size, 2) | dtype(0x3E)})


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_the_extreme_of_bytes_runs_on_numba(op):
    session = check([node(op, "x axes", "y")], {"x": integers(np.int8, 3, 5, 7)}, {"axes": [0, 2]})
    assert {step.backend for step in session.plan.steps} == {"numba"}


def test_dequantised_activations_are_left_for_the_passes_to_simplify_and_fuse():
    nodes, feeds = [node("DequantizeLinear", "x s z", "y")], {"x": integers(np.int8, 9)}
    session = check(nodes, feeds, {"s": np.float32(0.5), "z": np.int8(0)})
    assert [step.title for step in session.plan.steps] == ["cast+mul"]
