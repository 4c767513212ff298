import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nnkit
from nnkit.frontends.onnx import table
from tests.support import assert_close, make_model, node, onnxruntime_outputs, rand

X = rand(2, 3)


def run(model, feeds=X, **options):
    return nnkit.compile(model, backends=["numpy"], **options).run(feeds)


DTYPES = [code for code in TensorProto.DataType.values() if code not in (TensorProto.UNDEFINED, TensorProto.STRING)]


@pytest.mark.parametrize("code", DTYPES, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("size", [3, 20_001])
def test_weights_of_every_dtype_are_read_from_any_place(tmp_path, code, size):
    weight = (np.arange(size) % 3 == 0).astype(np.float32).astype(helper.tensor_dtype_to_np_dtype(code))
    model = make_model([node("Identity", "w", "y")], {}, {"w": weight})
    onnx.save(model, tmp_path / "whole.onnx")
    results = [run(source, {})["y"] for source in (model, tmp_path / "whole.onnx")]
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    for result in (*results, run(tmp_path / "split.onnx", {})["y"]):
        assert (result.dtype, result.tobytes()) == (weight.dtype, weight.tobytes())


def test_strings_and_typed_fields_are_read():
    model = make_model([node("Identity", "s", "a"), node("Identity", "h", "b")], {}, outputs="a b")
    model.graph.initializer.append(helper.make_tensor("s", TensorProto.STRING, [2], ["é".encode(), b""]))
    model.graph.initializer.append(helper.make_tensor("h", TensorProto.BFLOAT16, [2], [1.5, -2]))
    results = run(model, {})
    assert results["a"].tolist() == ["é", ""]
    assert_close(results["b"], np.array([1.5, -2], ml_dtypes.bfloat16))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_made_dense(indices):
    model = make_model([node("Add", "x w", "y")], {"x": X})
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_close(run(model)["y"], X + np.float32([[0, 7, 0], [0, 0, 8]]))


def test_inputs_are_described_with_their_open_dimensions():
    model = nnkit.load(make_model([node("Relu", "x", "y")], {"x": X}, shapes={"x": ["batch", None, -1, "?", 0]}))
    assert (model.inputs[0].name, model.inputs[0].dtype) == ("x", np.float32)
    assert model.inputs[0].shape == ("batch", "x_1", "x_2", "x_3", 0)


def test_an_initializer_among_the_inputs_is_a_default():
    model = make_model([node("Neg", "w", "n"), node("Add", "x n", "y")], {"x": X, "w": X}, {"w": X})
    session = nnkit.compile(model, backends=["numpy"])
    assert [spec.name for spec in session.model.inputs] == ["x"]
    for feeds, expected in [(X, 0 * X), ({"x": X, "w": -X}, 2 * X), ({"x": X, "w": 0 * X}, X), (X, 0 * X)]:
        assert_close(session.run(feeds)["y"], expected)


def test_every_node_gets_a_name_of_its_own_and_the_first_keeps_the_given_one():
    given = ["", "twin", "twin", "Relu_0", "twin_0", "", "Relu"]
    nodes = [node("Relu", f"t{index}", f"t{index + 1}", name=name) for index, name in enumerate(given)]
    names = [each.name for each in nnkit.load(make_model(nodes, {"t0": X})).graph.nodes]
    assert names == ["Relu_1", "twin", "twin_1", "Relu_0", "twin_0", "Relu_2", "Relu"]


def test_nodes_may_come_in_any_order():
    branch = helper.make_graph([node("Add", "a b", "s")], "branch", [], [onnx.ValueInfoProto(name="s")])
    nodes = [
        node("If", "yes", "y", then_branch=branch, else_branch=branch),
        node("Neg", "a", "b"),
        node("Abs", "x", "a"),
    ]
    assert_close(run(make_model(nodes, {"x": X}, {"yes": True}, "y"))["y"], 0 * X)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([node("Neg", "a", "y"), node("Add", "x b", "a"), node("Neg", "a", "b")], '"make_a" .* is on a cycle'),
        ([node("Add", "x y", "y")], "is on a cycle"),
        ([node("Add", "x ghost", "y")], '"ghost" that node "make_y" .* reads is missing'),
        ([node("Neg", "x", "z")], '"y" that is listed as an output is missing'),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], 'defines tensor "y" for a second time'),
        ([node("Transpose", "x", "y", perm=[0, 1, 2])], r'"make_y" \(Transpose\).* not an order of the axes'),
        ([node("Add", "x", "y")], r'"make_y" \(Add\) cannot take'),
    ],
)
def test_a_graph_that_contradicts_itself_is_refused(nodes, cause):
    with pytest.raises(nnkit.ModelError, match=cause):
        run(make_model(nodes, {"x": X}, outputs="y"))


@pytest.mark.parametrize("size", [6, 6000])
def test_a_weight_with_too_little_data_is_refused(size):
    model = make_model([node("Identity", "w", "y")], {}, {"w": rand(size)})
    model.graph.initializer[0].dims[0] += 1
    with pytest.raises(nnkit.ModelError, match='data of tensor "w" does not make'):
        nnkit.load(model.SerializeToString())


def test_all_that_is_unsupported_is_listed_at_once():
    branch = helper.make_graph([node("Inner", "x", "s")], "branch", [], [onnx.ValueInfoProto(name="s")])
    nodes = [
        node("Warp", "x", "a", domain="acme"),
        node("Warp", "a", "b", domain="acme", settings=b"\x82\x01"),
        node("Relu", "b", "c", slope=2),
        node("If", "c", "y", then_branch=branch, else_branch=branch),
    ]
    with pytest.raises(nnkit.UnsupportedError) as caught:
        nnkit.load(make_model(nodes, {"x": X}))
    for line in ['Warp (acme, opset 1): node "make_a" and 1 more', 'Relu with attribute "slope"', "Inner (ai.onnx"]:
        assert line in str(caught.value)


def function(name, inputs, outputs, nodes, **more):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, opsets, **more)


def referring(proto, name, to):
    proto.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=to, type=onnx.AttributeProto.FLOAT))
    return proto


def with_functions():
    leaky = [referring(node("LeakyRelu", "a", "t"), "alpha", "slope"), node("Clip", "t low", "b")]
    block = [referring(node("Leaky", "a", "t", domain="local"), "slope", "steepness"), node("Add", "t a", "b")]
    nodes = [
        node("Block", "x", "t", domain="local", steepness=0.5),
        node("Block", "t", "u", domain="local"),
        node("Leaky", "u floor", "y", domain="local"),
    ]
    model = make_model(nodes, {"x": X}, {"floor": np.float32(-0.1)}, "t u y")
    model.functions.append(
        function("Leaky", "a low", "b", leaky, attribute_protos=[helper.make_attribute("slope", 0.25)])
    )
    model.functions.append(function("Block", "a", "b", block, attributes=["steepness"]))
    return model


def test_local_functions_take_attributes_defaults_and_optional_inputs():
    t = np.maximum(X, 0.5 * X) + X
    u = np.maximum(t, 0.25 * t) + t
    for actual, expected in zip(
        run(with_functions()).values(), [t, u, np.maximum(u, 0.25 * u).clip(-0.1)], strict=True
    ):
        assert_close(actual, expected)


def test_a_function_may_return_its_input_or_one_tensor_twice():
    model = make_model([node("Echo", "x", "a b c", domain="local")], {"x": X})
    model.functions.append(function("Echo", "p", "p q q", [node("Neg", "p", "q")]))
    assert [result.tolist() for result in run(model).values()] == [X.tolist(), (-X).tolist(), (-X).tolist()]


def test_a_pin_on_a_call_covers_the_nodes_of_the_function(mock):
    mock("other")
    session = nnkit.compile(with_functions(), backends=["numpy", "other"], op_backends={"make_u": "other"})
    pinned = {name.split("/")[0] for step in session.plan.steps if step.backend == "other" for name in step.sources}
    assert pinned == {"make_u"}


def test_a_function_that_calls_itself_or_doubles_thirty_times_is_refused():
    def calling(index, callee):
        calls = [node(f"F{callee}", "a", "t", domain="local"), node(f"F{callee}", "t", "b", domain="local")]
        return function(f"F{index}", "a", "b", calls)

    for functions, cause in [([calling(0, 0)], "calls itself"), ([calling(i, i + 1) for i in range(30)], "nodes")]:
        model = make_model([node("F0", "x", "y", domain="local")], {"x": X})
        model.functions.extend(functions)
        with pytest.raises(nnkit.LimitError, match=cause):
            nnkit.load(model)


@pytest.mark.parametrize(
    "proto",
    [node("Selu", "x", "y", gamma=2.0), node("LayerNormalization", "x w", "y _ z"), node("LogSoftmax", "x", "y")],
    ids=lambda proto: proto.op_type,
)
def test_an_op_without_a_function_falls_back_on_its_schema_and_keeps_its_name(monkeypatch, proto):
    monkeypatch.delitem(table.OPS, ("", proto.op_type))
    model = make_model([proto], {"x": X}, {"w": rand(3)})
    session = nnkit.compile(model, backends=["numpy"])
    for name, expected in onnxruntime_outputs(model, {"x": X}).items():
        assert_close(session.run(X)[name], expected)
    assert {name for step in session.plan.steps for name in step.sources} == {"make_y"}


def test_a_constant_node_can_be_fetched_and_named_in_options():
    nodes = [node("Constant", "", "c", value_floats=[1.0, 2.0, 3.0]), node("Add", "x c", "y")]
    session = nnkit.compile(make_model(nodes, {"x": X}), backends=["numpy"], op_backends={"make_c": "numpy"})
    assert session.run(X, fetch="c")["c"].tolist() == [1, 2, 3]
