"""Random graphs under random options, against ONNX Runtime without its optimiser.

The same graphs run every time. RANDOM_GRAPHS=20000 runs that many new ones in each test instead.
"""

import os

import numpy as np
import onnx
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import nnkit
from nnkit.compiler.pipeline import all_passes
from nnkit.config import OPTIONS
from tests.random_graphs import cases
from tests.support import body, make_model, node, onnxruntime_outputs

PASS_NAMES = [step.name for step in all_passes()]


def examples(usual):
    count = int(os.environ.get("RANDOM_GRAPHS", 0))
    return settings(
        max_examples=count or usual,
        derandomize=not count,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )


def draw_options(data, case, backends):
    options = {"backends": backends}
    if data.draw(st.booleans()):
        options["disabled_passes"] = data.draw(st.lists(st.sampled_from(PASS_NAMES), unique=True))
    if data.draw(st.integers(0, 3)) == 3:
        names = [word for each in case.model.graph.node for word in (each.name, each.op_type)]
        options["op_backends"] = dict.fromkeys(data.draw(st.lists(st.sampled_from(names), max_size=3)), "numpy")
    for name in ("memory_planner", "executor", "algorithm"):
        options[name] = data.draw(st.sampled_from(OPTIONS[name].choices))
    return options


def with_all_outputs(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    listed = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in case.tensors if name not in listed)
    return model


def differences(actual, expected):
    """The names of the tensors that differ by more than the rounding of the largest number on the way could explain."""
    floats = [x for x in expected.values() if x.dtype.kind == "f"]
    slack = 2e-5 * max([1, *(np.abs(x[np.isfinite(x)]).max(initial=0) for x in floats)])
    return [
        name
        for name, x in actual.items()
        if (x.dtype, x.shape) != (expected[name].dtype, expected[name].shape)
        or not np.allclose(x, expected[name], 1e-4, slack * (x.dtype.kind == "f"), equal_nan=True)
    ]


def assert_matches_an_oracle(case, data, backends):
    fetch = data.draw(st.lists(st.sampled_from(case.tensors), max_size=3, unique=True))
    session = nnkit.compile(case.model, **draw_options(data, case, backends))
    feeds = {name: x.copy() for name, x in case.feeds.items()}
    actual = session.run(feeds, fetch=fetch)
    assert session.plan.compiled
    assert all(np.array_equal(feeds[name], x) for name, x in case.feeds.items())

    model = with_all_outputs(case)
    try:
        wrong = differences(actual, onnxruntime_outputs(model, feeds))
    except Exception:  # ONNX Runtime refuses some ops on empty tensors
        wrong = True
    if wrong:
        second = ReferenceEvaluator(model)
        expected = dict(zip(second.output_names, map(np.asarray, second.run(None, feeds))))
        assert not differences(actual, expected), session.plan.stages[0].graph


@examples(900)
@given(cases(), st.data())
def test_the_passes_keep_what_a_graph_computes(case, data):
    assert_matches_an_oracle(case, data, ["numpy"])


@examples(12)
@given(cases(), st.data())
def test_the_default_backends_compute_it_too(case, data):
    assert_matches_an_oracle(case, data, OPTIONS["backends"].default)


@examples(300)
@given(cases(), st.data())
def test_the_passes_keep_nan_and_infinity_where_the_interpreter_has_them(case, data):
    """Runtimes disagree on what maxima and clips make of NaN, so here the model as written is the oracle."""
    first = case.feeds["x0"].copy()
    for _ in range(2 * bool(first.size)):
        first.flat[data.draw(st.integers(0, first.size - 1))] = data.draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    feeds = {**case.feeds, "x0": first}
    expected = nnkit.compile(with_all_outputs(case), disable_compile=True).run(feeds)
    session = nnkit.compile(case.model, **draw_options(data, case, ["numpy"]))
    assert not differences(session.run(feeds), expected), session.plan.stages[0].graph


@examples(200)
@given(cases(), st.data())
def test_a_graph_computes_the_same_as_the_body_of_a_loop(case, data):
    """Some inputs change with the turn, so what reads only the others runs ahead of the loop."""
    graph, changing = case.model.graph, data.draw(st.lists(st.sampled_from(list(case.feeds)), unique=True))
    turns = [{name: np.roll(x, turn * (name in changing)) for name, x in case.feeds.items()} for turn in range(3)]
    feeds = {name: x for name, x in case.feeds.items() if name not in changing}
    feeds |= {f"all_{name}": np.stack([turn[name] for turn in turns]) for name in changing}
    picks = [node("Gather", f"all_{name} turn", name) for name in changing]
    inner = body([*picks, *graph.node, node("Identity", "on", "go")], "turn:int64 on:bool", "go:bool")
    inner.output.extend(graph.output)
    inner.initializer.extend(graph.initializer)
    loop = node("Loop", "count _", " ".join(f"every_{output.name}" for output in graph.output), body=inner)
    session = nnkit.compile(make_model([loop], feeds, {"count": 3}), **draw_options(data, case, ["numpy"]))
    fetch = data.draw(st.lists(st.sampled_from(case.tensors), max_size=3, unique=True))
    actual, reference = session.run(feeds, fetch=fetch), nnkit.compile(with_all_outputs(case), disable_compile=True)
    for turn, expected in enumerate(map(reference.run, turns)):
        assert not differences({y.name: actual[f"every_{y.name}"][turn, ...] for y in graph.output}, expected)
    assert not differences({name: actual[name] for name in fetch}, expected)
