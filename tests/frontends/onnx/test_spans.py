"""Loops that reduce runs of rows, in the forms of torch's two exporters, against ONNX Runtime."""

import numpy as np
import pytest

import nnkit
from tests.support import assert_close, body, make_model, node, onnxruntime_outputs, rand

ROWS = 19
FEEDS = {
    "words": np.random.default_rng(0).integers(30, size=ROWS),
    "shares": rand(ROWS),
    "x": rand(ROWS, ROWS),
    "bounds": np.array([0, 3, 3, 4, 11, 11, 13, 2, -4, 40, 50, -90, ROWS]),
}
TURNS = len(FEEDS["bounds"]) - 1
CONSTANTS = {
    "table": rand(30, 35),
    "n": np.array(TURNS),
    "yes": True,
    "zero": [0],
    "one": [1],
    "two": [2],
    "back": [-1],
}
CONSTANTS |= {"nothing": np.zeros((1, ROWS), np.float32), "column": rand(3, 1, 1)}

CUT = node("Slice", "x start end", "cut")
BAG = [node("Slice", "words start end zero", "bag"), node("Gather", "table bag", "rows")]
SUM = node("ReduceSum", "cut zero", "row")


def branch(condition, output, yes, no):
    ways = [body(nodes, "", nodes[-1].output[0]) for nodes in (yes, no)]
    return node("If", condition, output, then_branch=ways[0], else_branch=ways[1])


SPANS = {
    **{
        kind: [*BAG, node(kind, "rows zero", "row", keepdims=0)]
        for kind in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
    },
    "weighted": [
        *BAG,
        node("Slice", "shares start end zero one", "share"),
        node("Unsqueeze", "share one", "factor"),
        node("Mul", "rows factor", "cut"),
        SUM,
    ],
    "a vector": [node("Slice", "shares start end", "cut"), SUM],
    "a branch for empty bags": [
        node("Equal", "start end", "empty"),
        branch("empty", "row", [node("Identity", "nothing", "none")], [CUT, node("ReduceMax", "cut zero", "peak")]),
    ],
    "a branch that slices": [
        node("Less", "here two", "early"),
        branch("early", "cut", [node("Slice", "x start back", "rest")], [node("Slice", "x start end", "part")]),
        SUM,
    ],
}
LOOKALIKES = {
    "columns": [node("Slice", "x start end one", "cut"), node("ReduceSum", "cut one", "row")],
    "every other row": [node("Slice", "x start end zero two", "cut"), SUM],
    "all axes": [CUT, node("ReduceSum", "cut", "row")],
    "integers": [BAG[0], node("ReduceSum", "bag zero", "sum"), node("Cast", "sum", "row", to=1)],
    "picked columns": [BAG[0], node("Gather", "table bag", "cut", axis=1), node("ReduceSum", "cut one", "row")],
    "a new first axis": [CUT, node("Unsqueeze", "cut zero", "deep"), node("ReduceSum", "deep one", "row")],
    "a wider operand": [CUT, node("Mul", "cut column", "deep"), node("ReduceSum", "deep one", "row")],
    "an outer product": [
        node("Slice", "shares start end", "share"),
        node("Unsqueeze", "share one", "upright"),
        node("Mul", "upright share", "square"),
        node("ReduceSum", "square zero", "sums"),
        node("ReduceSum", "sums", "row"),
    ],
}


def model_of(nodes):
    first = [node("Unsqueeze", "i zero", "here"), node("Add", "here one", "next")]
    first += [node("Gather", "bounds here", "start"), node("Gather", "bounds next", "end")]
    turn = body([*first, *nodes, node("Identity", "on", "go")], "i:int64 on:bool", "go:bool row")
    return make_model([node("Loop", "n yes", "y", body=turn)], FEEDS, CONSTANTS)


@pytest.mark.parametrize("name", SPANS | LOOKALIKES)
def test_runs_that_are_empty_overlap_or_count_from_the_end_are_reduced_as_written(name):
    feeds = FEEDS if name != "an outer product" else {**FEEDS, "bounds": np.cumsum(np.arange(TURNS + 1) % 2 + 1)}
    model = model_of((SPANS | LOOKALIKES)[name])
    assert_close(nnkit.compile(model).run(feeds)["y"], onnxruntime_outputs(model, feeds)["y"])


@pytest.mark.parametrize("name", SPANS)
def test_one_plan_serves_runs_of_every_length(name):
    session = nnkit.compile(model_of(SPANS[name]))
    session.run(FEEDS)
    assert len(session.plan.stages) <= 2
    assert any(step.op == "reduce_span" and step.backend == "numba" for step in session.plan.steps)


@pytest.mark.parametrize("name", SPANS)
def test_a_tensor_that_the_plan_lacks_is_fetched_without_changing_the_result(name):
    model = nnkit.load(model_of(SPANS[name]))
    session, reference = nnkit.compile(model), nnkit.compile(model, disable_compile=True)
    tensor = "rows" if SPANS[name][0] is BAG[0] else "cut"
    actual = session.run(FEEDS, fetch=[tensor])
    assert_close(actual[tensor], reference.run(FEEDS, fetch=[tensor])[tensor])
    np.testing.assert_equal(actual["y"], session.run(FEEDS)["y"])


def test_a_bad_index_is_an_error_only_inside_a_bag():
    model = model_of(SPANS["ReduceSum"])
    session, feeds = nnkit.compile(model), {**FEEDS, "words": np.append(FEEDS["words"][1:], 99)}
    with pytest.raises(nnkit.InputError, match=r'"make_rows".*index 99'):
        session.run(feeds)
    feeds["bounds"] = np.arange(TURNS + 1)
    assert_close(session.run(feeds)["y"], onnxruntime_outputs(model, feeds)["y"])
