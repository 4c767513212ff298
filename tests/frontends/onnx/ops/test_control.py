"""Branches, loops, sequences, strings and classical ops, in forms that ONNX's node cases leave out."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnkit
from tests.support import assert_close, body, check, make_model, node, onnxruntime_outputs, rand

pytestmark = pytest.mark.parametrize("how", [{"backends": ["numpy"]}, {"disable_compile": True}], ids=["plan", "eager"])

X = rand(4, 3)


def branches():
    return {
        "then_branch": body([node("Add", "x w", "t")], "", "t"),
        "else_branch": body([node("Neg", "x", "t")], "", "t"),
    }


@pytest.mark.parametrize("yes", [True, False])
def test_a_branch_reads_tensors_from_outside(how, yes):
    check([node("If", "yes", "y", **branches())], {"x": X, "yes": np.array([yes])}, {"w": rand(3)}, **how)


def doubling():
    nodes = [
        node("Add", "s s", "next"),
        node("ReduceSum", "next", "total", keepdims=0),
        node("Less", "total limit", "go"),
    ]
    return body([*nodes, node("Neg", "next", "row")], "i:int64 on:bool s", "go:bool next row")


@pytest.mark.parametrize(("inputs", "turns"), [("m yes x", 2), ("m yes x", 50), ("_ yes x", 0), ("m yes x", 1)])
def test_a_loop_ends_at_its_count_or_its_condition(how, inputs, turns):
    feeds = {"x": np.abs(X), "m": np.array(turns), "yes": np.array(True)}
    check([node("Loop", inputs, "y rows", body=doubling())], feeds, {"limit": np.float32(1000)}, **how)


def test_a_loop_that_makes_no_turn_stacks_nothing_of_the_declared_type(how):
    graph = body([node("Cast", "x", "row", to=TensorProto.INT32)], "i:int64 on:bool", "on:bool")
    graph.output.append(helper.make_tensor_value_info("row", TensorProto.INT32, X.shape))
    result = nnkit.compile(make_model([node("Loop", "m", "y", body=graph)], {"x": X}, {"m": 0}), **how).run(X)["y"]
    assert (result.dtype, result.shape) == (np.int32, (0, 4, 3))


def test_nested_loops_slice_by_their_counters_and_grow_their_state(how):
    inner = [node("Add", "i j", "k"), node("Gather", "x k", "r"), node("Concat", "t r", "u", axis=0)]
    inner = body([*inner, node("Identity", "on2", "go2")], "j:int64 on2:bool t", "go2:bool u")
    outer = [node("Loop", "i on s", "next", body=inner), node("Identity", "on", "go")]
    loop = node("Loop", "m yes start", "y", body=body(outer, "i:int64 on:bool s", "go:bool next"))
    check([loop], {"x": rand(9, 3), "m": np.array(5)}, {"start": rand(1), "yes": True}, **how)


def test_a_scan_takes_any_axes_and_directions(how):
    graph = body([node("Add", "s a", "t"), node("Mul", "t b", "next"), node("Neg", "t", "row")], "s a b", "next row")
    ways = {"scan_input_axes": [1, 0], "scan_input_directions": [0, 1], "scan_output_directions": [1]}
    scan = node("Scan", "start x z", "y rows", body=graph, num_scan_inputs=2, scan_output_axes=[-1], **ways)
    check([scan], {"start": rand(4), "x": X, "z": rand(3, 4)}, **how)


def test_a_batched_scan_stops_at_each_length(how):
    graph = body([node("Add", "s a", "next"), node("Neg", "next", "row")], "s a", "next row")
    scan = node("Scan", "lengths start x", "y rows", body=graph, num_scan_inputs=1, directions=[1])
    check([scan], {"lengths": np.array([4, 2]), "start": rand(2, 3), "x": rand(2, 4, 3)}, opset=8, **how)


def test_sequence_ops_count_positions_from_either_end(how):
    nodes = [
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SequenceAt", "rows at", "picked"),
        node("SequenceErase", "rows", "fewer"),
        node("SequenceInsert", "fewer picked at", "more"),
        node("SequenceLength", "more", "count"),
        node("ConcatFromSequence", "more", "y", axis=-1, new_axis=1),
    ]
    for at in (-3, 3):
        check(nodes, {"x": X, "at": np.array(at)}, outputs="y count", **how)
    with pytest.raises(nnkit.InputError, match="position 4 is out of range for a sequence of 4"):
        check(nodes, {"x": X, "at": np.array(4)}, **how)


def test_an_optional_input_may_be_left_out(how):
    model = make_model([node("OptionalHasElement", "x", "has"), node("Identity", "x", "y")], {"x": X}, outputs="has y")
    model.graph.input[0].type.CopyFrom(helper.make_optional_type_proto(model.graph.input[0].type))
    session = nnkit.compile(model, **how)
    assert session.run({}) == {"has": False, "y": None}
    assert session.run(X)["has"] and session.run(X)["y"].tolist() == X.tolist()


@pytest.mark.parametrize(
    "proto",
    [
        node("RegexFullMatch", "x", "y", pattern=r"[[:alpha:]]+\d*\z"),
        node("RegexFullMatch", "x", "y", pattern=r"\w+"),
        node("StringSplit", "x", "y n", delimiter=" ", maxsplit=1),
        node("StringSplit", "x", "y n", maxsplit=1),
        node("StringConcat", "x x", "y"),
        node("LabelEncoder", "x", "y", domain="ai.onnx.ml", keys_strings=["abc1", ""], values_floats=[2.0, 3.0]),
    ],
    ids=lambda proto: proto.op_type,
)
def test_string_ops_agree_with_onnx_runtime(how, proto):
    feeds = {"x": np.array(["abc1", "", "é٣", " a  b c ", "[:"], object)}
    model = make_model([proto], feeds)
    for entry in model.opset_import[1:]:
        entry.version = 2
    for name, expected in onnxruntime_outputs(model, feeds).items():
        assert nnkit.compile(model, **how).run(feeds)[name].tolist() == expected.tolist()


@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 1), (2, 2), (3, 0), (1, 3), (0, 4)])
def test_tree_ensembles_agree_with_onnx_runtime(how, aggregate, transform):
    trees = {
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 1, 2],
        "nodes_modes": numpy_helper.from_array(np.uint8([0, 3, 1])),
        "nodes_splits": numpy_helper.from_array(np.float32([0, 0.3, -0.2])),
        "nodes_truenodeids": [1, 1, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [0, 2, 4],
        "nodes_falseleafs": [1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "leaf_targetids": [0, 1, 2, 0, 1],
        "leaf_weights": numpy_helper.from_array(np.float32([0.1, 0.2, 0.3, 0.4, 0.5])),
    }
    settings = {"n_targets": 3, "aggregate_function": aggregate}
    feeds = {"x": np.where(rand(30, 3, seed=1) > 1, np.nan, rand(30, 3))}

    def model(transform):
        ensemble = node("TreeEnsemble", "x", "y", domain="ai.onnx.ml", post_transform=transform, **trees, **settings)
        made = make_model([ensemble], feeds)
        made.opset_import[1].version = 5
        return made

    # The specification has softmax as 1 and the logistic function as 2. ONNX Runtime has them the other way round.
    expected = onnxruntime_outputs(model({1: 2, 2: 1}.get(transform, transform)), feeds)["y"]
    assert_close(nnkit.compile(model(transform), **how).run(feeds)["y"], expected, 1e-2 if transform == 4 else 1e-5)
