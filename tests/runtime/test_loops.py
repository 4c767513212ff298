"""Loops that take many turns at a time, against ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto

import nnkit
from nnkit.runtime import loops
from nnkit.views.diagram import stage_diagram
from tests.support import assert_close, body, make_model, node, onnxruntime_outputs, rand, require_opencl

TURNS = 23
FEEDS = {"x": rand(TURNS, 2, 9), "start": rand(2, 9), "n": np.array(TURNS)}
CONSTANTS = {
    "w": rand(9, 9) / 3,
    "yes": True,
    "one": np.array(1),
    "two": np.array(2),
    "ten": np.array(10),
    "zeros": np.array([0]),
    "ones": np.array([1]),
}
STEP = [node("MatMul", "row w", "a"), node("MatMul", "s w", "b"), node("Add", "a b", "c"), node("Tanh", "c", "t")]
CELL = [node("Gather", "x i", "row"), *STEP]
WINDOW = [node("Unsqueeze", "i zeros", "from"), node("Add", "from ones", "to")]
GROWING = [*WINDOW, node("Slice", "x zeros to zeros", "cut")]


def loop(nodes, state="s", following="t", initial="start", rows="t", flag="go"):
    """A model's nodes. Its outputs are the last state and the stacked rows."""
    graph = body([*nodes, node("Identity", "on", "go")], f"i:int64 on:bool {state}", f"{flag}:bool {following} {rows}")
    outputs = " ".join(f"y{place}" for place in range(len(f"{following} {rows}".split())))
    return [node("Loop", f"n yes {initial}", outputs, body=graph, name="loop")]


def branch(condition):
    ways = {"then_branch": body([node("Neg", "t", "minus")], "", "minus")}
    return node("If", condition, "u", **ways, else_branch=body([node("Abs", "t", "plus")], "", "plus"))


def appending():
    nodes = [node("SequenceAt", "items i", "row"), *STEP, node("SequenceInsert", "kept t", "more")]
    (looping,) = loop(nodes, "s kept", "t more", "start none", "")
    for declared in (looping.attribute[0].g.input[-1], looping.attribute[0].g.output[-1]):
        declared.type.sequence_type.elem_type.tensor_type.elem_type = TensorProto.FLOAT
    before = [node("SplitToSequence", "x one", "items", keepdims=0), node("SequenceEmpty", "", "none")]
    return [*before, looping, node("ConcatFromSequence", "y1", "y", axis=1, new_axis=1)]


def scan():
    graph = body(STEP, "s row", "t c")
    return [node("Scan", "start x", "y0 y1", body=graph, num_scan_inputs=1, scan_input_directions=[1])]


def writing():
    nodes = [*CELL, *WINDOW, node("Range", "i later one", "at"), node("Unsqueeze", "at ones", "places")]
    nodes += [node("Unsqueeze", "t zeros", "item"), node("ScatterND", "kept places item", "more")]
    return loop([node("Add", "i one", "later"), *nodes], "s kept", "t more", "start x", "")


STEADY = {
    "a cell": loop(CELL),
    "a scan": scan(),
    "weights as state": loop(
        [*CELL, node("MatMul", "t v", "u"), node("Identity", "v", "same")], "s v", "u same", "start w"
    ),
    "state that shifts": loop([*CELL, node("Add", "t older", "u")], "s older", "u s", "start start", "older"),
    "state that becomes a constant": loop(
        [*CELL, node("MatMul", "t v", "u"), node("Neg", "w", "minus")], "s v", "u minus", "start w"
    ),
    "one value as two states": loop(
        [*CELL, node("Mul", "t r", "u"), node("Identity", "u", "v")], "s r", "u v", "start start"
    ),
    "the counter as a row": loop([*CELL, node("Cast", "i", "count", to=TensorProto.FLOAT)], rows="count"),
    "an early end": loop([*CELL, node("Less", "i ten", "early")], flag="early"),
    "a moving slice": loop(
        [*WINDOW, node("Slice", "x from to zeros", "cut"), node("Squeeze", "cut zeros", "row"), *STEP]
    ),
    "a branch that changes once": loop([*CELL, node("Less", "i ten", "early"), branch("early")], following="u"),
    "a growing tensor": loop([*CELL, node("Concat", "kept t", "more", axis=-1)], "s kept", "t more", "start start"),
    "a growing sequence": appending(),
    "rows written in place": writing(),
    "a slice that grows": loop([*GROWING, node("ReduceMean", "cut zeros", "row", keepdims=0), *STEP]),
    "a slice that runs off the end": loop(
        [
            *WINDOW,
            node("Add", "to ten", "far"),
            node("Slice", "x from far zeros", "cut"),
            node("ReduceMax", "cut zeros", "row", keepdims=0),
            *STEP,
        ]
    ),
}
UNSTEADY = {
    "a branch that keeps changing": loop(
        [*CELL, node("Mod", "i two", "rest"), node("Equal", "rest one", "odd"), branch("odd")], following="u"
    ),
    "a slice that grows and is weighed": loop(
        [*GROWING, node("Softmax", "cut", "share", axis=0), node("ReduceMax", "share zeros", "row", keepdims=0), *STEP]
    ),
    "state that grows and is read": loop(
        [
            *CELL,
            node("Concat", "kept t", "more", axis=0),
            node("ReduceMean", "more zeros", "mean"),
            node("Add", "t mean", "u"),
        ],
        "s kept",
        "u more",
        "start start",
    ),
    "a first state of another shape": [node("ReduceMax", "start zeros", "first"), *loop(CELL, initial="first")],
}


def model_of(nodes):
    return make_model(nodes, FEEDS, CONSTANTS, shapes={"x": ["turns", 2, 9]})


def assert_right(session, model, feeds=FEEDS):
    actual = session.run(feeds)
    for name, expected in onnxruntime_outputs(model, feeds).items():
        assert_close(actual[name], expected)
    return actual


@pytest.fixture
def hurried(monkeypatch):
    """How many turns each plan has taken at a time."""
    counts, take = [], loops.Turns.take

    def counting(self, progress, *rest):
        start, result = progress.turn, take(self, progress, *rest)
        counts.extend([progress.turn - start] * result)
        return result

    monkeypatch.setattr(loops.Turns, "take", counting)
    return counts


@pytest.mark.parametrize("options", [{}, {"disable_compile": True}, {"backends": ["opencl", "numpy"]}], ids=str)
@pytest.mark.parametrize("name", [*STEADY, *UNSTEADY])
def test_a_loop_is_right_for_any_number_of_turns(name, options, monkeypatch):
    if "backends" in options:
        require_opencl()
    monkeypatch.setattr(loops, "_STACK_ROWS", 5)
    model = model_of((STEADY | UNSTEADY)[name])
    session = nnkit.compile(model, **options)
    for turns in (TURNS, 1, 12) if "backends" not in options else (4,):
        assert_right(session, model, {**FEEDS, "x": rand(turns, 2, 9), "n": np.array(turns)})


@pytest.mark.parametrize("name", STEADY)
def test_steady_turns_are_taken_together_and_leave_inputs_and_earlier_results_alone(name, hurried):
    model, feeds = model_of(STEADY[name]), {name: x.copy() for name, x in FEEDS.items()}
    session = nnkit.compile(model)
    first = assert_right(session, model, feeds)
    assert hurried == {"an early end": [11], "a branch that changes once": [10, 13]}.get(name, [TURNS])
    kept = {name: y.copy() for name, y in first.items()}
    assert_right(session, model, {**feeds, "x": -feeds["x"]})
    np.testing.assert_equal((first, feeds, session.run(feeds)), (kept, FEEDS, kept))


@pytest.mark.parametrize("name", UNSTEADY)
def test_unsteady_turns_take_the_same_ways_in_every_run(name, hurried):
    session = nnkit.compile(model_of(UNSTEADY[name]))
    session.run(FEEDS)
    first = hurried.copy()
    session.run(FEEDS)
    assert hurried == 2 * first and len(first) <= 4


def test_what_all_turns_share_runs_once():
    session = nnkit.compile(
        model_of(loop([node("Exp", "start", "shared"), *CELL, node("Add", "t shared", "u")], rows="u"))
    )
    rows = [row for row in session.profile(FEEDS).to_records() if row["title"].startswith(("exp", "matmul"))]
    assert {row["node"]: row["calls"] for row in rows} == {"make_shared": 1, "make_a": 1, "make_b": TURNS}


def test_what_ran_ahead_is_drawn_as_feeding_the_turn():
    session = nnkit.compile(model_of(loop(CELL)))
    session.run(FEEDS)
    (pick,) = [box for box in stage_diagram(session.plan.stages, ()).ops if box.node.op == "gather"]
    assert pick.node.sources == ("make_row",)
    assert [box.node.sources for box in pick.reads if box.kind == "op"] == [("make_a",)]


@pytest.mark.parametrize("name", STEADY | UNSTEADY)
def test_every_tensor_of_the_body_is_fetched_from_its_last_turn(name):
    model = nnkit.load(model_of((STEADY | UNSTEADY)[name]))
    session, reference = nnkit.compile(model), nnkit.compile(model, disable_compile=True)
    (inner,) = [graph for outer in model.graph.nodes for graph in outer.subgraphs.values()]
    plain = session.run(FEEDS)
    for tensor in [output for each in inner.walk() for output in each.outputs]:
        actual, expected = (each.run(FEEDS, fetch=[tensor]) for each in (session, reference))
        assert_close(np.asarray(actual[tensor]), np.asarray(expected[tensor]))
        np.testing.assert_equal({output: actual[output] for output in plain}, plain)


def test_a_turn_that_was_thrown_away_leaves_no_trace():
    session = nnkit.compile(
        model_of(
            loop([*CELL, node("Less", "i n", "early"), node("Equal", "n ten", "short"), branch("short")], following="u")
        )
    )
    session.run({**FEEDS, "n": np.array(10)})
    sources = {name for row in session.profile(FEEDS).to_records() for name in row["sources"]}
    assert "make_plus" in sources and "make_minus" not in sources
    assert not any("make_minus" in step.sources for step in session.plan.steps)


def test_a_late_error_names_its_node_and_the_session_goes_on():
    model = model_of(loop(CELL))
    session = nnkit.compile(model)
    for _ in range(12):
        with pytest.raises(nnkit.InputError, match=rf'"make_row".*index {TURNS} is out of range'):
            session.run({**FEEDS, "n": np.array(TURNS + 1)})
    assert_right(session, model)


def test_an_error_under_a_wrong_assumption_is_no_error():
    ways = {"then_branch": body([node("Gather", "x i", "picked")], "", "picked")}
    ways["else_branch"] = body([node("Neg", "s", "other")], "", "other")
    model = model_of(loop([node("Less", "i ten", "early"), node("If", "early", "row", **ways), *STEP]))
    assert_right(nnkit.compile(model), model, {**FEEDS, "x": rand(10, 2, 9)})


def test_pins_hold_inside_a_loop():
    pins = {"make_a": "numpy", "make_more": "numba"}
    session = nnkit.compile(model_of(STEADY["a growing tensor"]), op_backends=pins)
    session.run(FEEDS)
    assert {(name, step.backend) for step in session.plan.steps for name in step.sources if name in pins} == {
        *pins.items()
    }


def test_random_numbers_are_new_in_each_turn_and_none_is_thrown_away():
    nodes = [node("RandomUniformLike", "start", "t", seed=3.0), node("Less", "i ten", "early"), branch("early")]
    for model in (model_of(loop(nodes[:1])), model_of(loop(nodes, rows="u"))):
        rows = nnkit.compile(model).run(FEEDS)["y1"]
        assert len(np.unique(rows)) == rows.size
        np.testing.assert_equal(rows, nnkit.compile(model, disable_compile=True).run(FEEDS)["y1"])


def test_threads_share_a_loop():
    model = model_of(STEADY["a branch that changes once"])
    session = nnkit.compile(model)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda seed: assert_right(session, model, {**FEEDS, "start": rand(2, 9, seed=seed)}), range(16))
        )
    assert len({result["y1"].tobytes() for result in results}) == 16


@pytest.mark.parametrize("seed", range(12))
def test_moving_slices_and_ranges_follow_the_specification(seed):
    random = np.random.default_rng(seed)
    begin, pace = random.integers(-30, 30, 2), random.integers(-1, 2, 2) * (random.random(2) < 0.7)
    numbers = {"begin": begin, "end": begin + random.integers(-1, 12, 2), "pace": pace, "axes": np.array([-1, 0])}
    numbers |= {"steps": random.choice([1, 1, 2, 3, -1], 2), "delta": np.array(random.choice([1, 3, -2]))}
    nodes = [node("Mul", "i pace", "shift"), node("Add", "begin shift", "from"), node("Add", "end shift", "to")]
    nodes += [node("Slice", "x from to axes steps", "cut"), node("ReduceSum", "cut", "t", keepdims=0)]
    nodes += [node("Add", "i ten", "far"), node("Range", "i far delta", "r"), node("Cast", "r", "u", to=1)]
    model = make_model(loop([*nodes, node("Neg", "s", "v")], following="v", rows="t u"), FEEDS, CONSTANTS | numbers)
    assert_right(nnkit.compile(model), model)
